"""Makes tensors."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from . import _dtypes, _native
from ._devices import DeviceLike
from ._devices import device as open_device
from ._dlpack import borrow
from ._dtypes import DType, float32, native, of_native
from ._lengths import Length
from ._tensor import Tensor, checked, copied, from_host, handle

Shape: TypeAlias = int | Sequence[int]


def lengths(shape: Shape) -> list[int]:
    listed = list(shape) if isinstance(shape, Sequence) else [shape]
    if any(length < 0 for length in listed):
        raise ValueError(f"the shape {shape} has a negative length")
    return listed


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """A tensor from another, from an array of NumPy's, or from numbers in nested lists.

    An array is copied, unless `copy` is false. Without `dtype`, float64 becomes float32.
    """
    if copy is False and not isinstance(obj, Tensor):
        try:
            obj = from_dlpack(obj, device=device, copy=False)
        except (AttributeError, BufferError) as error:
            raise ValueError(f"it cannot be taken without a copy: {error}") from error
    if isinstance(obj, Tensor):
        if dtype in (None, obj.dtype) and (device is None or open_device(device) == obj.device):
            return copied(obj) if copy else obj
        if copy is False:
            raise ValueError("another dtype or device needs a copy")
        return astype(obj, dtype or obj.dtype, device=device)
    if isinstance(obj, Length):
        return full((), cast(int, obj), dtype=dtype, device=device)
    return from_host(obj, dtype, open_device(device))


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, on the CPU or CUDA.

    The producer's later writes show in it. heapwise never writes there. Unless `copy` is False, an
    array that cannot be shared, such as one on another kind of GPU, is copied by its producer.
    """
    target = None if device is None else open_device(device)
    tensor = +x if isinstance(x, Tensor) else Tensor(borrow(x, target, copy is not False))
    if target is None or target == tensor.device:
        return copied(tensor) if copy else tensor
    if copy is False:
        raise BufferError(f"it is on {tensor.device.id}, and another device needs a copy")
    return tensor.to_device(target)


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """Converts the elements. A float truncates and saturates as it becomes an integer."""
    target = checked(x).device if device is None else open_device(device)
    if (dtype, target) == (x.dtype, x.device):
        return copied(x) if copy else x
    return Tensor(x._as(dtype).to_device(target))


def quantize(x: Tensor, dtype: DType, /) -> Tensor:
    """Packs floats as `q8_0` or `q4_0`, by way of the host, for the weight of a linear layer.

    The last axis must be a multiple of 32.
    """
    return Tensor(checked(x)._handle.quantize(native(dtype)))


def full(
    shape: Shape, fill_value: float, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """A tensor that holds one number everywhere."""
    kind = native(dtype or _dtypes.of_scalar(fill_value))
    return Tensor(_native.Tensor.full(open_device(device), kind, lengths(shape), fill_value))


def full_like(
    x: Tensor, /, fill_value: float, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """As `full`, with the shape of `x`, and by default its dtype and device."""
    return full(checked(x).shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def zeros(shape: Shape, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0.0, dtype=dtype, device=device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """The numbers from `start`, `step` apart, that come before `stop`."""
    given = [0, start, step] if stop is None else [start, stop, step]
    numbers = [number.item() if isinstance(number, np.generic) else number for number in given]
    kind = native(dtype or _dtypes.result_type(_dtypes.int64, *numbers))
    if isinstance(numbers[0], Length) or isinstance(numbers[1], Length):
        # Only lengths stay symbolic, so any other range is made of those from 0 up.
        first, last, step = numbers
        is_whole = not any(isinstance(number, float) for number in numbers)
        if is_whole and step != 0 and (step < 0 or first < 0 or last < 0):
            offsets = arange(max(-((first - last) // step), 0), device=device) * step
            shifted = offsets - abs(first) if first < 0 else offsets + first
            return astype(shifted, of_native(kind), copy=False)
    return Tensor(_native.Tensor.arange(open_device(device), kind, numbers))


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced floats."""
    kind, count = native(dtype or float32), lengths(num)[0] + (not endpoint)
    return Tensor(_native.Tensor.linspace(open_device(device), kind, (start, stop), count))[:num]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Zeros, with ones on the diagonal that is `k` above the main one."""
    shape = lengths((n_rows, n_rows if n_cols is None else n_cols))
    return Tensor(_native.Tensor.eye(open_device(device), native(dtype or float32), shape, k))


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Each vector, repeated along the axes of the others."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [checked(arrays[axis]).size for axis in axes]
    lines = (
        x._handle.reshape([x.size if own == at else 1 for own in axes])
        for at, x in enumerate(arrays)
    )
    return [Tensor(line.broadcast_to(shape)) for line in lines]


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zeroes what lies above the diagonal that is `k` above the main one."""
    return Tensor(handle(x).triangle(True, k))


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zeroes what lies below the diagonal that is `k` above the main one."""
    return Tensor(handle(x).triangle(False, k))
