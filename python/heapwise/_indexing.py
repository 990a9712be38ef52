"""Reads and writes between square brackets. An index in a tensor is checked when the result is read."""

import math
from typing import Any, NamedTuple

from . import _native
from ._handles import Handle, moved
from ._keys import WHOLE, Key, Pick, parse
from ._lengths import broadcast_shapes, is_fixed_at, shape_of


class _Lines(NamedTuple):
    """A view with the picked axes joined into one, at the key's place, and the indices along that."""

    tensor: Handle
    indices: Handle
    picked: list[int]


def _flat(x: Handle) -> Handle:
    return x.reshape([math.prod(shape_of(x))])


def true_places(mask: Handle) -> Handle:
    """Where the flattened mask is true. It waits for their count."""
    flat = _flat(mask)
    count = memoryview(_native.reduce("sum", flat, [0], False, 0).to_bytes()).cast("q")[0]
    return flat.sort(True, 0, True).slice([(0, count)])


def _view(x: Handle, key: Key) -> Handle:
    view = x.slice(key.cuts)
    for axis in key.new_axes:
        view = view.expand_dims(axis)
    return view


def _axes_of(pick: Pick) -> range:
    return range(pick.axis, pick.axis + (pick.indices.ndim if pick.is_mask else 1))


def _joined(each: list[Handle], lengths: list[int]) -> Handle:
    """Indices along several axes, as indices along the one axis that those make together."""
    try:
        shape = broadcast_shapes(*map(shape_of, each))
    except ValueError as error:
        raise IndexError(f"the indices do not broadcast: {error}") from None
    is_empty = any(is_fixed_at(length, 0) for length in shape)
    device = each[0].device
    flat = _native.Tensor.full(device, "i64", (), 0)
    for indices, length in zip(each, lengths, strict=True):
        # Looking an index up in a range checks it, and makes it count from the start.
        places = _native.Tensor.arange(device, "i64", [0, length, 1])
        found = _native.gather(
            places, indices.broadcast_to(shape) if is_empty else indices, 0, False
        )
        flat = _native.elementwise("add", _native.elementwise("multiply", flat, length), found)
    return flat


def _lines(view: Handle, key: Key) -> _Lines:
    shape = shape_of(view)
    lengths = [math.prod(shape[axis] for axis in _axes_of(pick)) for pick in key.picks]
    each = [true_places(pick.indices) if pick.is_mask else pick.indices for pick in key.picks]
    flat = each[0] if len(each) == 1 else _joined(each, lengths)
    picked = [axis for pick in key.picks for axis in _axes_of(pick)]
    end = key.place + len(picked)
    together = moved(view, picked, list(range(key.place, end)))
    shape = shape_of(together)
    lines = together.reshape([*shape[: key.place], math.prod(lengths), *shape[end:]])
    return _Lines(lines, flat, picked)


def read(x: Handle, parts: list[Any]) -> Handle:
    key = parse(x, parts)
    if not key.picks:
        return _view(x, key)
    lines = _lines(_view(x, key), key)
    return _native.gather(lines.tensor, lines.indices, key.place, False)


def _without_leading_ones(x: Handle) -> Handle:
    others = (axis for axis, length in enumerate(shape_of(x)) if not is_fixed_at(length, 1))
    return x.squeeze(range(next(others, x.ndim)))


def _written(view: Handle, key: Key, value: Handle | float, adds: bool) -> Handle:
    """A copy of the view, with the value where the key's picks are."""
    pick, *others = key.picks
    shape, after = shape_of(view), view.ndim - _axes_of(pick).stop
    rank = value.ndim if isinstance(value, Handle) else 0
    if pick.is_mask and not (others or adds) and rank <= after:
        # Each place gets the same, so nothing waits for their count.
        mask = pick.indices.reshape([*shape_of(pick.indices), *[1] * after])
        trailing = shape[view.ndim - after :]
        chosen = value.broadcast_to(trailing) if isinstance(value, Handle) else value
        return _native.choose(mask, chosen, view)
    lines, indices, picked = _lines(view, key)
    before, after_picks = shape_of(lines)[: key.place], shape_of(lines)[key.place + 1 :]
    flat = _flat(indices)
    if isinstance(value, Handle):
        values = value.broadcast_to([*before, *shape_of(indices), *after_picks])
        values = values.reshape([*before, *shape_of(flat), *after_picks])
    else:
        values = _native.Tensor.full(view.device, view.kind, (), value)
    lines = _native.scatter("index_add" if adds else "index_copy", lines, flat, values, key.place)
    together = lines.reshape([*before, *(shape[axis] for axis in picked), *after_picks])
    return moved(together, list(range(key.place, key.place + len(picked))), picked)


def write(x: Handle, parts: list[Any], value: Handle | float, adds: bool = False) -> None:
    """The value has the dtype of `x`. With `adds`, it is added at the key's picks."""
    key = parse(x, parts)
    value = _without_leading_ones(value) if isinstance(value, Handle) else value
    if key.picks:
        written = _written(_view(x, key), key, value, adds).squeeze(key.new_axes)
        if all(cut is WHOLE for cut in key.cuts):
            x.replace(written)
        else:
            x.assign(key.cuts, written)
        return
    if isinstance(value, Handle) and key.new_axes:
        value = value.broadcast_to(shape_of(_view(x, key))).squeeze(key.new_axes)
    x.assign(key.cuts, value)
