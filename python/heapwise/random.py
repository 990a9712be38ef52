"""Random numbers from a seed or a key, which are the same on every backend.

A key is a tensor, so a compiled function draws anew when it is given another, or calls `next_key`.
"""

from . import _native, _temporaries
from ._creation import Shape, lengths
from ._devices import DeviceLike
from ._devices import device as _open_device
from ._dtypes import DType, float32, int64, native
from ._tensor import Tensor, handle

__all__ = ["integers", "key", "next_key", "normal", "split", "uniform"]


def key(seed: int, *, device: DeviceLike = None) -> Tensor:
    """The key, a uint32 `[2]`, that draws what this seed does."""
    return Tensor(_native.key(_open_device(device), seed))


def split(key: Tensor, count: int = 2) -> Tensor:
    """Independent keys, as the rows of a `[count, 2]`."""
    return Tensor(_native.split_key(handle(key), lengths(count)[0]))


def next_key(key: Tensor, /) -> Tensor:
    """Advances a key in place, and gives a fresh one to draw with."""
    _temporaries.refuse(key, _temporaries.AS_ARGUMENT)
    return Tensor(_native.next_key(handle(key)))


def _draw(
    law: bool | tuple[int, int],
    shape: Shape,
    seed: int | None,
    key: Tensor | None,
    dtype: DType,
    device: DeviceLike,
) -> Tensor:
    kind, listed = native(dtype), lengths(shape)
    if key is None and seed is not None:
        return Tensor(_native.draw_by_seed(_open_device(device), kind, listed, seed, law))
    if key is None or seed is not None:
        raise TypeError("give either `seed` or `key`")
    if device is not None and _open_device(device) != handle(key).device:
        raise ValueError(f"the key is on another device, {key.device.id}; move it with `to_device`")
    return Tensor(_native.draw_by_key(handle(key), kind, listed, law))


def uniform(
    shape: Shape,
    *,
    seed: int | None = None,
    key: Tensor | None = None,
    dtype: DType = float32,
    device: DeviceLike = None,
) -> Tensor:
    """Floats from 0 to under 1. With a key, they are on its device."""
    return _draw(False, shape, seed, key, dtype, device)


def normal(
    shape: Shape,
    *,
    seed: int | None = None,
    key: Tensor | None = None,
    dtype: DType = float32,
    device: DeviceLike = None,
) -> Tensor:
    """Floats of mean 0 and variance 1. With a key, they are on its device."""
    return _draw(True, shape, seed, key, dtype, device)


def integers(
    low: int,
    high: int,
    shape: Shape,
    *,
    seed: int | None = None,
    key: Tensor | None = None,
    dtype: DType = int64,
    device: DeviceLike = None,
) -> Tensor:
    """Integers from `low` to under `high`. With a key, they are on its device."""
    return _draw((low, high), shape, seed, key, dtype, device)
