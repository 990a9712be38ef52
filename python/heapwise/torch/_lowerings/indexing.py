"""Gathers and scatters."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import heapwise as hw
from heapwise import Tensor, _indexing, nn

from .._dtypes import cast, is_float, require
from .pointwise import binary, number_in
from .shapes import assigned
from .table import WAITING, along, axis_of, lower, ops, placeholder, same_dtype, with_an_axis

_COMBINERS = {"prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _require_indices(indices: Tensor) -> None:
    require(indices.dtype in (hw.int32, hw.int64), "indices of int32 or int64")


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    picks = [own for own in indices if own is not None]
    require(picks and not any(is_float(own.dtype) for own in picks), "indices of integers")
    return tuple(
        slice(None) if own is None else cast(own, hw.bool) if own.dtype is hw.uint8 else own
        for own in indices
    )


@lower("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(indices)]


@lower("index_put _unsafe_index_put")
def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False
) -> Tensor:
    require(values.ndim == 0 or values.dtype is x.dtype, "values of the tensor's dtype")
    parts = [own._handle if isinstance(own, Tensor) else own for own in _key(indices)]
    wide = hw.int32 if adds and x.dtype is hw.bool else x.dtype
    result = +cast(x, wide)
    _indexing.write(result._handle, parts, cast(values, wide)._handle, adds)
    return cast(result, x.dtype)


@lower("index_select")
def _index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    _require_indices(indices)
    require(indices.ndim <= 1, "a vector of indices")
    taken = hw.take(with_an_axis(x), with_an_axis(indices), axis=axis_of(x, dim))
    return taken if x.ndim else hw.reshape(taken, ())


@lower("embedding")
def _embedding(table: Tensor, ids: Tensor, *_: Any) -> Tensor:
    _require_indices(ids)
    require(table.ndim == 2, "a matrix")
    return nn.embedding(table, ids) if is_float(table.dtype) else hw.take(table, ids, axis=0)


@lower("embedding_dense_backward")
def _embedding_backward(g: Tensor, ids: Tensor, rows: int, padding: int, scales: bool) -> Tensor:
    require(not scales, "no scaling by frequency")
    ids, g = hw.reshape(ids, [ids.size]), hw.reshape(g, [ids.size, g.shape[-1]])
    g = g if padding < 0 else hw.where((ids == padding)[:, None], 0, g)
    return hw.index_add(placeholder([rows, g.shape[1]], g), ids, g)


def _reach(x: Tensor, axis: int, indices: Tensor) -> tuple[slice, ...]:
    """The part of a tensor that some indices along an axis can name."""
    require(x.ndim == indices.ndim, "indices of as many axes")
    lengths = list(enumerate(zip(indices.shape, x.shape, strict=True)))
    require(all(at == axis or own <= most for at, (own, most) in lengths), "no longer axes")
    return tuple(slice(None if at == axis else own) for at, (own, _) in lengths)


@lower("gather")
def _gather(x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if indices.size == 0:
        return hw.zeros_like(indices, dtype=x.dtype)
    _require_indices(indices)
    axis, lines, places = axis_of(x, dim), with_an_axis(x), with_an_axis(indices)
    taken = hw.take_along_axis(lines[_reach(lines, axis, places)], places, axis=axis)
    return hw.reshape(taken, indices.shape)


def _scatter_with(
    write: Callable[..., Tensor], x: Tensor, dim: int, indices: Tensor, new: Any
) -> Tensor:
    if indices.size == 0:
        return x
    _require_indices(indices)
    axis, lines, places = axis_of(x, dim), with_an_axis(x), with_an_axis(indices)
    if isinstance(new, Tensor):
        same_dtype(x, new)
        new = with_an_axis(new)[_reach(with_an_axis(new), -1, places)]
    else:
        new = placeholder(places.shape, x, number_in(x.dtype, new))
    reach = _reach(lines, axis, places)
    part = write(lines[reach], places, new, axis=axis)
    return hw.reshape(part if part.shape == lines.shape else assigned(lines, reach, part), x.shape)


def _added(
    write: Callable[..., Tensor], x: Tensor, places: Tensor, new: Tensor, axis: int
) -> Tensor:
    wide = hw.int32 if x.dtype is hw.bool else x.dtype
    return cast(write(cast(x, wide), places, new, axis=axis), x.dtype)


def _reduced(
    name: str, has_self: bool, x: Tensor, places: Tensor, new: Tensor, axis: int
) -> Tensor:
    if name in ("sum", "mean"):
        start = x if has_self else hw.scatter(x, places, placeholder((), x), axis=axis)
        sums = _added(hw.scatter_add, start, places, new, axis)
        if name == "sum":
            return sums
        before = hw.full_like(x, int(has_self), dtype=hw.int32)
        counts = hw.maximum(
            hw.scatter_add(before, places, placeholder((), before, 1), axis=axis), 1
        )
        return cast(sums / counts if is_float(x.dtype) else sums // counts, x.dtype)
    require(name in _COMBINERS, "a known reduction")
    # A running total within each run of one target, of which the last is written.
    order, distance = hw.argsort(places, axis=axis), 1
    places, new = (hw.take_along_axis(own, order, axis=axis) for own in (places, new))
    while distance < places.shape[axis]:
        later, earlier = along(axis, slice(distance, None)), along(axis, slice(-distance))
        combined = binary(_COMBINERS[name], new[later], new[earlier])
        new = assigned(new, later, hw.where(places[later] == places[earlier], combined, new[later]))
        distance *= 2
    if has_self:
        new = binary(_COMBINERS[name], new, hw.take_along_axis(x, places, axis=axis))
    return hw.scatter(x, places, new, axis=axis)


@lower("scatter_reduce.two")
def _scatter_reduce(
    x: Tensor, dim: int, indices: Tensor, new: Any, name: str, *, include_self: bool = True
) -> Tensor:
    return _scatter_with(functools.partial(_reduced, name, include_self), x, dim, indices, new)


lower("scatter.src scatter.value")(functools.partial(_scatter_with, hw.scatter))
lower("scatter_add")(functools.partial(_scatter_reduce, name="sum"))


@lower("scatter.reduce scatter.value_reduce")
def _scatter_by(x: Tensor, dim: int, indices: Tensor, new: Any, *, reduce: str) -> Tensor:
    return _scatter_reduce(x, dim, indices, new, {"add": "sum", "multiply": "prod"}.get(reduce, ""))


def _write_parts(
    write: Callable[..., Tensor], x: Tensor, dim: int, indices: Tensor, new: Tensor
) -> Tensor:
    _require_indices(indices)
    same_dtype(x, new)
    axis, lines, places = axis_of(x, dim), with_an_axis(x), with_an_axis(indices)
    shape = (*lines.shape[:axis], places.size, *lines.shape[axis + 1 :])
    require(places.ndim == 1 and with_an_axis(new).shape == shape, "a part for each index")
    return hw.reshape(write(lines, places, with_an_axis(new), axis=axis), x.shape)


lower("index_copy")(functools.partial(_write_parts, hw.index_copy))


@lower("index_add")
def _index_add(x: Tensor, dim: int, indices: Tensor, new: Tensor, *, alpha: Any = 1) -> Tensor:
    new = new if alpha == 1 else binary("multiply", new, number_in(new.dtype, alpha))
    return _write_parts(functools.partial(_added, hw.index_add), x, dim, indices, new)


@lower("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, indices: Tensor, new: Tensor, name: str, *, include_self: bool = True
) -> Tensor:
    def write(lines: Tensor, places: Tensor, parts: Tensor, axis: int) -> Tensor:
        column = hw.reshape(places, [places.size, *[1] * (lines.ndim - axis - 1)])
        return _reduced(
            name, include_self, lines, hw.broadcast_to(column, parts.shape), parts, axis
        )

    return _write_parts(write, x, dim, indices, new)


@lower("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    places = hw.stack(hw.nonzero(with_an_axis(x)), axis=1)
    return places if x.ndim else places[:, :0]


@lower("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    same_dtype(x, source)
    require(mask.dtype is hw.bool, "a mask of bools")
    x, mask = hw.broadcast_arrays(x, mask)
    count = x.size
    # The first element stands for those that the mask leaves, so a source that is too short is an error.
    padded = hw.pad(hw.reshape(source, [source.size]), [(1, 0)])
    taken = hw.take(padded, hw.cumulative_sum(hw.reshape(mask, [count])))
    return hw.where(mask, hw.reshape(taken, x.shape), x)


WAITING.update(ops("nonzero"))
