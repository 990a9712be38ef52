"""Seeded random numbers, which are the same on every backend."""

from . import _native
from ._creation import Shape, lengths
from ._devices import DeviceLike
from ._devices import device as _open_device
from ._dtypes import DType, float32, int64, native
from ._tensor import Tensor

__all__ = ["integers", "normal", "uniform"]


def _draw(
    law: bool | tuple[int, int], shape: Shape, seed: int, dtype: DType, device: DeviceLike
) -> Tensor:
    return Tensor(
        _native.Tensor.random(_open_device(device), native(dtype), lengths(shape), seed, law)
    )


def uniform(
    shape: Shape, *, seed: int, dtype: DType = float32, device: DeviceLike = None
) -> Tensor:
    """Floats from 0 to under 1."""
    return _draw(False, shape, seed, dtype, device)


def normal(shape: Shape, *, seed: int, dtype: DType = float32, device: DeviceLike = None) -> Tensor:
    """Floats of mean 0 and variance 1."""
    return _draw(True, shape, seed, dtype, device)


def integers(
    low: int, high: int, shape: Shape, *, seed: int, dtype: DType = int64, device: DeviceLike = None
) -> Tensor:
    """Integers from `low` to under `high`."""
    return _draw((low, high), shape, seed, dtype, device)
