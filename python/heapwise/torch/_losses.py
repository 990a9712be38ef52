"""Keeps `cross_entropy` whole, where PyTorch would make three more tensors of the size of the logits."""

from typing import Any

import torch

from . import _state
from ._dtypes import OURS

_OP = torch.ops.aten.cross_entropy_loss.default
_NONE, _MEAN, _SUM = range(3)

_OPERANDS = "Tensor logits, Tensor targets, int ignored"
library = torch.library.Library("heapwise", "FRAGMENT")
library.define(f"cross_entropy({_OPERANDS}) -> Tensor")
library.define(f"cross_entropy_backward(Tensor g, {_OPERANDS}) -> Tensor")


def _losses_like(logits: torch.Tensor, *_: Any) -> torch.Tensor:
    return logits.new_empty(logits.shape[0], dtype=torch.float32)


def _gradient_like(g: torch.Tensor, logits: torch.Tensor, *_: Any) -> torch.Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.ignored = inputs[2]


def _backward(ctx: Any, g: torch.Tensor) -> tuple[Any, ...]:
    logits, targets = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return (
            torch.ops.heapwise.cross_entropy_backward(g, logits, targets, ctx.ignored),
            None,
            None,
        )
    # These ops have derivatives of their own.
    is_target = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)
    slopes = logits.softmax(1, dtype=torch.float32) - is_target.float()
    return (slopes * g.masked_fill(targets == ctx.ignored, 0)[:, None]).to(logits.dtype), None, None


torch.library.register_fake("heapwise::cross_entropy", _losses_like, lib=library)
torch.library.register_fake("heapwise::cross_entropy_backward", _gradient_like, lib=library)
torch.library.register_autograd(
    "heapwise::cross_entropy", _backward, setup_context=_save, lib=library
)


def cross_entropy_loss(
    logits: torch.Tensor,
    targets: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Any:
    is_fused = (
        weight is None
        and smoothing == 0
        and (logits.ndim, targets.ndim, targets.dtype) == (2, 1, torch.int64)
        and logits.shape[0] == targets.shape[0]
        and logits.dtype in OURS
        and logits.is_floating_point()
        and logits.numel() > 0
        and logits.device == targets.device
        # Neither takes an op whose derivative is written in Python.
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )
    if not is_fused:
        spelled_out = torch._C.DispatchKey.CompositeImplicitAutograd
        return _OP._op_dk(spelled_out, logits, targets, weight, reduction, ignored, smoothing)
    losses = torch.ops.heapwise.cross_entropy(logits, targets, ignored)
    if reduction != _NONE:
        losses = losses.sum() if reduction == _SUM else losses.sum() / (targets != ignored).sum()
    return losses if torch.is_autocast_enabled(_state.NAME) else losses.to(logits.dtype)
