"""Order statistics, counts, selections and samples."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dtypes import require
from .table import decompose, writer

#: How each reduction of segments scatters, and what it starts from.
_SEGMENTS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


def _lines(x: Tensor, dim: int) -> Tensor:
    lines = x.unsqueeze(0) if x.ndim == 0 else x
    require(lines.size(dim) > 0, "an axis that is not empty")
    return lines


def _ranked(
    x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The element of each line, and its index, at the place that `rank` finds in the sorted line."""
    values, order = _lines(x, dim).sort(dim=dim, stable=True)
    places = rank(values)
    found = values.gather(dim, places), order.gather(dim, places)
    return found if keepdim and x.ndim else (found[0].squeeze(dim), found[1].squeeze(dim))


@decompose("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    require(1 <= k <= _lines(x, dim).size(dim), "a `k` inside the axis")
    return _ranked(
        x,
        dim,
        keepdim,
        lambda own: torch.full_like(own.narrow(dim, 0, 1), k - 1, dtype=torch.int64),
    )


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def middle(values: Tensor) -> Tensor:
        count = (values == values).sum(dim, keepdim=True)  # noqa: PLR0124
        place = (count - 1).clamp_min(0) // 2
        return place if skips_nan else torch.where(count < values.size(dim), count, place)

    return _ranked(x, dim, keepdim, middle)


for _name, _skips_nan in [("median", False), ("nanmedian", True)]:
    decompose(f"{_name}.dim")(functools.partial(_median, _skips_nan))
    decompose(_name)(lambda x, skips_nan=_skips_nan: _median(skips_nan, x.flatten(), 0)[0])


@decompose("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def end_of_longest_run(values: Tensor) -> Tensor:
        lines = values.movedim(dim, -1).contiguous()
        lengths = torch.arange(lines.size(-1), device=x.device) - torch.searchsorted(lines, lines)
        return lengths.argmax(-1, keepdim=True).movedim(-1, dim)

    return _ranked(x, dim, keepdim, end_of_longest_run)


def _scan(parts: list[Tensor], dim: int, join: Callable[..., list[Tensor]]) -> list[Tensor]:
    """A running `join` of earlier and later elements, over a distance that doubles."""
    length, distance = parts[0].size(dim), 1
    while distance < length:
        spans = [x.narrow(dim, start, length - distance) for start in (0, distance) for x in parts]
        pairs = zip(parts, join(*spans), strict=True)
        parts = [torch.cat([old.narrow(dim, 0, distance), new], dim) for old, new in pairs]
        distance *= 2
    return parts


def _running_extreme(
    wins: Callable[..., Tensor], x: Tensor, values: Tensor, indices: Tensor, dim: int
) -> None:
    def join(early: Tensor, early_place: Tensor, late: Tensor, late_place: Tensor) -> list[Tensor]:
        is_late = wins(late, early) | late.isnan()
        return [late.where(is_late, early), late_place.where(is_late, early_place)]

    lines = _lines(x, dim)
    places = torch.ones_like(lines, dtype=torch.int64).cumsum(dim) - 1
    for target, result in zip((values, indices), _scan([lines, places], dim, join), strict=True):
        target.copy_(result.view_as(target))


writer("_cummax_helper")(functools.partial(_running_extreme, torch.ge))
writer("_cummin_helper")(functools.partial(_running_extreme, torch.le))


@decompose("_logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    if x.ndim == 0:
        return x
    return _scan([x.float()], dim, lambda a, b: [torch.logaddexp(a, b)])[0].to(x.dtype)


@decompose("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is torch.bool, "a mask of bools")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


@decompose("nonzero_static")
def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    require(size >= 0, "a size from 0 up")
    found = x.nonzero()[:size]
    return torch.cat([found, found.new_full((size - len(found), x.ndim), fill_value)])


decompose("fmax")(lambda a, b: a.where((a >= b) | b.isnan(), b))
decompose("fmin")(lambda a, b: a.where((a <= b) | b.isnan(), b))


@decompose("equal")
def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@decompose("repeat_interleave.Tensor")
def _repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    require(counts.ndim == 1 and not (counts < 0).any(), "a vector of counts from 0 up")
    total = int(counts.sum())
    require(output_size in (None, total), "the size that the counts add up to")
    places = torch.arange(total, device=counts.device)
    return torch.searchsorted(counts.cumsum(0), places, right=True).to(counts.dtype)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first row of each run of equal ones, the run of each row, and the length of each run."""
    require(rows.numel() > 0, "elements")
    differs = (rows[1:] != rows[:-1]).reshape(len(rows) - 1, rows[0].numel()).any(1)
    is_first = torch.cat([differs.new_ones(1), differs])
    starts = is_first.nonzero()[:, 0]
    return (
        rows[starts],
        is_first.cumsum(0) - 1,
        starts.diff(append=starts.new_full((1,), len(rows))),
    )


def _unique(
    x: Tensor, dim: int | None, sorts: bool, gives_inverse: bool, gives_counts: bool
) -> tuple[Tensor, Tensor, Tensor]:
    rows = x.flatten() if dim is None else x.movedim(dim, 0)
    if x.numel() == 0 and (dim is None or x.shape.count(0) == 1 and len(rows) == 0):
        none = x.new_empty(0, dtype=torch.int64)
        inverse = none.view(x.shape) if gives_inverse and dim is None else none
        return rows if dim is None else x, inverse, none.clone()
    order = torch.arange(len(rows), device=x.device)
    for column in reversed(rows.reshape(len(rows), rows[:1].numel()).unbind(1) if sorts else ()):
        order = order[column[order].argsort(stable=True)]
    values, runs, counts = _runs(rows[order])
    inverse = runs.scatter(0, order, runs)
    if dim is not None:
        return values.movedim(0, dim), inverse, counts
    return (
        values,
        inverse.view(x.shape) if gives_inverse else runs[:0],
        counts if gives_counts else runs[:0],
    )


decompose("_unique2")(
    lambda x, is_sorted=True, inverse=False, counts=False: _unique(x, None, True, inverse, counts)
)
decompose("_unique")(
    lambda x, is_sorted=True, inverse=False: _unique(x, None, True, inverse, False)[:2]
)
decompose("unique_dim")(lambda x, dim, *_: _unique(x, dim, True, True, True))
decompose("unique_consecutive")(
    lambda x, inverse=False, counts=False, dim=None: _unique(x, dim, False, inverse, counts)
)


@decompose("isin.Tensor_Tensor")
def _isin(x: Tensor, known: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    if known.numel() == 0:
        return torch.full_like(x, invert, dtype=torch.bool)
    line = known.flatten().sort().values
    nearest = line[torch.searchsorted(line, x).clamp_max(len(line) - 1)]
    return nearest != x if invert else nearest == x


@decompose("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, least: int = 0) -> Tensor:
    require(x.ndim == 1 and not x.is_floating_point() and least >= 0, "a vector of integers")
    require(weights is None or weights.dtype is torch.float32, "weights in f32")
    low, high = (int(own) for own in x.aminmax()) if len(x) else (0, -1)
    require(low >= 0, "no negative number")
    weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return weights.new_zeros(max(high + 1, least)).index_add(0, x.long(), weights)


@decompose("histc")
def _histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = (float(own) for own in x.aminmax())
    low, high = (low - 1, high + 1) if low == high else (low, high)
    require(bins > 0 and -math.inf < low < high < math.inf, "bins in a finite range")
    values = x.flatten().float()
    places = ((values - low) * bins / (high - low)).long().clamp(0, bins - 1)
    is_inside = (values >= low) & (values <= high)
    return places.new_zeros(bins).index_add(0, places, is_inside.long()).to(x.dtype)


@decompose("histogram.bins_tensor")
def _histogram(
    x: Tensor, edges: Tensor, *, weight: Any = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    require(
        edges.ndim == 1 and len(edges) > 1 and x.is_floating_point(),
        "floats, and a vector of edges",
    )
    values, shares = x.flatten(), (torch.ones_like(x) if weight is None else weight).flatten()
    places = (torch.searchsorted(edges, values, right=True) - 1).clamp(0, len(edges) - 2)
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    counts = torch.zeros_like(edges[1:]).index_add(0, places, shares.where(is_inside, 0))
    return counts / counts.sum() / edges.diff() if density else counts, edges


@decompose("histogram.bin_ct")
def _even_histogram(
    x: Tensor, bins: int = 100, *, range: Any = None, **options: Any
) -> tuple[Tensor, Tensor]:
    low, high = range or ([float(own) for own in x.aminmax()] if x.numel() else (0, 1))
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    require(bins > 0 and -math.inf < low < high < math.inf, "bins in a finite range")
    return _histogram(
        x, torch.linspace(low, high, bins + 1, dtype=x.dtype, device=x.device), **options
    )


@decompose("segment_reduce")
def _segment_reduce(
    x: Tensor,
    name: str,
    *,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> Tensor:
    require(name in _SEGMENTS and x.is_floating_point(), "floats, and a known reduction")
    require((lengths is None) != (offsets is None), "lengths or offsets")
    bounds = (
        torch.nn.functional.pad(lengths.cumsum(-1), (1, 0)) if offsets is None else offsets.long()
    )
    axis, count = axis % x.ndim, bounds.size(-1)
    require(bounds.ndim == axis + 1, "segments along the axis")
    places = torch.arange(x.size(axis), device=x.device).expand(x.shape[: axis + 1])
    inner, (reduction, start) = (..., *[None] * (x.ndim - axis - 1)), _SEGMENTS[name]
    # What lies outside the segments goes to one more at either end.
    targets = torch.searchsorted(bounds, places, right=True)[inner].expand_as(x)
    empty = x.new_full(
        (*x.shape[:axis], count + 1, *x.shape[axis + 1 :]), start if initial is None else initial
    )
    totals = empty.scatter_reduce(axis, targets, x, reduction).narrow(axis, 1, count - 1)
    return (
        totals / bounds.diff()[inner].clamp_min(int(initial is not None))
        if name == "mean"
        else totals
    )


@decompose("put")
def _put(x: Tensor, places: Tensor, values: Tensor, adds: bool = False) -> Tensor:
    require(places.numel() == values.numel(), "a value for each index")
    return x.flatten().index_put([places.flatten()], values.flatten(), adds).view(x.shape)


@decompose("multinomial")
def _multinomial(
    weights: Tensor, count: int, replaces: bool = False, *, generator: Any = None
) -> Tensor:
    require(weights.ndim in (1, 2) and weights.is_floating_point() and count > 0, "rows of floats")
    weights = weights.float()
    totals = weights.sum(-1, keepdim=True)
    require(((weights >= 0) & (totals > 0) & totals.isfinite()).all(), "probabilities")
    if not replaces or count == 1:
        require(count <= weights.size(-1), "as many categories as samples")
        return (
            (weights / torch.empty_like(weights).exponential_(generator=generator))
            .topk(count)
            .indices
        )
    shares = weights.new_empty(*weights.shape[:-1], count).uniform_(generator=generator)
    bounds = weights.cumsum(-1)
    return torch.searchsorted(bounds, (1 - shares) * bounds[..., -1:])


def _normal(mean: Any, std: Any = 1.0, *, generator: Any = None) -> Tensor:
    require(torch.as_tensor(std).ge(0).all(), "deviations from 0 up")
    like = mean + std
    return torch.empty_like(like).normal_(generator=generator) * std + mean


decompose("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")(_normal)
