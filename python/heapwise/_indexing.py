"""Reads and writes by index. An index in a tensor is checked when the result is read."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes, _native
from ._creation import arange, full
from ._elementwise import where
from ._keys import Key, Pick, parse
from ._reductions import argsort, count_nonzero, only_axis
from ._shapes import broadcast_to, moveaxis, reshape
from ._tensor import ARRAYS, Operand, Tensor, checked, from_host, handle, plain, side


def ignoring_bad_indices(x: Tensor, /) -> Tensor:
    """The same tensor, with no report of an index outside its axis, which read zeros or wrote nothing."""
    return Tensor(handle(x).ignoring_bad_indices())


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


class _Lines(NamedTuple):
    """A view with the picked axes joined into one, at the key's place, and the indices along that."""

    tensor: Tensor
    indices: Tensor
    picked: list[int]


def _view(x: Tensor, key: Key) -> Tensor:
    view = x._handle.slice(key.cuts)
    for axis in key.new_axes:
        view = view.expand_dims(axis)
    return Tensor(view)


def _axes_of(pick: Pick) -> range:
    return range(pick.axis, pick.axis + (pick.indices.ndim if pick.is_mask else 1))


def _lines(view: Tensor, key: Key) -> _Lines:
    lengths = [math.prod(view.shape[axis] for axis in _axes_of(pick)) for pick in key.picks]
    each = [_true_places(pick.indices) if pick.is_mask else pick.indices for pick in key.picks]
    flat = each[0]
    if len(each) > 1:
        try:
            shape = np.broadcast_shapes(*(indices.shape for indices in each))
        except ValueError as error:
            raise IndexError(f"the indices do not broadcast: {error}") from None
        flat = full((), 0, device=view.device)
        for indices, length in zip(each, lengths, strict=True):
            # Looking an index up in a range checks it, and makes it count from the start.
            indices = broadcast_to(indices, shape) if 0 in shape else indices
            flat = flat * length + take(arange(length, device=view.device), indices)
    picked = [axis for pick in key.picks for axis in _axes_of(pick)]
    moved = moveaxis(view, picked, range(key.place, key.place + len(picked)))
    shape = (*moved.shape[: key.place], math.prod(lengths), *moved.shape[key.place + len(picked) :])
    return _Lines(reshape(moved, shape), flat, picked)


def read(x: Tensor, given: Any) -> Tensor:
    key = parse(x, given)
    if not key.picks:
        return _view(x, key)
    lines = _lines(_view(x, key), key)
    return take(lines.tensor, lines.indices, axis=key.place)


def _value(x: Tensor, value: Operand) -> Tensor | float:
    """In the dtype of `x`, and with no leading axis of length 1."""
    own = from_host(value, x.dtype, x.device) if isinstance(value, ARRAYS) else plain(value, x)
    if not isinstance(own, Tensor):
        kinds = {_dtypes.BOOL: bool, _dtypes.FLOAT: float}
        number: float = kinds.get(x.dtype._kind, int)(own)
        return number
    ones = next((axis for axis, length in enumerate(own.shape) if length != 1), own.ndim)
    return Tensor(own._as(x.dtype).squeeze(range(ones)))


def _written(view: Tensor, key: Key, value: Tensor | float) -> Tensor:
    """A copy of the view, with the value where the key's picks are."""
    pick, *others = key.picks
    after = view.ndim - _axes_of(pick).stop
    rank = value.ndim if isinstance(value, Tensor) else 0
    if pick.is_mask and not others and rank <= after:
        # Each place gets the same, so nothing waits for their count.
        mask = reshape(pick.indices, [*pick.indices.shape, *[1] * after])
        trailing = view.shape[view.ndim - after :]
        return where(
            mask, broadcast_to(value, trailing) if isinstance(value, Tensor) else value, view
        )
    lines, indices, picked = _lines(view, key)
    before, after_picks = lines.shape[: key.place], lines.shape[key.place + 1 :]
    if isinstance(value, Tensor):
        values = broadcast_to(value, [*before, *indices.shape, *after_picks])
        values = reshape(values, [*before, indices.size, *after_picks])
    else:
        values = full((), value, dtype=view.dtype, device=view.device)
    lines = index_copy(lines, reshape(indices, [indices.size]), values, axis=key.place)
    moved = reshape(lines, [*before, *(view.shape[axis] for axis in picked), *after_picks])
    return moveaxis(moved, range(key.place, key.place + len(picked)), picked)


def _cuts_nothing(x: Tensor, key: Key) -> bool:
    return all(
        cut in ((None, None, 1), (0, n, 1)) for cut, n in zip(key.cuts, x.shape, strict=True)
    )


def write(x: Tensor, given: Any, operand: Operand) -> None:
    key, value = parse(x, given), _value(x, operand)
    if key.picks:
        value = _written(_view(x, key), key, value)
    if isinstance(value, Tensor) and key.new_axes:
        value = Tensor(broadcast_to(value, _view(x, key).shape)._handle.squeeze(key.new_axes))
    if key.picks and _cuts_nothing(x, key) and isinstance(value, Tensor):
        x._become(value)
    else:
        x._handle.assign(key.cuts, side(value, x.dtype))
