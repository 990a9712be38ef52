"""Joins, cuts and rearranges tensors."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from . import _dtypes, _native
from ._creation import lengths
from ._handles import moved
from ._lengths import Length, broadcast_shapes, combine, example, is_fixed_at
from ._tensor import Tensor, checked, copied, handle

Axes: TypeAlias = int | Sequence[int]


def axes_of(x: Tensor, axis: Axes | None) -> list[int]:
    """The axes as indices from 0. `None` is all of them."""
    rank = checked(x).ndim
    listed = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if any(not -rank <= one < rank for one in listed):
        raise np.exceptions.AxisError(f"there is no axis {axis} in a tensor of {rank} axes")
    return [one % rank for one in listed]


def reshape(x: Tensor, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements under another shape, in which one length may be -1."""
    listed = list(shape) if isinstance(shape, Sequence) else [shape]
    free = [axis for axis, length in enumerate(listed) if is_fixed_at(length, -1)]
    if len(free) == 1:
        size, known = checked(x).size, math.prod(listed[: free[0]] + listed[free[0] + 1 :])
        if example(known) > 0 and example(size) % example(known) == 0:
            is_symbolic = isinstance(size, Length) or isinstance(known, Length)
            listed[free[0]] = combine("div_exact", size, known) if is_symbolic else size // known
    result = Tensor(handle(x).reshape(lengths(listed)))
    return copied(result) if copy else result


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    """Repeats axes of length 1, and adds leading ones."""
    return Tensor(handle(x).broadcast_to(lengths(shape)))


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """The tensors, each broadcast to their common shape."""
    shape = broadcast_shapes(*(checked(x).shape for x in arrays))
    return [broadcast_to(x, shape) for x in arrays]


def _join(arrays: Sequence[Tensor], axis: int, adds_axis: bool) -> Tensor:
    dtype = _dtypes.result_type(*map(checked, arrays))
    return Tensor(_native.join([x._as(dtype) for x in arrays], axis, adds_axis))


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis, or with `None` as vectors."""
    flat = arrays if axis is not None else [reshape(x, [checked(x).size]) for x in arrays]
    return _join(flat, axis or 0, False)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Joins tensors along a new axis."""
    return _join(arrays, axis, True)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Each index of an axis, without that axis."""
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    """Adds an axis of length 1."""
    if not -checked(x).ndim - 1 <= axis <= x.ndim:
        raise np.exceptions.AxisError(f"a tensor of {x.ndim} axes cannot get an axis {axis}")
    return Tensor(x._handle.expand_dims(axis))


def squeeze(x: Tensor, /, axis: Axes) -> Tensor:
    """Drops axes of length 1."""
    return Tensor(handle(x).squeeze(axes_of(x, axis)))


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Makes the old axis `axes[i]` the new axis `i`."""
    return Tensor(handle(x).permute_dims(axes))


def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    """Moves some axes, and keeps the order of the others."""
    return Tensor(moved(handle(x), axes_of(x, source), axes_of(x, destination)))


def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    """Reverses some axes, or all."""
    return Tensor(handle(x).flip(axes_of(x, axis)))


def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """Moves the indices of axes on. Those that pass the end come in at the start."""
    if axis is None:
        return reshape(roll(reshape(x, [checked(x).size]), shift, axis=0), x.shape)
    axes, result = axes_of(x, axis), x._handle.alias()
    for step, one in zip(
        shift if isinstance(shift, Sequence) else [shift] * len(axes), axes, strict=True
    ):
        result = result.roll(step, one)
    return Tensor(result)


def repeat(x: Tensor, repeats: int, /, *, axis: int | None = None) -> Tensor:
    """Repeats each index of an axis, or each element."""
    lines = handle(x).reshape([x.size]) if axis is None else handle(x)
    return Tensor(lines.repeat(lengths(repeats)[0], axis or 0))


def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    """Repeats the whole tensor along each of its last axes."""
    return Tensor(handle(x).tile(lengths(repetitions)))


def pad(
    x: Tensor,
    margins: Sequence[tuple[int, int]],
    /,
    *,
    mode: Literal["constant", "edge", "reflect"] = "constant",
    value: float = 0,
) -> Tensor:
    """Adds `(before, after)` indices to each of the last axes."""
    return Tensor(handle(x).pad([lengths(margin) for margin in margins], mode, value))
