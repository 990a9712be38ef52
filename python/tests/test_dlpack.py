"""Memory that is shared with NumPy and PyTorch."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import heapwise as hw
import numpy as np
import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32"]
)
def test_a_view_of_pytorchs_comes_back_with_the_same_pointer(place, dtype):
    theirs = torch.arange(120, device=place).to(getattr(torch, dtype)).reshape(4, 30)[1:, 3::2].T
    ours = hw.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.stride(), back.dtype) == (
        theirs.data_ptr(),
        theirs.stride(),
        theirs.dtype,
    )
    assert (ours.dtype.name, ours.tolist()) == (dtype, theirs.tolist())


def test_the_producer_lives_as_long_as_any_view_and_is_never_written():
    array = np.arange(6, dtype=np.float32)
    ours, alive = hw.from_dlpack(array), weakref.ref(array)
    view = ours[2:]
    array[2] = 50
    ours[:] = 0
    del array, ours
    gc.collect()
    assert view.tolist() == [50, 3, 4, 5] and alive() is not None
    del view
    assert alive() is None


def test_a_capsule_frees_its_tensor_whether_it_is_used_or_not():
    device = hw.Device("cpu")
    for take in [
        lambda x: x.__dlpack__(),
        lambda x: x.__dlpack__(max_version=(1, 0)),
        np.from_dlpack,
        lambda x: torch.from_dlpack(x.__dlpack__()),
    ]:
        held = take(hw.ones(4, device=device))
        assert device.bytes_in_use > 0
        del held
        assert device.bytes_in_use == 0


def test_awkward_arrays():
    grid = np.arange(12, dtype=np.int32).reshape(3, 4)
    frozen = np.broadcast_to(grid[0], (2, 4))
    for array in [grid[::-1, ::-2], grid[:0], np.asarray(grid[1, 1]), frozen]:
        assert np.from_dlpack(hw.from_dlpack(array)).tolist() == array.tolist()
    assert not np.from_dlpack(hw.from_dlpack(frozen)).flags.writeable
    assert not np.shares_memory(np.from_dlpack(hw.from_dlpack(grid, copy=True)), grid)
    assert np.shares_memory(np.asarray(hw.asarray(grid, copy=False), copy=False), grid)
    with pytest.raises(BufferError, match="float64"):
        hw.from_dlpack(np.zeros(2))


def test_an_older_producer_takes_no_version():
    class Older:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

    assert hw.from_dlpack(Older()).tolist() == [0, 1, 2]


@needs_cuda
def test_work_pending_on_another_stream_is_waited_for_both_ways():
    side, square = torch.cuda.Stream(), hw.full((4096, 4096), 1 / 4096, device="cuda")
    # To drop a borrowed tensor waits for the device, which would hide a missing wait.
    kept = []
    for value in [1.0, 2.0, 3.0]:
        with torch.cuda.stream(side):
            theirs = torch.zeros(4096, 4096, device="cuda")
            torch.cuda._sleep(200_000_000)
            theirs.fill_(value)
            ours = hw.from_dlpack(theirs)
            # So would the first round's compiling.
            assert value == 1 or not side.query()
        result = ours
        for _ in range(20):
            result = result @ square
        with torch.cuda.stream(torch.cuda.Stream()):
            assert bool((torch.from_dlpack(result) == value).all())
            assert torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()
        kept += [ours, result]


@needs_cuda
def test_without_graphs_pytorch_may_wait_for_the_device_at_any_time():
    x = hw.ones(8, device=hw.Device("cuda", no_cuda_graphs=True))

    def total(shift):
        return float(hw.compile(lambda x: hw.sum(x + shift))(x))

    with ThreadPoolExecutor(1) as pool:
        totals = [pool.submit(total, shift) for shift in range(100)]
        while not totals[-1].done():
            torch.cuda.synchronize()
    assert [each.result() for each in totals] == [8.0 + 8 * shift for shift in range(100)]


@pytest.mark.parametrize(
    "device, processes", [("cpu", 2), pytest.param("cuda", 1, marks=needs_cuda)]
)
def test_an_mlp_is_split_over_processes(device, processes, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    example = Path(__file__).parents[2] / "examples/split_mlp.py"
    command = [sys.executable, example, "--device", device, "--processes", str(processes)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agrees with the whole") == processes
