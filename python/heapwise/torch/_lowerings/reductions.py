"""Reductions, running totals, softmax and sorts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import heapwise as hw
from heapwise import Tensor, nn

from .._dtypes import cast, is_float, ours, require, result_type
from .._memory import Lazy
from .._programs import fused
from .table import along, axes_of, axis_of, lower, with_an_axis

_Reduction = Callable[..., Tensor]


def _in(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else cast(x, ours(dtype))


def _total(
    reduce: _Reduction, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    return _in(reduce(_in(x, dtype), axis=axes_of(x, dim), keepdims=keepdim), dtype)


def _mean(x: Tensor, **options: Any) -> Tensor:
    require(is_float(x.dtype), "floats")
    return hw.mean(x, **options)


lower("sum sum.dim_IntList")(functools.partial(_total, hw.sum))
lower("prod prod.dim_int")(functools.partial(_total, hw.prod))
lower("mean mean.dim")(functools.partial(_total, _mean))
lower("amax max")(functools.partial(_total, hw.max))
lower("amin min")(functools.partial(_total, hw.min))


def _place(reduce: _Reduction, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    x = cast(x, hw.uint8) if x.dtype is hw.bool else x
    if dim is None or x.ndim == 0:
        return hw.reshape(reduce(hw.reshape(x, [x.size]), axis=0), [1] * x.ndim if keepdim else [])
    return reduce(x, axis=axis_of(x, dim), keepdims=keepdim)


def _extreme(
    reduce: _Reduction, find: _Reduction, x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Lazy]:
    values = _total(reduce, x, dim, keepdim)
    return values, Lazy(values.shape, hw.int64, lambda: _place(find, x, dim, keepdim))


lower("argmax")(functools.partial(_place, hw.argmax))
lower("argmin")(functools.partial(_place, hw.argmin))
lower("max.dim")(functools.partial(_extreme, hw.max, hw.argmax))
lower("min.dim")(functools.partial(_extreme, hw.min, hw.argmin))


def _truth(reduce: _Reduction, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    # Here alone, an empty list is no axes.
    result = reduce(x, axis=[] if dim == [] else axes_of(x, dim), keepdims=keepdim)
    return cast(result, hw.uint8) if x.dtype is hw.uint8 else result


lower("any any.dim any.dims")(functools.partial(_truth, hw.any))
lower("all all.dim all.dims")(functools.partial(_truth, hw.all))


def _spread(
    reduce: _Reduction, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Tensor:
    require(is_float(x.dtype), "floats")
    axes, correction = axes_of(x, dim), 1 if correction is None else correction
    count = math.prod(x.shape[axis] for axis in axes)
    if count <= correction:
        # PyTorch divides by zero.
        return reduce(x, axis=axes, keepdims=keepdim) * math.inf
    return reduce(x, axis=axes, correction=correction, keepdims=keepdim)


def _with_mean(
    reduce: _Reduction, x: Tensor, dim: Any = None, **options: Any
) -> tuple[Tensor, ...]:
    return _spread(reduce, x, dim, **options), _total(_mean, x, dim, options.get("keepdim", False))


for _name, _reduce in [("var", hw.var), ("std", hw.std)]:
    lower(f"{_name}.correction")(functools.partial(_spread, _reduce))
    lower(f"{_name}_mean.correction")(functools.partial(_with_mean, _reduce))


@lower("linalg_vector_norm")
def _vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    require(is_float(x.dtype) and order > 0, "floats, and an order above 0")
    return hw.vector_norm(_in(x, dtype), axis=axes_of(x, dim), keepdims=keepdim, ord=order)


def _running(total: _Reduction, x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    totals = total(with_an_axis(_in(x, dtype)), axis=axis_of(x, dim))
    return hw.reshape(_in(totals, dtype), x.shape)


lower("cumsum")(functools.partial(_running, hw.cumulative_sum))
lower("cumprod")(functools.partial(_running, hw.cumulative_prod))


def _softmax(function: _Reduction, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    lines = with_an_axis(cast(x, hw.float32) if half_to_float else x)
    result = function(lines, axis_of(x, dim))
    return result if x.ndim else result[0]


lower("_softmax")(functools.partial(_softmax, nn.softmax))
lower("_log_softmax")(functools.partial(_softmax, nn.log_softmax))


@fused
def _softmax_backward(is_log: bool, g: Tensor, y: Tensor, dim: int, dtype: Any) -> list[Tensor]:
    g, y, axes = cast(g, hw.float32), cast(y, hw.float32), axes_of(y, dim)
    if is_log:
        return [_in(g - hw.exp(y) * hw.sum(g, axis=axes, keepdims=True), dtype)]
    return [_in(y * (g - hw.sum(g * y, axis=axes, keepdims=True)), dtype)]


lower("_softmax_backward_data")(lambda *args: _softmax_backward(False, *args)[0])
lower("_log_softmax_backward_data")(lambda *args: _softmax_backward(True, *args)[0])


@fused
def _nll_gradient(
    g: Tensor, shape: Any, targets: Tensor, weight: Any, total: Tensor | None, ignored: int
) -> list[Tensor]:
    """An expression with no scatter, so that it fuses with the gradient of a log-softmax."""
    slopes = -cast(g, hw.float32) / (1 if total is None else cast(total, hw.float32))
    slopes = slopes[..., None] if weight is None else slopes[..., None] * cast(weight, hw.float32)
    targets = cast(targets, hw.int64)
    classes = cast(hw.where(targets == ignored, -1, targets), hw.int32)[..., None]
    is_target = hw.arange(shape[-1], dtype=hw.int32, device=g.device) == classes
    return [cast(hw.where(is_target, slopes, 0), g.dtype)]


@lower("nll_loss_backward")
def _nll_loss_backward(
    g: Tensor, x: Tensor, targets: Tensor, weight: Any, reduction: int, ignored: int, total: Tensor
) -> Any:
    require(x.ndim in (1, 2) and targets.shape == x.shape[:-1], "a target for each row")
    require(g.shape in ((), targets.shape) and g.dtype is x.dtype, "a gradient of the loss")
    return _nll_gradient(g, x.shape, targets, weight, total if reduction == 1 else None, ignored)[0]


@lower("sort sort.stable")
def _sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> tuple[Tensor, Tensor]:
    lines, axis = with_an_axis(x), axis_of(x, dim)
    order = hw.argsort(lines, axis=axis, descending=descending)
    values = hw.ignoring_bad_indices(hw.take_along_axis(lines, order, axis=axis))
    return hw.reshape(values, x.shape), hw.reshape(order, x.shape)


@lower("topk")
def _top_k(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, ...]:
    axis = axis_of(x, dim)
    require(0 <= k <= with_an_axis(x).shape[axis], "as many elements as `k`")
    if x.ndim == 0:
        return _sort(x)
    if largest:
        return hw.top_k(x, k, axis=axis)
    return tuple(hw.asarray(own[along(axis, slice(k))], copy=True) for own in _sort(x, axis))


@lower("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    lines: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "right") or side == "left" and not right, "one side")
    dtype = result_type(lines, values)
    values = hw.asarray(values, dtype=dtype, device=lines.device)
    places = hw.searchsorted(
        cast(lines, dtype),
        values,
        side="right" if right or side == "right" else "left",
        sorter=sorter,
    )
    return cast(places, hw.int32) if out_int32 else places


@lower("bucketize.Tensor bucketize.Scalar")
def _bucketize(values: Any, bounds: Tensor, **options: Any) -> Tensor:
    require(bounds.ndim == 1, "a vector of bounds")
    return _searchsorted(bounds, values, **options)
