"""Makes tensors."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from . import _dtypes, _native
from ._devices import DeviceLike
from ._devices import device as open_device
from ._dtypes import DType, float32, native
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
        from ._dlpack import from_dlpack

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
    return from_host(obj, dtype, open_device(device))


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """Converts the elements. A float truncates and saturates as it becomes an integer."""
    target = checked(x).device if device is None else open_device(device)
    if (dtype, target) == (x.dtype, x.device):
        return copied(x) if copy else x
    return Tensor(x._as(dtype).to_device(target))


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
    numbers = [0, start, step] if stop is None else [start, stop, step]
    kind = native(dtype or _dtypes.result_type(_dtypes.int64, *numbers))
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
