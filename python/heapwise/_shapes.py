"""Joins, cuts and rearranges tensors."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from . import _dtypes, _native, _temporaries
from ._creation import lengths
from ._handles import moved
from ._lengths import broadcast_shapes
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
    result = checked(x).reshape(shape)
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


def split(x: Tensor, parts: int | Sequence[int], /, *, axis: int = 0) -> list[Tensor]:
    """So many equal parts of an axis, or the parts between some indices, as in NumPy."""
    axis = axes_of(x, axis)[0]
    if not isinstance(parts, Sequence):
        if parts < 1 or x.shape[axis] % parts:
            raise ValueError(f"a length of {x.shape[axis]} does not split into {parts} equal parts")
        parts = [x.shape[axis] // parts * count for count in range(1, parts)]
    runs = zip([None, *parts], [*parts, None], strict=True)
    return [x[(*[slice(None)] * axis, slice(*run))] for run in runs]


def as_strided(
    x: Tensor, /, shape: Sequence[int], strides: Sequence[int], offset: int = 0
) -> Tensor:
    """The element at each index is number `offset + index · strides` of `x`, in row-major order."""
    return Tensor(handle(x).as_strided(lengths(shape), lengths(strides), lengths(offset)[0]))


def assign_strided(x: Tensor, values: Tensor, /, strides: Sequence[int], offset: int = 0) -> None:
    """Writes `values` in place where `as_strided` would read them, unless two could meet."""
    _temporaries.refuse(x, _temporaries.AS_ARGUMENT)
    handle(x).assign_strided(lengths(strides), lengths(offset)[0], checked(values)._as(x.dtype))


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
