"""Layers, and the ops that update their state."""

import math
from typing import Any

import torch
from torch import Tensor

from .._dtypes import require
from .table import decompose, writer

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)


@writer("native_batch_norm _native_batch_norm_legit")
def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, *settings)
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional(
        x, weight, bias, mean, variance, *settings
    )
    if settings[0]:
        # Autograd has saved these, and must not hear of the change.
        mean.data.copy_(new_mean)
        variance.data.copy_(new_variance)
    return tuple(results)


@writer("_batch_norm_with_update")
def _batch_norm_with_update(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any
) -> Any:
    return *_batch_norm(x, weight, bias, mean, variance, True, *settings), x.new_empty(
        0, dtype=torch.uint8
    )


@writer("_index_put_impl_")
def _index_put(x: Tensor, indices: Any, values: Tensor, adds: bool = False, *_: Any) -> Tensor:
    return x.copy_(aten.index_put(x, indices, values, adds))


writer("__ilshift__.Tensor __ilshift__.Scalar")(lambda x, count: x.copy_(x << count))
writer("__irshift__.Tensor __irshift__.Scalar")(lambda x, count: x.copy_(x >> count))
decompose("hardshrink_backward softshrink_backward")(
    lambda g, x, bound: g.masked_fill(x.abs() <= bound, 0)
)


@decompose("addbmm")
def _addbmm(addend: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    require(a.ndim == b.ndim == 3 and len(a) == len(b), "batches of one length")
    return addend.addmm(a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@decompose("lu_unpack")
def _lu_unpack(
    x: Tensor, pivots: Tensor, gives_factors: bool = True, gives_pivots: bool = True
) -> tuple[Tensor, ...]:
    require(x.ndim > 1 and gives_factors and gives_pivots, "matrices, and all three results")
    rows, rank = x.size(-2), min(x.shape[-2:])
    require(pivots.shape == (*x.shape[:-2], rank), "a pivot for each step")
    indices = torch.arange(rows, device=x.device)
    order = indices.expand(x.shape[:-1])
    for step, pivot in enumerate((pivots.long() - 1).split(1, -1) if rank else ()):
        pair = torch.cat([torch.full_like(pivot, step), pivot], -1)
        order = order.scatter(-1, pair, order.gather(-1, pair).flip(-1))
    lower = x[..., :rank].tril(-1) + torch.eye(rows, rank, dtype=x.dtype, device=x.device)
    return (indices[:, None] == order[..., None, :]).to(x.dtype), lower, x[..., :rank, :].triu()


@writer("embedding_renorm_")
def _embedding_renorm(table: Tensor, ids: Tensor, most: float, order: float) -> Tensor:
    rows = table[ids.flatten()]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return table.index_put_(
        [ids.flatten()], rows.where(norms <= most, rows * (most / (norms + 1e-7)))
    )


@decompose("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales: bool = False,
    mode: int = _SUM,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    count, places = len(offsets) - has_end, torch.arange(len(ids), device=ids.device)
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    # What takes no part goes to one more bag.
    targets = bags.masked_fill(ids == padding, count)
    rows = table[ids] if weights is None else table[ids] * weights[:, None]
    sizes = targets.new_zeros(count + 1).index_add(0, targets, torch.ones_like(targets))[:count]
    empty, columns = rows.new_zeros(count + 1, table.size(1)), targets[:, None].expand_as(rows)
    name = {_SUM: "sum", _MEAN: "mean", _MAX: "amax"}[mode]
    results, winners = empty.scatter_reduce(0, columns, rows, name, include_self=False), sizes
    if mode == _MAX:
        first = places[:, None].masked_fill(rows != results[targets], len(ids))
        first = torch.full_like(empty, len(ids), dtype=torch.int64).scatter_reduce(
            0, columns, first, "amin"
        )
        winners = torch.cat([ids, ids.new_zeros(1)])[first[:count]]
    return results[:count], targets, sizes, winners


@decompose("_embedding_bag_backward")
def _embedding_bag_backward(
    g: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: int,
    scales: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if is_sparse:
        raise NotImplementedError("heapwise holds no sparse gradients; use `sparse=False`")
    zeros = g.new_zeros(rows, g.size(1))
    if mode == _MAX:
        return zeros.scatter_add(0, winners.long(), g.masked_fill(sizes[:, None] == 0, 0))
    g = g / sizes.clamp_min(1)[:, None] if mode == _MEAN else g
    shares = torch.cat([g, zeros[:1]])[bags]
    shares = shares if weights is None else shares * weights[:, None]
    return aten.embedding_dense_backward(shares, ids, rows, padding, scales)


@decompose("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(
    g: Tensor, table: Tensor, ids: Tensor, _: Tensor, bags: Tensor, *rest: Any
) -> Tensor:
    return (torch.cat([g, g.new_zeros(1, g.size(1))])[bags] * table[ids]).sum(1)


def _slopes(gaps: Tensor, order: float, distances: Tensor) -> Tensor:
    """The gradient of each distance by the gaps that it is the norm of."""
    if order == 0:
        return torch.zeros_like(gaps)
    if order in (1, math.inf):
        return gaps.sign() if order == 1 else gaps.sign() * (gaps.abs() == distances[..., None])
    slopes = gaps.sign() * (gaps.abs() / distances[..., None]) ** (order - 1)
    return slopes.masked_fill(gaps == 0, 0)


@decompose("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, order: float, _: Any) -> Tensor:
    require(a.size(-1) > 0 and order >= 0, "columns, and an order from 0 up")
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@decompose("_cdist_backward")
def _cdist_backward(g: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> Tensor:
    return (g[..., None] * _slopes(a[..., None, :] - b[..., None, :, :], order, distances)).sum(-2)


def _pairs(x: Tensor) -> Any:
    return torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).triu(1).nonzero().unbind(1)


@decompose("_pdist_forward")
def _pdist(x: Tensor, order: float = 2) -> Tensor:
    require(x.size(-1) > 0, "columns")
    first, second = _pairs(x)
    return torch.linalg.vector_norm(x[first] - x[second], order, -1)


@decompose("_pdist_backward")
def _pdist_backward(g: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    first, second = _pairs(x)
    shares = g[:, None] * _slopes(x[first] - x[second], order, distances)
    return torch.zeros_like(x).index_add(0, first, shares).index_add(0, second, -shares)


@decompose("_thnn_fused_lstm_cell")
def _lstm_cell(of_x: Tensor, of_hidden: Tensor, cell: Tensor, *biases: Any) -> tuple[Tensor, ...]:
    sums = sum((bias for bias in biases if bias is not None), of_x + of_hidden).chunk(4, 1)
    gates = sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()
    cell = gates[1] * cell + gates[0] * gates[2]
    return gates[3] * cell.tanh(), cell, torch.cat(gates, 1)


@decompose("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    of_hidden: Any, of_cell: Any, old: Tensor, new: Tensor, gates: Tensor, has_bias: bool
) -> tuple[Any, ...]:
    admit, forget, candidate, emit = gates.chunk(4, 1)
    of_hidden, squashed = 0 if of_hidden is None else of_hidden, new.tanh()
    of_cell = of_hidden * emit * (1 - squashed * squashed) + (0 if of_cell is None else of_cell)
    shares = [
        of_cell * candidate * admit * (1 - admit),
        of_cell * old * forget * (1 - forget),
        of_cell * admit * (1 - candidate * candidate),
        of_hidden * squashed * emit * (1 - emit),
    ]
    of_sums = torch.cat(shares, 1)
    return of_sums, of_cell * forget, of_sums.sum(0) if has_bias else None


@decompose("_thnn_fused_gru_cell")
def _gru_cell(
    of_x: Tensor, of_hidden: Tensor, hidden: Tensor, x_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, Tensor]:
    a = (of_x if x_bias is None else of_x + x_bias).chunk(3, 1)
    b = (of_hidden if hidden_bias is None else of_hidden + hidden_bias).chunk(3, 1)
    reset, keep = (a[0] + b[0]).sigmoid(), (a[1] + b[1]).sigmoid()
    candidate = (a[2] + reset * b[2]).tanh()
    return candidate + keep * (hidden - candidate), torch.cat(
        [reset, keep, candidate, hidden, b[2]], 1
    )


@decompose("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(g: Tensor, saved: Tensor, has_bias: bool) -> tuple[Any, ...]:
    reset, keep, candidate, hidden, recalled = saved.chunk(5, 1)
    of_candidate = g * (1 - keep) * (1 - candidate * candidate)
    gates = [
        of_candidate * recalled * reset * (1 - reset),
        g * (hidden - candidate) * keep * (1 - keep),
    ]
    sums = torch.cat([*gates, of_candidate], 1), torch.cat([*gates, of_candidate * reset], 1)
    return *sums, g * keep, *(own.sum(0) if has_bias else None for own in sums)
