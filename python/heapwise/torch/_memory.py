"""PyTorch's tensors share memory and are written in place, while ours are values.

So a tensor on the device is only a shape and strides, over a storage that has no bytes. The storage's
`Memory` holds one value for all its views. A read is a view of that value, and a write changes it.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._creation import from_dlpack, zeros
from .._dtypes import DType, of_native
from .._tensor import Tensor, copied
from . import _state
from ._dtypes import OURS, THEIRS, ours

MAX_RANK = 8


def as_on_cpu(op: Any) -> Callable[..., Any]:
    """PyTorch's kernels for the CPU change shapes and strides without touching any bytes."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return functools.partial(op._handle.redispatch_boxed, keys)


_set_storage = as_on_cpu(torch.ops.aten.set_.source_Storage_storage_offset)
_new_tensor = torch._C._acc.create_empty_tensor
_new_storage = torch._C._construct_storage_from_data_pointer
_changing = threading.RLock()
#: Libraries tell shared weights by their addresses, so each storage has one, where no process has memory.
_FIRST_ADDRESS = 1 << 60
_bytes_so_far = 0


class Lazy(NamedTuple):
    """A result that is seldom used, and is computed only if it is."""

    shape: Sequence[int]
    dtype: DType
    compute: Callable[[], Tensor]


class Deferred:
    """What memories hold in place of the results of an op that has not run yet."""

    def settle(self) -> None:
        """Gives each memory that holds it its value."""
        raise NotImplementedError


@functools.cache
def _torch_device() -> torch.device:
    return torch.device(_state.NAME, 0)


def strides_of(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Those of a dense tensor whose axes lie in this order, the outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis] or 1
    return tuple(strides)


def order_of(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


@functools.lru_cache(maxsize=4096)
def turn_of(strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """The order of the axes in memory, unless that is their own."""
    order = order_of(strides)
    return None if order == sorted(order) else tuple(order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    reach = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + 1


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    dense = strides_of(shape, order_of(strides))
    return all(a == b or length == 1 for a, b, length in zip(strides, dense, shape, strict=True))


def repeats_of(x: torch.Tensor) -> list[bool]:
    """For each axis, whether it is broadcast."""
    return [stride == 0 and length > 1 for stride, length in zip(x.stride(), x.shape, strict=True)]


def to_host(x: Tensor) -> torch.Tensor:
    dtype, contents = THEIRS[x.dtype], x._handle.to_bytes()
    if not contents:
        return torch.empty(x.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(contents, dtype=dtype).view(x.shape)


def from_host(x: torch.Tensor) -> Tensor:
    dtype, device = ours(x.dtype), _state.device()
    if x.numel() == 0:
        return zeros(x.shape, dtype=dtype, device=device)
    return from_dlpack(x.detach().cpu().contiguous(), device=device, copy=True)


class Memory:
    """The contents of a storage: a value, or bytes on the host, or nothing before the first write."""

    __slots__ = ("device", "form", "host", "nbytes", "value")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.value: Tensor | Lazy | Deferred | None = None
        #: The shape, strides and dtype of the view that `value` is. It covers all the memory.
        self.form: tuple[Any, ...] | None = None
        self.device: _native.Device | None = None
        #: It holds a dtype that the engine lacks, or bytes that no view has read yet.
        self.host: torch.Tensor | None = None

    def hold(self, value: Tensor | Lazy, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.value, self.host, self.device = value, None, _state.device()
        self.form = (shape, strides, THEIRS[value.dtype])

    def share(self, other: "Memory") -> None:
        """Takes the contents of another of its size."""
        if isinstance(other.value, Deferred):
            other.value.settle()
        self.value, self.form, self.device = other.value, other.form, other.device
        self.host = None if other.host is None else other.host.clone()

    def current(self) -> Tensor:
        """The value, once it is computed and on the device that is chosen now."""
        if type(value := self.value) is Tensor and self.device is _state.chosen:
            return value
        if isinstance(value, Lazy):
            self.value = value.compute()
        elif isinstance(value, Deferred):
            value.settle()
        assert isinstance(self.value, Tensor)
        if self.device is not (device := _state.device()):
            self.value, self.device = self.value.to_device(device), device
        return self.value

    def has_another(self, dtype: torch.dtype) -> bool:
        return self.form is not None and self.form[2] is not dtype

    def elements(self, dtype: torch.dtype) -> Tensor:
        """All of it, in the order of the memory."""
        if self.form is None or self.form[2] is not dtype:
            count, kind = self.nbytes // dtype.itemsize, ours(dtype)
            if self.form is None and self.host is None:
                value = zeros(count, dtype=kind, device=_state.device())
            else:
                value = from_host(self.bytes()[: count * dtype.itemsize].view(dtype))
            if self.nbytes % dtype.itemsize:
                # The bytes that are left over would be lost with the host's copy.
                return value
            self.hold(value, (count,), (1,))
        assert self.form is not None
        order = turn_of(self.form[1])
        return (
            self.current() if order is None else Tensor(self.current()._handle.permute_dims(order))
        )

    def read(self, x: torch.Tensor) -> Tensor:
        """The value that a view of it has now, which no later write changes."""
        shape, strides, dtype = form = (x.shape, x.stride(), x.dtype)
        if form == self.form:
            return self.current()
        if 0 in shape:
            return zeros(shape, dtype=ours(dtype), device=_state.device())
        return Tensor(self.elements(dtype)._handle.as_strided(shape, strides, x.storage_offset()))

    def bytes(self) -> torch.Tensor:
        """All of it, on the host. It is a copy unless it lives there."""
        if self.form is not None:
            return to_host(self.elements(self.form[2])).view(-1).view(torch.uint8)
        if self.host is None:
            self.host = torch.zeros(self.nbytes, dtype=torch.uint8, device="cpu")
        return self.host

    def move_to_host(self) -> None:
        self.host = self.bytes()
        self.value = self.form = None

    def grow(self, nbytes: int) -> None:
        more = nbytes - self.nbytes
        if self.form is not None and more % (dtype := self.form[2]).itemsize == 0:
            line = self.elements(dtype)._handle.reshape([self.nbytes // dtype.itemsize])
            grown = Tensor(line.pad([[0, more // dtype.itemsize]], "constant", 0))
            self.hold(grown, grown.shape, (1,))
        elif self.form is not None or self.host is not None:
            self.move_to_host()
            self.host = torch.nn.functional.pad(self.bytes(), (0, more))
        self.nbytes = nbytes


def storage_of(memory: Memory) -> torch.UntypedStorage:
    global _bytes_so_far
    with _changing:
        address = _FIRST_ADDRESS + _bytes_so_far % _FIRST_ADDRESS
        _bytes_so_far += -(-memory.nbytes // 256) * 256
    storage = _new_storage(address, _torch_device(), memory.nbytes)
    storage.memory = memory
    return storage


def point(
    x: torch.Tensor,
    storage: torch.UntypedStorage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> torch.Tensor:
    """Makes a tensor a view of a storage. A storage cannot grow, but another can share its memory."""
    needed = (offset + span) * x.itemsize if (span := span_of(shape, strides)) else 0
    if needed > storage.nbytes():
        if needed > storage.memory.nbytes:
            storage.memory.grow(needed)
        storage = storage_of(storage.memory)
    _set_storage(x, storage, offset, shape, strides)
    return x


def _view_of(
    memory: Memory, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    x = _new_tensor((), dtype)
    _set_storage(x, storage_of(memory), 0, shape, strides)
    return x


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return _view_of(Memory(span_of(shape, strides) * dtype.itemsize), shape, strides, dtype)


@functools.lru_cache(maxsize=4096)
def _dense_form(shape: tuple[int, ...], order: tuple[int, ...] | None, kind: str) -> Any:
    return shape, strides_of(shape, order), THEIRS[of_native(kind)]


def wrap(value: Tensor | Lazy, order: tuple[int, ...] | None = None) -> torch.Tensor:
    """A new tensor with this value, whose axes lie in this order."""
    if isinstance(value, Tensor):
        return wrap_as(value, _dense_form(value._handle.shape, order, value._handle.kind))
    return wrap_as(value, (tuple(value.shape), strides_of(value.shape, order), THEIRS[value.dtype]))


def wrap_as(value: Tensor | Lazy | None, form: Any) -> torch.Tensor:
    """The same, given its shape, its dense strides and its dtype."""
    shape, strides, dtype = form
    memory = Memory(math.prod(shape) * dtype.itemsize)
    memory.value, memory.form, memory.device = value, form, _state.chosen
    return _view_of(memory, shape, strides, dtype)


def whole_memory(x: torch.Tensor) -> Memory | None:
    """Its memory, if it is on the device and is the very view that the value is."""
    memory: Memory | None = getattr(x.untyped_storage(), "memory", None)
    return memory if memory and memory.form == (x.shape, x.stride(), x.dtype) else None


def covers_memory(x: torch.Tensor) -> bool:
    memory = x.untyped_storage().memory
    return bool(x.nbytes == memory.nbytes and is_dense(x.shape, x.stride()))


def read(x: torch.Tensor) -> Tensor:
    memory: Memory = x.untyped_storage().memory
    return memory.read(x)


def read_apart(x: torch.Tensor) -> Tensor:
    """As `read`, but it keeps no larger tensor alive."""
    return read(x) if covers_memory(x) else copied(read(x))


def _is_on_host(x: torch.Tensor) -> bool:
    """Whether the engine cannot hold this view, or would first have to be given the bytes."""
    memory: Memory = x.untyped_storage().memory
    is_lacking = x.dtype not in OURS or x.ndim > MAX_RANK
    return is_lacking or memory.host is not None or memory.has_another(x.dtype)


def _host_view(x: torch.Tensor, contents: torch.Tensor) -> torch.Tensor:
    view = torch.empty(0, dtype=x.dtype, device="cpu")
    view.set_(contents.untyped_storage(), x.storage_offset(), x.shape, x.stride())
    torch._C._set_conj(view, x.is_conj())
    torch._C._set_neg(view, x.is_neg())
    return view


def _as_stored(x: torch.Tensor) -> torch.Tensor:
    """A complex64 tensor is held as pairs of f32. PyTorch leaves a conjugate or a sign to the next reader."""
    x = _marked_like(x, x)
    return torch.view_as_real(x) if x.is_complex() else x


def _marked_like(x: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
    """Flips each mark that `x` has."""
    stored = stored.conj() if x.is_conj() else stored
    return stored._neg_view() if x.is_neg() else stored


def _is_plain(x: torch.Tensor) -> bool:
    return x.dtype is not torch.complex64 and not (x.is_neg() and x.dtype in OURS)


def download(x: torch.Tensor) -> torch.Tensor:
    """Its elements on the CPU, to be read but not written."""
    if x.numel() == 0:
        return torch.empty(x.shape, dtype=x.dtype, device="cpu")
    if not _is_plain(x):
        stored = download(_as_stored(x))
        return _marked_like(x, torch.view_as_complex(stored) if x.is_complex() else stored)
    return _host_view(x, x.untyped_storage().memory.bytes()) if _is_on_host(x) else to_host(read(x))


def write(x: torch.Tensor, value: Tensor) -> None:
    """Sets the elements of a tensor to a value of its shape and dtype."""
    memory: Memory = x.untyped_storage().memory
    shape, strides, dtype = form = (x.shape, x.stride(), x.dtype)
    if 0 in shape:
        return
    with _changing:
        if form == memory.form or covers_memory(x):
            memory.hold(value, shape, strides)
            return
        if memory.nbytes % dtype.itemsize:
            _write_on_host(x, to_host(value))
            return
        # The value may be another memory's too. If it is not, this handle is now its only one.
        whole = Tensor(memory.elements(dtype)._handle.alias())
        memory.hold(whole, whole.shape, strides_of(whole.shape))
        whole._handle.assign_strided(strides, x.storage_offset(), value._handle)


def hold_as(x: torch.Tensor) -> None:
    """Makes it the view that its memory's value is, if it covers that."""
    if x.ndim <= MAX_RANK and covers_memory(x):
        with _changing:
            write(x, read(x))


def _write_on_host(x: torch.Tensor, source: torch.Tensor) -> None:
    with _changing:
        memory: Memory = x.untyped_storage().memory
        memory.move_to_host()
        _host_view(x, memory.bytes()).copy_(source)


def upload(x: torch.Tensor, source: torch.Tensor) -> None:
    """Sets the elements of a tensor to those of one on the CPU, which is broadcast and converted."""
    if not _is_plain(x):
        source = _marked_like(x, source.to(x.dtype)).resolve_conj().resolve_neg()
        upload(_as_stored(x), _as_stored(source))
        return
    memory: Memory = x.untyped_storage().memory
    # A storage is copied as bytes, before anything says what they are.
    are_bytes = x.dtype is torch.uint8 and memory.form is None
    if are_bytes or _is_on_host(x):
        _write_on_host(x, source)
        return
    try:
        write(x, from_host(source.to(x.dtype).resolve_neg().expand(x.shape)))
    except ValueError:
        # The engine refuses strides by which elements may meet. PyTorch knows whether they do.
        _write_on_host(x, source)
