"""Views, joins and margins."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import heapwise as hw
from heapwise import Tensor

from ..._lengths import is_fixed_at
from .._dtypes import cast, ours, require, result_type
from .._programs import pull_back
from .pointwise import number_in
from .table import IN_GRAPHS, along, axes_of, axis_of, lower, placeholder

#: From here on, the end of a slice stands for that of its axis.
_NO_END = 1 << 62

lower("alias detach lift_fresh_copy", IN_GRAPHS)(lambda x: x)
lower("clone", IN_GRAPHS)(lambda x, **_: x)
lower("view _unsafe_view", IN_GRAPHS)(hw.reshape)
lower("permute", IN_GRAPHS)(hw.permute_dims)
lower("unsqueeze", IN_GRAPHS)(hw.expand_dims)
lower("t", IN_GRAPHS)(lambda x: x.mT if x.ndim == 2 else x)
lower("select.int", IN_GRAPHS)(lambda x, dim, index: x[along(axis_of(x, dim), index)])
lower("unbind.int", IN_GRAPHS)(lambda x, dim=0: hw.unstack(x, axis=dim))
lower("copy", IN_GRAPHS)(lambda x, new, *_: hw.broadcast_to(cast(new, x.dtype), x.shape))


@lower("_to_copy prims::convert_element_type", IN_GRAPHS)
def _convert(x: Tensor, dtype: Any = None, **_: Any) -> Tensor:
    return x if dtype is None else cast(x, ours(dtype))


@lower("transpose.int", IN_GRAPHS)
def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    pair = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return hw.permute_dims(x, [pair.get(axis, axis) for axis in range(x.ndim)])


@lower("squeeze squeeze.dim squeeze.dims", IN_GRAPHS)
def _squeeze(x: Tensor, dims: Any = None) -> Tensor:
    axes = [] if dims == [] else axes_of(x, dims)
    return hw.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


@lower("expand", IN_GRAPHS)
def _expand(x: Tensor, shape: Sequence[int], *, implicit: bool = False) -> Tensor:
    ends = enumerate(shape, -len(shape))
    return hw.broadcast_to(x, [x.shape[at] if is_fixed_at(own, -1) else own for at, own in ends])


def _run(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    is_open = isinstance(end, int) and end >= _NO_END
    return along(axis_of(x, dim), slice(start, None if is_open else end, step))


lower("slice.Tensor", IN_GRAPHS)(lambda x, *run: x[_run(x, *run)])


@lower("split_with_sizes", IN_GRAPHS)
def _split_with_sizes(x: Tensor, lengths: Sequence[int], dim: int = 0) -> list[Tensor]:
    ends = list(accumulate(lengths))
    return [x[_run(x, dim, start, end)] for start, end in zip([0, *ends], ends, strict=False)]


@lower("split.Tensor", IN_GRAPHS)
def _split(x: Tensor, length: int, dim: int = 0) -> list[Tensor]:
    count = max(1, -(-x.shape[dim] // length))
    return [x[_run(x, dim, part * length, (part + 1) * length)] for part in range(count)]


def assigned(x: Tensor, key: Any, value: Tensor) -> Tensor:
    result = +x
    result[key] = value
    return result


lower("slice_scatter", IN_GRAPHS)(lambda x, new, *run: assigned(x, _run(x, *run), new))
lower("select_scatter", IN_GRAPHS)(
    lambda x, new, dim, index: assigned(x, along(axis_of(x, dim), index), new)
)


@lower("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    require(tensors and all(x.ndim for x in tensors), "tensors with axes")
    dtype = result_type(*tensors)
    # An empty vector goes with any shape.
    kept = [x for x in tensors if x.ndim > 1 or not is_fixed_at(x.shape[0], 0)] or tensors[:1]
    return hw.concat([cast(x, dtype) for x in kept], axis=dim if kept[0].ndim > 1 else 0)


lower("flip")(lambda x, dims: hw.flip(x, axis=axes_of(x, dims) if dims else []))
lower("tril")(lambda x, diagonal=0: hw.tril(x, k=diagonal))
lower("triu")(lambda x, diagonal=0: hw.triu(x, k=diagonal))


@lower("roll")
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    require(len(shifts) == (len(dims) or 1), "a shift for each axis")
    return hw.roll(x, shifts, axis=dims) if dims else hw.roll(x, shifts[0])


@lower("repeat")
def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    require(len(counts) >= x.ndim, "a count for each axis")
    return hw.tile(x, counts)


def _pad(mode: Any, x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    """The pads begin at the last axis, and a negative one crops."""
    require(len(pads) % 2 == 0 and len(pads) <= 2 * x.ndim, "two pads for each of some axes")
    pairs = list(zip(pads[::2], pads[1::2], strict=True))[::-1]
    margins = [(max(before, 0), max(after, 0)) for before, after in pairs]
    padded = hw.pad(x, margins, mode=mode, value=number_in(x.dtype, value))
    if all(pad >= 0 for pad in pads):
        return padded
    lengths = zip(pairs, padded.shape[x.ndim - len(pairs) :], strict=True)
    runs = [slice(max(-before, 0), length + min(after, 0)) for (before, after), length in lengths]
    require(all(run.start <= run.stop for run in runs), "no more to crop than there is")
    return hw.asarray(padded[(..., *runs)], copy=True)


def _pad_backward(forward: Any, g: Tensor, x: Tensor, pads: Sequence[int]) -> Any:
    return pull_back(forward, g, [True], placeholder(x.shape, g), pads)[0]


lower("constant_pad_nd")(functools.partial(_pad, "constant"))
for _name, _mode in [("reflection", "reflect"), ("replication", "edge")]:
    _forward = functools.partial(_pad, _mode)
    for _rank in (1, 2, 3):
        lower(f"{_name}_pad{_rank}d")(_forward)
        lower(f"{_name}_pad{_rank}d_backward")(functools.partial(_pad_backward, _forward))
