"""Copies to the host that are waited for later."""

import heapwise as hw
import numpy as np
import pytest


def test_a_copy_has_the_values_at_its_start_in_every_dtype(device):
    dtypes = [hw.float32, hw.float16, hw.bfloat16, hw.int32, hw.int64, hw.uint32, hw.int8, hw.uint8]
    dtypes += [hw.int16, hw.uint16]
    values = np.arange(6).reshape(2, 3)
    tensors = [hw.asarray(values, dtype=dtype, device=device).T for dtype in [*dtypes, hw.bool]]
    expected = [np.asarray(x) for x in tensors]
    copy = hw.Readback(device)
    copy.start(*tensors)
    for x in tensors:
        x[...] = False
    for got, wanted in zip(copy.wait(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_copies_follow_a_program_that_runs_ahead(device):
    count = hw.zeros((), dtype=hw.int32, device=device)
    step = hw.compile(lambda x: x.__iadd__(1) * 10)
    copies, seen = [hw.Readback(device) for _ in range(2)], []
    for at in range(6):
        copies[at % 2].start(step(count), count)
        if at > 0:
            seen.append(copies[1 - at % 2].wait())
    assert np.array(seen).tolist() == [[10 * at, at] for at in range(1, 6)]


def test_misuse_is_an_error(device):
    copy, x = hw.Readback(device), hw.ones(2, device=device)
    with pytest.raises(ValueError, match="call `start`"):
        copy.wait()
    with pytest.raises(ValueError, match="cannot use a Readback"):
        hw.compile(lambda y: copy.start(x) or y + 1)(x)
    copy.start(hw.take(x, hw.asarray([2], device=device)))
    with pytest.raises(IndexError):
        copy.wait()
