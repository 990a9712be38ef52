"""`torch.heapwise`, with the names and meanings of `torch.cuda`."""

import contextlib
import struct
from typing import Any

import torch

from .._devices import DeviceLike
from . import _programs, _state

_SEEDS = struct.Struct("<QQ")
#: Activation checkpoints restore the random state only of a module that has this.
_initialized = True


def set_device(device: DeviceLike | torch.device | int) -> None:
    """Chooses what "heapwise" stands for: a name such as "vulkan:1", or a `heapwise.Device`.

    By default it is the best GPU, or else the CPU. Tensors from before follow when they are next used.
    """
    if not isinstance(device, (int, torch.device)) and not str(device).startswith(_state.NAME):
        _state.choose(device)
    elif device not in (0, -1) and torch.device(device).index:
        raise ValueError(
            f'a process has one device, not {device}; choose it by a name such as "cuda:1"'
        )


def device(_: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def is_available() -> bool:
    """It always is, if only as the CPU."""
    return True


def is_initialized() -> bool:
    return _state.is_open()


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_device_name(_: Any = None) -> str:
    return repr(_state.device())


def synchronize(_: Any = None) -> None:
    _state.device().wait()


def empty_cache() -> None:
    if _state.is_open():
        _programs.forget()
        _state.device().trim()


def memory_stats(_: Any = None) -> dict[str, dict[str, int]]:
    """As `heapwise.Device.memory`, which tells of the tensors in host memory too."""
    return _state.device().memory()


def memory_allocated(_: Any = None) -> int:
    return memory_stats()["device"]["in_use"]


def memory_reserved(_: Any = None) -> int:
    figures = memory_stats()["device"]
    return figures["in_use"] + figures["cached"]


def max_memory_reserved(_: Any = None) -> int:
    return memory_stats()["device"]["peak"]


def mem_get_info(_: Any = None) -> tuple[int, int]:
    """The bytes that are free, and those in all."""
    figures = memory_stats()["device"]
    if "capacity" not in figures:
        raise RuntimeError(f"{get_device_name()} does not tell the size of its memory")
    return figures["available"], figures["capacity"]


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def manual_seed_all(seed: int) -> None:
    _state.seeds = _state.Seeds(int(seed) % 2**64)


manual_seed = manual_seed_all


def initial_seed() -> int:
    return _state.seeds.initial


def get_rng_state(_: Any = None) -> torch.Tensor:
    state = _SEEDS.pack(_state.seeds.initial, _state.seeds.drawn)
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


def set_rng_state(state: torch.Tensor, _: Any = None) -> None:
    with torch.utils._python_dispatch._disable_current_modes():
        _state.seeds = _state.Seeds(*_SEEDS.unpack(bytes(state.tolist())))


def _is_in_bad_fork() -> bool:
    return False
