"""The kernels of `fused=True` and of `GradScaler`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import heapwise as hw

from . import _memory, _state
from ._dtypes import cast
from ._programs import fused

aten = torch.ops.aten

_Tensors = Sequence[torch.Tensor]


def _numbers(*numbers: Any) -> hw.Tensor:
    """They change from step to step, so a program takes them as a tensor."""
    return hw.asarray([float(own) for own in numbers], device=_state.device())


def _update(
    rule: Callable[..., Any], tensors: Sequence[torch.Tensor | None], *settings: Any
) -> None:
    values = [None if x is None else _memory.read(x) for x in tensors]
    for x, new in zip(tensors, rule(*values, *settings), strict=True):
        if x is not None and new is not None:
            _memory.write(x, new)


def _rounded(new: Sequence[hw.Tensor | None], like: hw.Tensor) -> list[hw.Tensor | None]:
    return [None if x is None else cast(x, like.dtype) for x in new]


def _skips(gradients: _Tensors, scale: Any, has_overflowed: Any) -> bool:
    """Unscales the gradients, unless the step is to be skipped."""
    if has_overflowed is not None and has_overflowed.item():
        return True
    if scale is not None:
        torch._foreach_div_(gradients, scale)
    return False


@fused
def _adam_rule(
    weight: hw.Tensor,
    gradient: hw.Tensor,
    mean: hw.Tensor,
    square: hw.Tensor,
    peak: hw.Tensor | None,
    step: hw.Tensor,
    numbers: hw.Tensor,
    is_decoupled: bool,
) -> list[hw.Tensor | None]:
    rate, first, second, decay, eps, sign = hw.unstack(numbers)
    x, g = cast(weight, hw.float32), gradient * sign
    x, g = (x * (1 - rate * decay), g) if is_decoupled else (x, g + x * decay)
    mean, square = mean + (g - mean) * first, square + (g * g - square) * second
    peak = None if peak is None else hw.maximum(peak, square)
    corrections = [-hw.expm1(hw.log1p(-share) * step) for share in (first, second)]
    size = hw.sqrt((square if peak is None else peak) / corrections[1]) + eps
    return _rounded(
        [x - rate / corrections[0] * mean / size, None, mean, square, peak, None], weight
    )


def _adam(
    is_decoupled: bool,
    *lists: _Tensors,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> None:
    if _skips(lists[1], grad_scale, found_inf):
        return
    numbers = _numbers(lr, 1 - beta1, 1 - beta2, weight_decay, eps, -1 if maximize else 1)
    peaks: Any = lists[4] if amsgrad else [None] * len(lists[0])
    for tensors in zip(*lists[:4], peaks, lists[5], strict=True):
        _update(_adam_rule, tensors, numbers, is_decoupled)


@fused
def _sgd_rule(
    weight: hw.Tensor,
    gradient: hw.Tensor,
    velocity: hw.Tensor | None,
    numbers: hw.Tensor,
    is_first: bool,
    is_nesterov: bool,
) -> list[hw.Tensor | None]:
    rate, momentum, share, decay, sign = hw.unstack(numbers)
    change = gradient * sign + weight * decay
    if velocity is not None:
        velocity = change if is_first else velocity * momentum + change * share
        change = change + velocity * momentum if is_nesterov else velocity
    return _rounded([weight - rate * change, None, velocity], weight)


def _sgd(
    weights: _Tensors,
    gradients: _Tensors,
    velocities: Any,
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> None:
    if _skips(gradients, grad_scale, found_inf):
        return
    numbers = _numbers(lr, momentum, 1 - dampening, weight_decay, -1 if maximize else 1)
    for tensors in zip(weights, gradients, velocities or [None] * len(weights), strict=True):
        _update(_sgd_rule, tensors, numbers, is_first_step, nesterov)


def _unscale(gradients: _Tensors, has_overflowed: torch.Tensor, factor: torch.Tensor) -> None:
    for gradient in gradients:
        has_overflowed.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(factor.reshape(()))


def _update_scale(
    scale: torch.Tensor,
    streak: torch.Tensor,
    has_overflowed: torch.Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> torch.Tensor:
    failed, grown = (has_overflowed != 0).reshape(()), scale * growth
    streak.add_(1).masked_fill_(failed, 0)
    is_due = (streak == interval).reshape(())
    streak.masked_fill_(is_due, 0)
    return scale.copy_(
        torch.where(failed, scale * backoff, grown.where(is_due & grown.isfinite(), scale))
    )


KERNELS: dict[Any, Callable[..., Any]] = {
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
}
for _form in ("default", "tensor_lr"):
    KERNELS[getattr(aten._fused_adam_, _form)] = functools.partial(_adam, False)
    KERNELS[getattr(aten._fused_adamw_, _form)] = functools.partial(_adam, True)
    KERNELS[getattr(aten._fused_sgd_, _form)] = _sgd
