"""The kernels that make, view, resize and copy tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._shapes import broadcast_to
from .._tensor import copied
from . import _fallback, _memory
from ._decompositions.complex import parts
from ._dtypes import ON_DEVICE, cast, ours
from ._fallback import is_ours
from ._memory import Memory

aten = torch.ops.aten

_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex"
#: They run no Python.
VIEWS = {op: _memory.as_on_cpu(op) for op in (getattr(aten, own).default for own in _VIEWS.split())}


def _strides(shape: Sequence[int], memory_format: torch.memory_format | None) -> tuple[int, ...]:
    if memory_format in (None, torch.contiguous_format) and min(shape, default=0) >= 0:
        return _memory.strides_of(shape)
    return tuple(torch.empty(shape, device="meta", memory_format=memory_format).stride())


def _empty_strided(
    shape: Sequence[int], strides: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any
) -> torch.Tensor:
    if device is not None and device.index:
        raise RuntimeError(
            f"there is no {device}: a process has one, which `heapwise.torch.set_device` chooses"
        )
    return _memory.empty(shape, strides, dtype or torch.get_default_dtype())


def _empty(shape: Sequence[int], *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    return _empty_strided(shape, _strides(shape, memory_format), **options)


def _resize(x: torch.Tensor, shape: Sequence[int], *, memory_format: Any = None) -> torch.Tensor:
    if x.shape == tuple(shape) and memory_format is None:
        return x
    strides = _strides(shape, memory_format)
    return _memory.point(x, x.untyped_storage(), x.storage_offset(), shape, strides)


def _set(
    x: torch.Tensor,
    source: Any = None,
    offset: int = 0,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] = (),
) -> torch.Tensor:
    if isinstance(source, torch.Tensor):
        offset, shape, strides = source.storage_offset(), source.shape, source.stride()
        source = source.untyped_storage()
    storage = _memory.storage_of(Memory(0)) if source is None else source.untyped()
    if storage.device != x.device:
        raise RuntimeError(f"a tensor on {x.device} cannot take a storage on {storage.device}")
    shape = [storage.nbytes() // x.itemsize] if shape is None else shape
    return _memory.point(x, storage, offset, shape, strides or _memory.strides_of(shape))


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    memory, other = _memory.whole_memory(target), _memory.whole_memory(source)
    if memory and other and memory.form == other.form and target.is_neg() == source.is_neg():
        memory.share(other)
        return target
    if not is_ours(target):
        return target.copy_(_memory.download(source))
    if source.is_meta:
        raise NotImplementedError("a meta tensor has no data to copy")
    if target.numel() and any(_memory.repeats_of(target)):
        raise RuntimeError(
            "more than one element of the written-to tensor refers to a single memory location; "
            "clone it first"
        )
    if not is_ours(source):
        _memory.upload(target, source.cpu())
        return target
    pair = (target, source)
    if target.is_neg() or target.is_conj():
        flip = torch.Tensor._neg_view if target.is_neg() else torch.Tensor.conj
        _copy(flip(target), flip(source))
    elif source.is_neg():
        _copy(target, source._neg_view().neg())
    elif any(x.dtype is torch.complex64 for x in pair) and all(x.dtype in ON_DEVICE for x in pair):
        _copy_complex(target, source)
    elif all(map(_is_whole_storage, pair)) and target.shape == source.shape:
        target.untyped_storage().memory.share(source.untyped_storage().memory)
    else:
        try:
            dtype = ours(target.dtype)
            if dtype is ours(source.dtype) and source.shape == target.shape:
                value = _memory.read_apart(source)
            else:
                value = cast(_memory.read(source), dtype)
            if value.shape != target.shape:
                value = copied(broadcast_to(value, target.shape))
            _memory.write(target, value)
        except ValueError as reason:
            return _fallback.run(aten.copy_.default, pair, {}, reason)
    return target


def _copy_complex(target: torch.Tensor, source: torch.Tensor) -> None:
    real, imaginary = parts(source)
    if target.is_complex():
        _copy(torch.view_as_real(target), torch.stack([real, imaginary], -1))
    else:
        _copy(target, (real != 0) | (imaginary != 0) if target.dtype is torch.bool else real)


def _is_whole_storage(x: torch.Tensor) -> bool:
    """Such views are how PyTorch copies a storage, whatever its elements are."""
    return x.dtype is torch.uint8 and x.is_contiguous() and _memory.covers_memory(x)


def _to_copy(
    x: torch.Tensor, *, non_blocking: bool = False, pin_memory: Any = None, **options: Any
) -> torch.Tensor:
    """PyTorch's own would ask us for pinned memory."""
    return torch.empty_like(x, **options).copy_(x)


KERNELS: dict[Any, Callable[..., Any]] = {
    aten.empty.memory_format: _empty,
    aten.empty_strided.default: _empty_strided,
    aten._efficientzerotensor.default: torch.zeros,
    aten.resize_.default: _resize,
    aten.set_.default: _set,
    aten.set_.source_Storage: _set,
    aten.set_.source_Storage_storage_offset: _set,
    aten.set_.source_Tensor: _set,
    aten.is_set_to.default: _memory.as_on_cpu(aten.is_set_to.default),
    aten.copy_.default: _copy,
    aten._to_copy.default: _to_copy,
    aten._local_scalar_dense.default: lambda x: _memory.download(x).item(),
    aten.record_stream.default: lambda x, stream: None,
}
