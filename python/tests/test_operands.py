"""Numbers, arrays and copies beside tensors."""

import copy
import operator
import pickle

import heapwise as hw
import numpy as np
import pytest
from test_package import DATA

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "and_"]
OPERATORS += ["eq", "ne", "lt", "ge"]


def test_a_number_is_as_exact_on_the_left_as_on_the_right(device):
    x = hw.asarray([0.125], dtype=hw.float16, device=device)
    assert float(1e5 * x) == float(x * 1e5) == float(hw.multiply(1e5, x)) == 12496
    large = hw.asarray([60000], dtype=hw.float16, device=device)
    results = [1e5 - large, 1.2e5 / large, 1e5 % large, 2e5 // large]
    assert [float(result) for result in results] == [40000, 2, 40000, 3]
    assert float((2.0**24) ** x) == 8 and (1e5 - large).dtype is hw.float16
    assert float(1000 / hw.asarray([8], dtype=hw.int8, device=device)) == 125


def test_a_changed_number_plans_nothing(device):
    own = hw.Device(device.id)
    x = hw.ones(4, device=own)

    def compute(number):
        return (number - x * number + hw.full(4, number, device=own) * 3).tolist()

    assert compute(2.5) == [7.5] * 4
    before = own.counters()["plans_prepared"]
    assert [compute(number + 0.25)[0] for number in range(20)] == [3 * n + 0.75 for n in range(20)]
    assert own.counters()["plans_prepared"] == before


@pytest.mark.parametrize("name", OPERATORS)
def test_an_array_on_either_side_gives_a_tensor(name, device):
    op, first, second = (
        getattr(operator, name),
        np.array([[4, 2], [2, 1]]),
        np.array([[2, 2], [1, 4]]),
    )
    tensors = [hw.asarray(array, device=device) for array in (first, second)]
    for result in (op(tensors[0], second), op(first, tensors[1]), op(first.tolist(), tensors[1])):
        assert isinstance(result, hw.Tensor) and result.device == device
        assert result.tolist() == op(first, second).tolist()


def test_numpy_keeps_its_own_functions_and_writes():
    x, array = hw.asarray([1.0, 4.0], device="cpu"), np.ones(2)
    same = array
    array += x
    assert array is same and array.tolist() == [2, 5]
    assert (
        type(np.sqrt(x)) is np.ndarray and np.max(x) == 4 and (np.float32(2) * x).tolist() == [2, 8]
    )


def test_a_copy_of_a_dtype_is_that_dtype():
    for same in (
        copy.copy(hw.int64),
        copy.deepcopy(hw.int64),
        pickle.loads(pickle.dumps(hw.int64)),
    ):
        assert same is hw.int64 and hw.result_type(same, same) is hw.int64


def test_any_byte_but_zero_is_true():
    bools = np.array([2, 0, 255], np.uint8).view(bool)
    count = hw.compile(hw.count_nonzero)
    for x in (hw.from_dlpack(bools), hw.asarray(bools, device="cpu")):
        assert int(hw.count_nonzero(x)) == int(count(x)) == int(hw.sum(x[::-1])) == 2
        assert (~x).tolist() == [False, True, False] and hw.all(x == [True, False, True])
        assert np.asarray(x).view(np.uint8).tolist() == [1, 0, 1]


def test_a_tensor_of_eight_axes_is_copied():
    x = hw.ones((1,) * 7 + (2,), device="cpu")
    for same in (hw.astype(x, x.dtype), hw.asarray(x, copy=True), copy.deepcopy(x)):
        assert same.tolist() == x.tolist()


def test_tensors_are_pickled(device):
    packed = next(
        x for x in hw.load(DATA / "tiny-bpe.gguf", device=device).values() if x.dtype.name[0] == "q"
    )
    for x in (hw.asarray([[1.5, 2], [3, 4]], dtype=hw.bfloat16, device=device).T, packed):
        again = pickle.loads(pickle.dumps(x))
        assert (again.dtype, again.device, again.tolist()) == (x.dtype, device, x.tolist())


def test_repr_reads_only_what_it_prints():
    own = hw.Device("cpu")
    packed = next(
        x for x in hw.load(DATA / "tiny-bpe.gguf", device=own).values() if x.dtype.name[0] == "q"
    )
    for x in (hw.reshape(hw.arange(24000, device=own), (20, 3, 400)), packed):
        expected = np.array2string(np.asarray(x), separator=", ", prefix="Tensor(")
        assert expected in repr(x)
    huge, before = hw.broadcast_to(hw.ones((), device=own), (1 << 20, 1 << 20)), own.counters()
    assert repr(huge).startswith("Tensor([[1., 1., 1., ..., 1., 1., 1.],")
    assert own.counters()["downloaded_bytes"] - before["downloaded_bytes"] <= 7 * 7 * 4
