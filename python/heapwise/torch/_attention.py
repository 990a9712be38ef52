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


def _refuse_second_order(ctx: Any, *_: Any) -> None:
    raise NotImplementedError(
        "fused attention has no second derivative; use `sdpa_kernel(SDPBackend.MATH)`"
    )


torch.library.register_fake("heapwise::attention", _result_like, lib=library)
torch.library.register_fake("heapwise::attention_backward", _gradients_like, lib=library)
torch.library.register_autograd("heapwise::attention", _backward, setup_context=_save, lib=library)
torch.library.register_autograd("heapwise::attention_backward", _refuse_second_order, lib=library)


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
    result = torch.ops.heapwise.attention(*by_token, mask, causal, scale).transpose(1, 2)
    return result if q.ndim == 4 else result[0]
