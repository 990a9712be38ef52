"""Memory that is shared with NumPy and PyTorch."""

import gc
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import heapwise as hw
import numpy as np
import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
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
    # To drop a borrowed tensor waits for our stream, which would hide a missing wait.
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
def test_one_thread_compiles_while_another_waits_for_the_device() -> None:
    x = hw.ones((128, 128), device="cuda")

    def total(shift: int) -> float:
        compiled = hw.compile(lambda x: hw.max((x + shift) @ x) if shift % 2 else hw.max(x + shift))
        return [float(compiled(x)) for _ in range(4)][-1]

    with ThreadPoolExecutor(1) as pool:
        totals = [pool.submit(total, shift) for shift in range(100)]
        while not totals[-1].done():
            torch.cuda.synchronize()
    expected = [(1 + shift) * (128 if shift % 2 else 1) for shift in range(100)]
    assert [each.result() for each in totals] == expected


def replayed_around(action: Callable[[], object]) -> list[float]:
    """What a graph of PyTorch's gives, if `action` ran in the middle of its capture."""
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="global"):
        y = x + 1
        action()
        y = y * 3
    x.fill_(4)
    graph.replay()
    return y.tolist()


@needs_cuda
def test_shared_tensors_are_freed_inside_a_capture() -> None:
    device = hw.Device("cuda")
    held = [
        torch.from_dlpack(hw.ones(1024, device=device)),
        hw.from_dlpack(torch.ones(1024, device="cuda"), device=device),
        torch.from_dlpack(hw.from_dlpack(torch.ones(1024, device="cuda"), device=device)),
    ]
    assert device.bytes_in_use > 0
    assert replayed_around(held.clear) == [15, 15]
    assert device.bytes_in_use == 0


@needs_cuda
@pytest.mark.parametrize("thread", ["same", "other"])
def test_a_device_is_opened_used_and_closed_inside_a_capture(thread: str) -> None:
    def work() -> None:
        device = hw.Device("cuda")
        x = hw.asarray(np.ones((128, 128), np.float32), device=device)
        for function in [lambda x: hw.max(x @ x), lambda x: hw.max(hw.sum(x, axis=0))]:
            compiled = hw.compile(function)
            assert [float(compiled(x)) for _ in range(4)] == [128] * 4
        (x + 1).__dlpack__(stream=torch.cuda.current_stream().cuda_stream)
        device.trim()
        del device, x, compiled
        gc.collect()

    with ThreadPoolExecutor(1) as pool:
        action = work if thread == "same" else lambda: pool.submit(work).result()
        assert replayed_around(action) == [15, 15]


@needs_cuda
@pytest.mark.parametrize("trim", [False, True])
def test_lent_memory_is_not_reused_under_the_consumers_work(trim: bool) -> None:
    device, side = hw.Device("cuda"), torch.cuda.Stream()
    # The first round loads the kernels, which waits for every stream.
    for is_warm in [False, True]:
        theirs = torch.from_dlpack(hw.full(1 << 20, 1.0, device=device) + 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000_000)
            copy = theirs.clone()
        del theirs
        assert not (is_warm and side.query())
        if trim:
            device.trim()
        others = [hw.full(1 << 20, 5.0, device=device) + 1 for _ in range(4)]
        assert [float(other[0]) for other in others] == [6] * 4
        side.synchronize()
        assert bool((copy == 2).all())


class Elsewhere:
    """An array on a kind of device that heapwise lacks, whose library copies it to the CPU."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return 10, 0

    def __dlpack__(self, **options: Any) -> Any:
        assert options["dl_device"] == (1, 0) and options["copy"]
        return np.arange(3).__dlpack__(**options)


def test_an_array_that_cannot_be_shared_is_copied_unless_that_is_forbidden() -> None:
    misaligned = np.zeros(13, np.uint8)[1:].view(np.int32)
    misaligned[:] = range(3)
    for array in [Elsewhere(), misaligned]:
        assert hw.from_dlpack(array).tolist() == [0, 1, 2]
        assert hw.from_dlpack(array, device="cpu", copy=True).tolist() == [0, 1, 2]
        with pytest.raises(BufferError):
            hw.from_dlpack(array, copy=False)


ON_STUBS = """
import ctypes, heapwise as hw, numpy as np

class Relabelled:
    def __init__(self, array, place):
        self.array, self.place = array, place
    def __dlpack_device__(self):
        return self.place
    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(stream=-1)
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        (ctypes.c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = self.place
        return capsule

x = hw.asarray(np.arange(3), device="cuda")
assert x.__dlpack_device__() == (2, 1)
for place, device in [((2, 1), None), ((13, 1), None), ((13, 0), None), ((13, 0), "cuda")]:
    y = hw.from_dlpack(Relabelled(x, place), device=device, copy=False)
    assert (y.device.id, y.tolist()) == ("cuda:0", [0, 1, 2])
maps = open("/proc/self/maps").read()
assert "nvidia/cuda_nvrtc/lib/libnvrtc.so.12" in maps and "nvidia/cublas/lib/" in maps
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the stubs are Linux libraries")
def test_pips_libraries_managed_memory_and_the_ordinal_after_an_old_gpu(tmp_path: Path) -> None:
    stubs = Path(__file__).parents[2] / "backend-cuda/tests/stubs"
    for name, library in [
        ("driver", tmp_path / "libcuda.so.1"),
        ("nvrtc", tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
        ("cublaslt", tmp_path / "nvidia/cublas/lib/libcublasLt.so.12"),
    ]:
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-fPIC", "-pthread", "-DVERSION=12000"]
        subprocess.run(["cc", *flags, stubs / f"{name}.c", "-o", library], check=True)
    variables = {
        "LD_LIBRARY_PATH": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "STUB_CARDS": "61,90",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", ON_STUBS], env=os.environ | variables, check=True)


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
