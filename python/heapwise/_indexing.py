"""Reads and writes by index. An index in a tensor is checked when the result is read."""

import math
import operator
from typing import Any, TypeAlias

from . import _dtypes, _native
from ._creation import arange, asarray, full
from ._elementwise import where
from ._reductions import argsort, count_nonzero, only_axis
from ._shapes import broadcast_to, moveaxis, reshape
from ._tensor import Tensor, checked, handle, plain, side

_Cut: TypeAlias = int | tuple[int | None, int | None, int]
_Part: TypeAlias = int | slice | Tensor | None
_WHOLE: _Cut = (None, None, 1)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The parts of an axis that the indices name."""
    return Tensor(_native.gather(handle(x), handle(indices), only_axis(x, axis), False))


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each line along an axis, the elements that the same line of `indices` names."""
    return Tensor(_native.gather(handle(x), handle(indices), axis, True))


def _scatter(name: str, x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    return Tensor(
        _native.scatter(name, handle(x), handle(indices), checked(values)._as(x.dtype), axis)
    )


def scatter(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    """A copy with `values` where `take_along_axis` would read. Of several, the last wins."""
    return _scatter("scatter", x, indices, values, axis)


def scatter_add(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    """As `scatter`, but it adds all the values, in the same order on every run."""
    return _scatter("scatter_add", x, indices, values, axis)


def index_copy(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = 0) -> Tensor:
    """A copy with `values` where `take` would read. Of several, the last wins."""
    return _scatter("index_copy", x, indices, values, axis)


def index_add(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = 0) -> Tensor:
    """As `index_copy`, but it adds all the values, in the same order on every run."""
    return _scatter("index_add", x, indices, values, axis)


def _true_places(mask: Tensor) -> Tensor:
    return argsort(reshape(mask, [mask.size]), descending=True)[: int(count_nonzero(mask))]


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The indices along each axis of the elements that are not zero. It waits for their count."""
    if checked(x).ndim == 0:
        raise ValueError("nonzero needs at least one axis")
    places = _true_places(Tensor(x._as(_dtypes.bool)))
    return tuple(places // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.ndim))


def _mask_of(x: Tensor, key: Any) -> Tensor | None:
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    if not (isinstance(key, Tensor) and key.dtype is _dtypes.bool):
        return None
    if key.shape != x.shape[: key.ndim]:
        raise IndexError(f"a mask of shape {key.shape} does not fit the shape {x.shape}")
    return key


def _part(x: Tensor, part: Any) -> _Part:
    part = (
        asarray(part, dtype=None if part else _dtypes.int64, device=x.device)
        if isinstance(part, list)
        else part
    )
    if part is None or isinstance(part, slice):
        return part
    if isinstance(part, Tensor) and _dtypes.isdtype(part.dtype, "integral"):
        return part
    if isinstance(part, (bool, Tensor)) or not hasattr(part, "__index__"):
        raise IndexError(f"{part!r} is no integer, slice, None, ... or lone mask")
    return operator.index(part)


def _parts(x: Tensor, key: Any) -> list[_Part]:
    """One part for each axis, and `None` for each new one."""
    given = list(key) if isinstance(key, tuple) else [key]
    dots = [at for at, part in enumerate(given) if part is ...]
    spare = x.ndim - sum(part is not None and part is not ... for part in given)
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"there are too many indices for the shape {x.shape}")
    at = dots[0] if dots else len(given)
    given[at : at + 1] = [slice(None)] * spare
    return [_part(x, part) for part in given]


def _cuts(x: Tensor, parts: list[_Part]) -> list[_Cut]:
    cuts: list[_Cut] = []
    for part, length in zip((part for part in parts if part is not None), x.shape, strict=True):
        if isinstance(part, slice):
            kept = range(length)[part]
            cuts.append(
                (kept.start, kept.stop if kept.stop >= 0 else None, kept.step)
                if kept
                else (0, 0, 1)
            )
        elif isinstance(part, int) and not -length <= part < length:
            raise IndexError(f"there is no index {part} in an axis of length {length}")
        else:
            cuts.append(part if isinstance(part, int) else _WHOLE)
    return cuts


def _gather(x: Tensor, picks: dict[int, Tensor], place: int) -> Tensor:
    """Indexes several axes at once, and puts the axes of the indices at `place`."""
    axes = list(picks)
    lines = moveaxis(x, axes, range(place, place + len(axes)))
    flat, *others = picks.values()
    if others:
        # Looking an index up in a range checks it, and makes it count from the start.
        flat = take(arange(x.shape[axes[0]], device=x.device), flat)
        for axis, indices in zip(axes[1:], others, strict=True):
            flat = flat * x.shape[axis] + take(arange(x.shape[axis], device=x.device), indices)
    count = math.prod(x.shape[axis] for axis in axes)
    shape = [*lines.shape[:place], count, *lines.shape[place + len(axes) :]]
    return take(reshape(lines, shape), flat, axis=place)


def read(x: Tensor, key: Any) -> Tensor:
    if (mask := _mask_of(x, key)) is not None:
        return take(reshape(x, [mask.size, *x.shape[mask.ndim :]]), _true_places(mask), axis=0)
    parts = _parts(x, key)
    result, kept = (
        x._handle.slice(_cuts(x, parts)),
        [part for part in parts if not isinstance(part, int)],
    )
    for axis in (axis for axis, part in enumerate(kept) if part is None):
        result = result.expand_dims(axis)
    picks = {axis: part for axis, part in enumerate(kept) if isinstance(part, Tensor)}
    if not picks:
        return Tensor(result)
    # As in NumPy, indices that stand together keep their place, and others go first.
    places = [at for at, part in enumerate(parts) if isinstance(part, (int, Tensor))]
    return _gather(Tensor(result), picks, places[0] if places[-1] - places[0] < len(places) else 0)


def write(x: Tensor, key: Any, value: Tensor | float) -> None:
    value = plain(value)
    if (mask := _mask_of(x, key)) is not None:
        if isinstance(value, Tensor) and value.ndim > x.ndim - mask.ndim:
            rows = reshape(x, [mask.size, *x.shape[mask.ndim :]])
            x._become(reshape(index_copy(rows, _true_places(mask), value), x.shape))
        else:
            spread = reshape(mask, [*mask.shape, *[1] * (x.ndim - mask.ndim)])
            x._become(
                where(spread, Tensor(value._as(x.dtype)) if isinstance(value, Tensor) else value, x)
            )
        return
    parts = _parts(x, key)
    if any(isinstance(part, Tensor) for part in parts):
        _write_at_indices(x, parts, value)
        return
    if isinstance(value, Tensor) and None in parts:
        kept = [part for part in parts if not isinstance(part, int)]
        added = [axis for axis, part in enumerate(kept) if part is None]
        value = Tensor(broadcast_to(value, read(x, key).shape)._handle.squeeze(added))
    x._handle.assign(_cuts(x, parts), side(value, x.dtype))


def _write_at_indices(x: Tensor, parts: list[_Part], value: Tensor | float) -> None:
    picks = [
        (axis, part)
        for axis, part in enumerate(parts)
        if not isinstance(part, slice) or part != slice(None)
    ]
    axis, indices = picks[0]
    if len(picks) > 1 or not isinstance(indices, Tensor) or indices.ndim != 1:
        raise IndexError("a write takes one vector of indices, and all of the other axes")
    values = value if isinstance(value, Tensor) else full((), value, dtype=x.dtype, device=x.device)
    x._become(index_copy(x, indices, values, axis=axis))
