"""Keeps `scaled_dot_product_attention` whole, in both passes.

PyTorch would spell it out for a device that it does not know, with all the scores in memory.
"""

from typing import Any

import torch

from ._dtypes import OURS

aten = torch.ops.aten

# As in the engine, the operands are `[batch, tokens, heads, width]`.
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float scale"
library = torch.library.Library("heapwise", "DEF")
library.define(f"attention({_OPERANDS}) -> Tensor")
library.define(f"attention_backward(Tensor g, bool wants_mask, {_OPERANDS}) -> Tensor[]")
# These keep the log-sum-exp, which the engine's fused backward pass reads.
library.define(f"flash_attention({_OPERANDS}) -> (Tensor, Tensor)")
library.define(
    f"flash_attention_backward(Tensor g, Tensor out, Tensor lse, {_OPERANDS}) -> Tensor[]"
)


def _result_like(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any) -> torch.Tensor:
    return q.new_empty(*q.shape[:3], v.shape[3])


def _gradients_like(g: torch.Tensor, wants_mask: bool, *args: Any) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in args[: 3 + wants_mask]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = inputs[4:]


def _backward(ctx: Any, g: torch.Tensor) -> tuple[Any, ...]:
    wants_mask, operands = ctx.needs_input_grad[3], (*ctx.saved_tensors, *ctx.settings)
    return (*torch.ops.heapwise.attention_backward(g, wants_mask, *operands), None, None, None)[:6]


def _with_lse_like(q: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


def _flash_gradients_like(*args: Any) -> list[torch.Tensor]:
    return [x.new_empty(x.shape) for x in args[3:6]]


def _save_with_lse(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.settings = inputs[4:]


def _flash_backward(ctx: Any, g: torch.Tensor | None, _: Any) -> tuple[Any, ...]:
    if g is None:
        return (None,) * 6
    gradients = torch.ops.heapwise.flash_attention_backward(g, *ctx.saved_tensors, *ctx.settings)
    return *gradients, None, None, None


def _refuse_second_order(ctx: Any, *_: Any) -> None:
    raise NotImplementedError(
        "fused attention has no second derivative; use `sdpa_kernel(SDPBackend.MATH)`"
    )


for _name, _fake, _rule, _saver in [
    ("attention", _result_like, _backward, _save),
    ("attention_backward", _gradients_like, _refuse_second_order, None),
    ("flash_attention", _with_lse_like, _flash_backward, _save_with_lse),
    ("flash_attention_backward", _flash_gradients_like, _refuse_second_order, None),
]:
    torch.library.register_fake(f"heapwise::{_name}", _fake, lib=library)
    torch.library.register_autograd(f"heapwise::{_name}", _rule, setup_context=_saver, lib=library)


def scaled_dot_product_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    operands = (q, k, v)
    is_fused = (
        torch._C._get_flash_sdp_enabled()
        and dropout == 0
        and q.dtype in OURS
        and all(x.ndim == q.ndim and x.dtype is q.dtype and x.numel() > 0 for x in operands)
        and q.ndim in (3, 4)
        and q.shape[:-3] == k.shape[:-3]
        and k.shape[:-1] == v.shape[:-1]
        and (q.shape[-3] % k.shape[-3] == 0 if enable_gqa else q.shape[-3] == k.shape[-3])
        and (mask is None or not causal and mask.ndim <= q.ndim)
    )
    if not is_fused:
        if mask is not None and mask.dtype is torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
        spelled_out = aten._scaled_dot_product_attention_math.default
        return spelled_out(*operands, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)[0]
    if causal and q.shape[-2] != k.shape[-2]:
        # PyTorch's queries are the first of the keys, and the engine's are the last.
        seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device)
        mask, causal = seen.tril(), False
    by_token = ((x if x.ndim == 4 else x[None]).transpose(1, 2) for x in operands)
    scale = int(q.shape[-1]) ** -0.5 if scale is None else scale
    keeps_lse = (
        torch.is_grad_enabled()
        and any(x.requires_grad for x in operands)
        and q.dtype in (torch.float16, torch.bfloat16)
        and k.shape == v.shape
        and (mask is None or mask.dtype is torch.bool)
    )
    op = torch.ops.heapwise.flash_attention if keeps_lse else torch.ops.heapwise.attention
    results = op(*by_token, mask, causal, scale)
    result = (results[0] if keeps_lse else results).transpose(1, 2)
    return result if q.ndim == 4 else result[0]
