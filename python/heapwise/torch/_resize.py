"""Keeps `interpolate` whole in a compiled graph, where PyTorch would spell it out as gathers in f32."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size

#: ATen's ops of each mode.
MODES = {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "bilinear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "bicubic": "upsample_bicubic2d",
    "smooth bilinear": "_upsample_bilinear2d_aa",
    "smooth bicubic": "_upsample_bicubic2d_aa",
}

_SETTINGS = "str mode, SymInt[] size, bool aligns_corners, float[] scales"
library = torch.library.Library("heapwise", "FRAGMENT")
library.define(f"resize(Tensor x, {_SETTINGS}) -> Tensor")
library.define(f"resize_backward(Tensor g, SymInt[] old_size, {_SETTINGS}) -> Tensor")


def _with_size(x: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty([*x.shape[:2], *size], dtype=x.dtype, device=x.device, memory_format=layout)


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.settings = (inputs[0].shape[2:], *inputs[1:])


def _backward(ctx: Any, g: torch.Tensor) -> tuple[Any, ...]:
    return torch.ops.heapwise.resize_backward(g, *ctx.settings), None, None, None, None


def _interpolate(op: Any, mode: str, x: torch.Tensor, size: Any, *settings: Any) -> Any:
    *corners, scales = settings
    if not x.is_floating_point() or x.dtype is torch.float64:
        return op.decompose(x, size, *settings)
    size = upsample_compute_output_size(x.shape, size, scales)
    return torch.ops.heapwise.resize(x, mode, size, any(corners), scales or [])


def register() -> None:
    torch.library.register_fake(
        "heapwise::resize", lambda x, _, size, *__: _with_size(x, size), lib=library
    )
    torch.library.register_fake(
        "heapwise::resize_backward", lambda g, size, *_: _with_size(g, size), lib=library
    )
    torch.library.register_autograd("heapwise::resize", _backward, setup_context=_save, lib=library)
    for mode, names in MODES.items():
        for op in (getattr(torch.ops.aten, name).vec for name in names.split()):
            # Only a trace runs such a kernel.
            op.py_impl(torch._C.DispatchKey.AutogradPrivateUse1)(
                functools.partial(_interpolate, op, mode)
            )
