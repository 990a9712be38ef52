"""Replaces the parts of PyTorch that count on what only a device in C++ can have."""

import os
from typing import Any

import torch

from . import _guard, _memory, _module, _state
from ._fallback import is_ours

_Base = torch._C.StorageBase
#: Those of `torch.accelerator` would ask for an allocator, or for streams.
_OF_ACCELERATORS = "empty_cache max_memory_reserved memory_allocated memory_reserved synchronize"


def _new_storage(cls: type, *args: Any, **options: Any) -> Any:
    """PyTorch would ask for an allocator, and crash."""
    device = options.get("device")
    if device is None or isinstance(device, int) or torch.device(device).type != _state.NAME:
        return _Base.__new__(cls, *args, **options)
    if args and not isinstance(args[0], int):
        return torch.tensor(args[0], dtype=torch.uint8, device=device).untyped_storage()
    return _memory.storage_of(_memory.Memory(args[0] if args else 0))


def _write_file(storage: Any, *args: Any) -> Any:
    """Pickling would find the storage by its address alone."""
    return _Base._write_file(storage.cpu() if is_ours(storage) else storage, *args)


def _set_from_file(storage: Any, *args: Any) -> Any:
    if not is_ours(storage):
        return _Base._set_from_file(storage, *args)
    return storage.copy_(_Base._set_from_file(torch.UntypedStorage(storage.nbytes()), *args))


def _pin_memory(x: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """PyTorch asks an outside device for all pinned memory, once there is one."""
    if not torch.cuda.is_available():
        return x.clone()
    own = torch._C.DispatchKey.CompositeExplicitAutograd
    return torch.ops.aten._pin_memory.default._op_dk(own, x, torch.device("cuda"))


def register(library: torch.library.Library) -> None:
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    torch.UntypedStorage._write_file = _write_file
    torch.UntypedStorage._set_from_file = _set_from_file
    library.impl("_pin_memory", _pin_memory, "CPU")
    torch.autograd._engine_run_backward = _guard.run_backward
    for name in _OF_ACCELERATORS.split():
        setattr(torch.accelerator, name, getattr(_module, name))
    torch._C._accelerator_isAllocatorInitialized = lambda: False
    # transformers looks for kernels on its hub by default, and raises on a device that has none there.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    # It would make nested tensors, and its ops would run on the host.
    torch.backends.mha.set_fastpath_enabled(False)
    # Printing would make f64 on the device, and fall back.
    widen = torch._tensor_str.tensor_totype
    torch._tensor_str.tensor_totype = lambda x: widen(x.cpu() if is_ours(x) else x)
    # So that `Module.to` moves each parameter in place, and tied weights stay tied.
    for key in ["PrivateUse1", "AutogradPrivateUse1"]:
        library.impl("_has_compatible_shallow_copy_type", _can_take_data, key)


def _can_take_data(x: torch.Tensor, other: torch.Tensor) -> bool:
    subclass = torch._C.DispatchKey.Python
    return all(
        own.layout is torch.strided
        and not (own.is_meta or torch._C._dispatch_keys(own).has(subclass))
        for own in (x, other)
    )
