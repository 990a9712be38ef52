"""`torch.autocast("heapwise")`, with the policy that PyTorch has for CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _state
from ._dispatch import as_kernel
from ._fallback import is_ours

_KEY = torch._C.DispatchKey.AutocastPrivateUse1
_IN_16_BITS = """_convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell _thnn_fused_gru_cell
    _thnn_fused_lstm_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention"""
_IN_F32 = """acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss
    huber_loss kl_div l1_loss layer_norm linalg_matrix_norm linalg_vector_norm log log10 log1p log2
    log_softmax logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d norm nuclear_norm pdist poisson_nll_loss pow prod reciprocal renorm
    rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus sum tan triplet_margin_loss"""
_IN_THE_WIDEST = """addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot
    vdot"""


def _is_eligible(x: Any) -> bool:
    is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
    return is_float and x.dtype is not torch.float64 and is_ours(x)


def _lower(arguments: Any) -> torch.dtype:
    return torch.get_autocast_dtype(_state.NAME)


def _widest(arguments: Any) -> torch.dtype:
    dtypes = {x.dtype for x in tree_leaves(arguments) if _is_eligible(x)}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _cast_for(op: Any, choose: Callable[[Any], torch.dtype], *args: Any, **kwargs: Any) -> Any:
    dtype = choose(args)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        args = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if _is_eligible(x) else x, args)
        return op(*args, **kwargs)


def register(library: torch.library.Library, everything: torch.library.Library) -> None:
    everything.fallback(torch.library.fallthrough_kernel, _KEY.name)
    policies = {_IN_16_BITS: _lower, _IN_F32: lambda _: torch.float32, _IN_THE_WIDEST: _widest}
    for names, choose in policies.items():
        for packet in (getattr(torch.ops.aten, name) for name in names.split()):
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable:
                    library.impl(op, as_kernel(functools.partial(_cast_for, op, choose)), _KEY.name)
