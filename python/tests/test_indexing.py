"""Reading and writing by index, held to NumPy."""

import heapwise as hw
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from twins import DEVICE

INDEX_SHAPES = st.sampled_from([(), (1,), (2,), (2,), (3, 1), (0,)])


@st.composite
def cases(draw):
    """A shape and a key, which is now and then one that NumPy refuses."""
    shape = draw(npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    key, axis = [], 0
    while len(key) < 4 and (kind := draw(st.integers(0, 8))):
        length = shape[axis] if axis < len(shape) else 1
        integers = st.integers(-length, length - 1) if length else st.just(0)
        taken = 1
        if kind == 1:
            part, taken = None, 0
        elif kind == 2:
            part, taken = ..., draw(st.integers(0, 2))
        elif kind == 3:
            part = draw(integers | st.just(length))
        elif kind == 4:
            part = draw(st.slices(length + 1))
        elif kind == 5:
            part = draw(npst.arrays(bool, shape[axis : axis + draw(st.integers(0, 2))]))
            taken = part.ndim
        else:
            dtype = draw(st.sampled_from(["int64", "int8"]))
            part = draw(npst.arrays(dtype, INDEX_SHAPES, elements=integers))
        key.append(part)
        axis += taken
    return shape, tuple(key)


FORMS = {
    "array": lambda array: array,
    "list": lambda array: array.tolist() if array.size else array,
    "tensor": lambda array: hw.asarray(array, device=DEVICE),
}


def outcome(call):
    try:
        result = np.asarray(call())
    except IndexError:
        return IndexError
    return result.shape, result.tolist()


def written(x, key, value):
    x[key] = value
    return x


@settings(max_examples=25 * settings.default.max_examples)
@given(cases(), st.sampled_from(list(FORMS)), st.integers(0, 5))
@example(((2, 3, 3), (slice(None), np.array([0, 1]), ..., np.array([1, 2]))), "tensor", 0)
@example(((2, 3), (slice(None), np.array([True, False, True]))), "tensor", 0)
@example(((2, 3), (np.array([0, 1, 0]), np.array([2, 1, 2]))), "list", 0)
def test_reads_and_writes_follow_numpy(case, form, dropped):
    shape, key = case
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    ours = tuple(FORMS[form](part) if isinstance(part, np.ndarray) else part for part in key)
    expected = outcome(lambda: array[key])
    found = outcome(lambda: hw.asarray(array, device=DEVICE)[ours])
    if IndexError in (expected, found) and 0 in shape:
        # NumPy checks an index only if it selects something, and so does a tensor of indices.
        assert all(own is IndexError or 0 in own[0] for own in (expected, found))
        return
    assert found == expected
    if expected is not IndexError:
        value_shape = expected[0][dropped:]
        value = -1 - np.arange(np.prod(value_shape), dtype=np.int32).reshape(value_shape)
        x = written(hw.asarray(array, device=DEVICE), ours, FORMS[form](value))
        assert outcome(lambda: x) == outcome(lambda: written(array, key, value))


def test_a_bad_index_from_the_host_leaves_the_tensor_as_it_was():
    x = hw.arange(3, device="cpu")
    with pytest.raises(IndexError, match="no index 3"):
        x[[0, 3]] = 9
    assert x.tolist() == [0, 1, 2]
    x[hw.asarray([0, 3], device="cpu")] = 9
    with pytest.raises(IndexError, match="ignoring_bad_indices"):
        x.tolist()
    assert hw.ignoring_bad_indices(x).tolist() == [9, 1, 2]


def test_a_write_to_a_temporary_is_refused():
    x = hw.zeros((2, 2), device="cpu")
    for statement in ["x[0][1] = 5", "x[0][1] += 5", "x.T[0] = 5", "hw.reshape(x, (4,))[0] = 5"]:
        with pytest.raises(ValueError, match="temporary"):
            exec(statement, {"x": x, "hw": hw})  # noqa: S102
    held, row = [x], x[0]
    del x
    held[0][0, 1] = 5
    held[0][1] += 1
    row[0] = 2
    assert (held[0].tolist(), row.tolist()) == ([[0, 5], [1, 1]], [2, 0])
