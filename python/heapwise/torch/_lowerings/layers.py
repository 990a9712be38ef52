"""Matmuls, norms and attention."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import heapwise as hw
from heapwise import Tensor, nn

from .. import _attention, _losses  # noqa: F401
from .._dtypes import cast, is_float, require
from .._memory import Lazy
from .._programs import fused, pull_back
from .pointwise import number_in
from .table import lower, same_dtype


def _matmul(ranks: tuple[int, int], a: Tensor, b: Tensor) -> Tensor:
    same_dtype(a, b)
    require((a.ndim, b.ndim) == ranks, f"operands of {ranks} axes")
    require(a.ndim < 3 or a.shape[0] == b.shape[0], "batches of one length")
    return a @ b


def _plus(addend: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    same_dtype(addend, product)
    beta, alpha = number_in(product.dtype, beta), number_in(product.dtype, alpha)
    product, addend = (
        product if alpha == 1 else product * alpha,
        hw.broadcast_to(addend, product.shape),
    )
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


lower("mm")(lambda a, b: _matmul((2, 2), a, b))
lower("bmm")(lambda a, b: _matmul((3, 3), a, b))
lower("mv")(lambda a, b: _matmul((2, 1), a, b))
lower("dot vdot")(lambda a, b: _matmul((1, 1), a, b))


@lower("addmm")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    is_layer = (beta, alpha, a.ndim, b.ndim) == (1, 1, 2, 2) and bias.shape == b.shape[1:]
    if is_layer and is_float(a.dtype):
        same_dtype(bias, a, b)
        return nn.linear(a, b.mT, bias)
    return _plus(bias, _matmul((2, 2), a, b), beta, alpha)


@lower("baddbmm")
def _baddbmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus(addend, _matmul((3, 3), a, b), beta, alpha)


def _wide(x: Tensor) -> Tensor:
    return cast(x, hw.float32)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance in two passes, with the axes kept. A large mean costs no digits."""
    first = _wide(x[tuple(slice(1 if at in axes else None) for at in range(x.ndim))])
    shift = hw.mean(_wide(x) - first, axis=axes, keepdims=True)
    variance = hw.mean(hw.square(_wide(x) - first - shift), axis=axes, keepdims=True)
    return first + shift, variance


@fused
def _mean_and_scale(rows: Tensor, eps: float, *shape: int) -> list[Tensor]:
    mean, variance = _moments(rows, [rows.ndim - 1])
    return [hw.reshape(own, shape) for own in (mean, hw.rsqrt(variance + eps))]


def _statistics(rows: Tensor, eps: float, shape: Sequence[int]) -> list[Lazy]:
    """The mean and the reciprocal deviation of each row, which only a backward pass reads."""
    both = functools.cache(lambda: _mean_and_scale(rows, eps, *shape))
    return [Lazy(shape, hw.float32, lambda at=at: both()[at]) for at in range(2)]  # type: ignore[misc]


def _norm_backward(
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    axes: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """The gradient of the input, and the terms of the weight's. The statistics are over `axes`."""
    normed = (_wide(x) - mean) * scale
    of_normed = _wide(g) if weight is None else _wide(g) * weight
    bend = hw.mean(of_normed * normed, axis=axes, keepdims=True)
    of_normed = of_normed - hw.mean(of_normed, axis=axes, keepdims=True) - normed * bend
    return cast(of_normed * scale, x.dtype), _wide(g) * normed


def _wanted(
    of_x: Tensor, terms: Sequence[Tensor], axes: Sequence[int], like: Tensor, mask: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the input, the weight and the bias, as far as the mask asks for them."""
    sums = (cast(hw.sum(_wide(own), axis=axes), like.dtype) for own in terms)
    return _only([of_x, *sums], mask)


def _only(gradients: Sequence[Tensor], mask: Sequence[bool]) -> list[Tensor | None]:
    return [own if is_wanted else None for own, is_wanted in zip(gradients, mask, strict=True)]


def _flat(x: Tensor | None) -> Tensor | None:
    return x if x is None or x.ndim == 1 else hw.reshape(x, [x.size])


@lower("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Any, ...]:
    outer = x.shape[: x.ndim - len(shape)]
    shapes = [x.shape[len(outer) :], *(own.shape for own in (weight, bias) if own is not None)]
    require(
        shape and all(own == tuple(shape) for own in shapes), "operands of the normalised shape"
    )
    rows = x if len(shape) == 1 else hw.reshape(x, [*outer, math.prod(shape)])
    result = hw.reshape(nn.layer_norm(rows, _flat(weight), _flat(bias), eps=eps), x.shape)
    return result, *_statistics(rows, eps, [*outer, *[1] * len(shape)])


@lower("native_layer_norm_backward")
@fused
def _layer_norm_backward(
    g: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Sequence[bool],
) -> list[Tensor | None]:
    first = x.ndim - len(shape)
    of_x, terms = _norm_backward(g, x, mean, scale, weight, range(first, x.ndim))
    like = next(own for own in (weight, bias, x) if own is not None)
    return _wanted(of_x, [terms, g], range(first), like, mask)


@lower("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Any, ...]:
    rows = hw.reshape(x, [batch, groups, channels // groups * area])
    result = nn.group_norm(x, groups, weight, bias, eps=eps)
    return result, *_statistics(rows, eps, [batch, groups])


@lower("native_group_norm_backward")
@fused
def _group_norm_backward(
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    mask: Sequence[bool],
) -> list[Tensor | None]:
    shape = [batch, groups, channels // groups, area]
    of_x, terms = _norm_backward(
        hw.reshape(g, shape),
        hw.reshape(x, shape),
        mean[..., None, None],
        scale[..., None, None],
        None if weight is None else hw.reshape(weight, [*shape[1:3], 1]),
        [2, 3],
    )
    by_channel = [hw.reshape(own, [batch, channels, area]) for own in (terms, g)]
    like = x if weight is None else weight
    return _wanted(hw.reshape(of_x, x.shape), by_channel, [0, 2], like, mask)


@lower("_native_batch_norm_legit_no_training")
def _stored_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> tuple[Any, ...]:
    unused = Lazy([0], hw.float32, lambda: hw.zeros(0, device=x.device))
    return nn.batch_norm(x, mean, variance, weight, bias, eps=eps), unused, unused


@fused
def _batch_norm_by_batch(x: Tensor, weight: Any, bias: Any, eps: float) -> list[Tensor]:
    mean, variance = (own.reshape(x.shape[1]) for own in _moments(x, [0, *range(2, x.ndim)]))
    result = nn.batch_norm(x, mean, variance, weight, bias, eps=eps)
    return [result, mean, hw.rsqrt(variance + eps), variance]


@lower("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    x: Tensor, weight: Any, bias: Any, is_training: bool, momentum: float, eps: float
) -> tuple[Any, ...]:
    require(is_training, "stored statistics")
    return _batch_norm_by_batch(x, weight, bias, eps)[:3]


@lower("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    if not is_training:
        return *_stored_batch_norm(x, weight, bias, mean, variance, momentum, eps), mean, variance
    share: Any = momentum
    if momentum != round(momentum, 2):
        # It may change with each call, as for a cumulative average.
        share = hw.full((), momentum, dtype=hw.float32, device=x.device)
    return _moving_batch_norm(x, weight, bias, mean, variance, share, eps)


@fused
def _moving_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: Any, eps: float
) -> tuple[Tensor, ...]:
    result, own_mean, scale, own_variance = _batch_norm_by_batch(x, weight, bias, eps)
    count = math.prod([x.shape[0], *x.shape[2:]])
    unbiased = own_variance * count / (count - 1)
    pairs = [(mean, own_mean), (variance, unbiased)]
    moved = (cast(_wide(old) * (1 - momentum) + new * momentum, old.dtype) for old, new in pairs)
    return result, own_mean, scale, *moved


@lower("native_batch_norm_backward")
@fused
def _batch_norm_backward(
    g: Tensor,
    x: Tensor,
    weight: Any,
    stored_mean: Any,
    stored_variance: Any,
    mean: Any,
    scale: Any,
    is_training: bool,
    eps: float,
    mask: Sequence[bool],
) -> list[Tensor | None]:
    if not is_training:
        mean, scale = stored_mean, hw.rsqrt(_wide(stored_variance) + eps)
    axes, shape = [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]
    mean, scale = hw.reshape(mean, shape), hw.reshape(scale, shape)
    # Two sums serve all three gradients.
    centred, count = _wide(x) - mean, x.size // max(x.shape[1], 1)
    of_bias, bend = (
        hw.sum(own, axis=axes, keepdims=True) for own in (_wide(g), _wide(g) * centred)
    )
    factor = scale if weight is None else scale * hw.reshape(weight, shape)
    of_x = _wide(g) * factor
    if is_training:
        # With a factor and a term for each channel, one kernel has room for all that it reads.
        slope = bend * scale * scale * factor / count
        of_x = of_x - _wide(x) * slope + (mean * slope - of_bias * factor / count)
    dtype = (x if weight is None else weight).dtype
    vectors = (cast(own.reshape(x.shape[1]), dtype) for own in (bend * scale, of_bias))
    return _only([cast(of_x, x.dtype), *vectors], mask)


@lower("heapwise::attention")
def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    return nn.attention(q, k, v, mask=mask, causal=causal, scale=scale)


@lower("heapwise::attention_backward")
def _attend_backward(g: Tensor, wants_mask: bool, *args: Any) -> list[Tensor]:
    gradients = pull_back(_attend, g, [True, True, True, wants_mask], *args)
    return [own for own in gradients if own is not None]


@lower("heapwise::flash_attention")
def _attend_with_lse(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    return nn.attention_with_lse(q, k, v, mask=mask, causal=causal, scale=scale)


@lower("heapwise::flash_attention_backward")
def _flash_backward(g: Tensor, result: Tensor, lse: Tensor, *args: Any) -> list[Tensor]:
    q, k, v, mask, causal, scale = args
    return [
        *nn.attention_backward(g, (result, lse), q, k, v, mask=mask, causal=causal, scale=scale)
    ]


@fused
def _row_losses(logits: Tensor, targets: Tensor, ignored: int) -> list[Tensor]:
    # The engine ignores every negative target, where PyTorch reports all but one.
    checked = hw.where(targets < 0, logits.shape[1], targets)
    return [nn.cross_entropy(logits, hw.where(targets == ignored, -1, checked))]


@lower("heapwise::cross_entropy")
def _cross_entropy(logits: Tensor, targets: Tensor, ignored: int) -> Any:
    return _row_losses(logits, targets, ignored)[0]


lower("heapwise::cross_entropy_backward")(
    lambda g, *args: pull_back(_cross_entropy, g, [True], *args)[0]
)
