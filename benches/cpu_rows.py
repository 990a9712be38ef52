"""The rows of `cpu_kinds.py`: each is one function in heapwise and in PyTorch, and its operands' shapes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import heapwise as hw
import numpy as np
import torch
from heapwise import nn
from torch.nn import functional as F

Shape = tuple[int, ...]
Function = Callable[..., Any]
MATRIX, IMAGE, VOLUME = (512, 4096), (4, 64, 56, 56), (1, 32, 16, 32, 32)


@dataclass
class Row:
    name: str
    ours: Function
    theirs: Function
    shapes: list[Shape]
    dtype: str = "float32"


def convolutions() -> Iterator[Row]:
    plain: list[tuple[Shape, Shape, dict[str, int]]] = [
        (IMAGE, (64, 64, 3, 3), {"padding": 1}),
        (IMAGE, (256, 64, 1, 1), {}),
        (IMAGE, (128, 64, 3, 3), {"stride": 2, "padding": 1}),
        (IMAGE, (64, 64, 3, 3), {"dilation": 4, "padding": 4}),
        ((4, 128, 56, 56), (128, 4, 3, 3), {"groups": 32, "padding": 1}),
        ((1, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
        ((8, 256, 14, 14), (256, 256, 3, 3), {"padding": 1}),
        ((4, 3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((4, 3, 224, 224), (768, 3, 16, 16), {"stride": 16}),
        (IMAGE, (64, 1, 3, 3), {"groups": 64, "padding": 1}),
        (IMAGE, (64, 1, 3, 3), {"groups": 64, "stride": 2, "padding": 1}),
        (IMAGE, (64, 1, 7, 7), {"groups": 64, "padding": 3}),
        ((4, 768, 7, 7), (768, 1, 7, 7), {"groups": 768, "padding": 3}),
        ((1, 80, 3000), (384, 80, 3), {"padding": 1}),
        ((1, 512, 2000), (512, 1, 31), {"groups": 512, "padding": 15}),
        (VOLUME, (32, 32, 3, 3, 3), {"padding": 1}),
        ((64, 32, 8, 8), (64, 32, 3, 3), {"padding": 1}),
        ((16, 512, 2, 2), (512, 512, 3, 3), {"padding": 1}),
        ((32, 256, 1, 1), (1024, 256, 1, 1), {}),
        ((4, 32, 28, 28), (32, 32, 5, 5), {"padding": 2}),
        ((4, 64, 56, 56), (3, 64, 3, 3), {"padding": 1}),
    ]
    transposed: list[tuple[Shape, Shape, dict[str, int]]] = [
        ((1, 256, 400), (256, 128, 16), {"stride": 8, "padding": 4}),
        ((4, 128, 28, 28), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
        ((4, 128, 28, 28), (128, 64, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        (VOLUME, (32, 16, 2, 2, 2), {"stride": 2}),
        ((16, 256, 4, 4), (256, 128, 4, 4), {"stride": 2, "padding": 1}),
        ((4, 64, 28, 28), (64, 1, 4, 4), {"groups": 64, "stride": 2, "padding": 1}),
    ]
    for op, rows in [("conv", plain), ("conv_transpose", transposed)]:
        for x, weight, settings in rows:
            ours, theirs = getattr(nn, op), getattr(F, f"{op}{len(x) - 2}d")
            name = " ".join([op, *("x".join(map(str, shape)) for shape in (x, weight)), *settings])
            yield Row(name, partial(ours, **settings), partial(theirs, **settings), [x, weight])


def images() -> Iterator[Row]:
    def resize(x: hw.Tensor, size: tuple[int, int], mode: Any) -> hw.Tensor:
        return nn.resize(x, size, mode=mode)

    for mode in ["nearest", "bilinear", "bicubic"]:
        for x, size in [
            (IMAGE, (112, 112)),
            (IMAGE, (28, 28)),
            ((4, 256, 7, 7), (14, 14)),
            ((4, 3, 480, 640), (256, 256)),
        ]:
            ours = partial(resize, size=size, mode=mode)
            theirs = partial(F.interpolate, size=size, mode=mode)
            yield Row(f"resize {mode} {x[-1]} to {size[-1]}", ours, theirs, [x])
    for x in [IMAGE, (4, 3, 256, 256)]:
        sample = partial(F.grid_sample, align_corners=False)
        yield Row(f"grid_sample of {x[1]}", nn.grid_sample, sample, [x, (4, *x[2:], 2)])
    rows: list[tuple[str, Function, Function]] = [
        (
            "max_pool 3",
            lambda x: nn.max_pool(x, 3, stride=2, padding=1),
            partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
        ),
        ("max_pool 2", lambda x: nn.max_pool(x, 2), lambda x: F.max_pool2d(x, 2)),
        ("avg_pool 2", lambda x: nn.avg_pool(x, 2), lambda x: F.avg_pool2d(x, 2)),
        ("avg_pool 4", lambda x: nn.avg_pool(x, 4), lambda x: F.avg_pool2d(x, 4)),
        (
            "adaptive_avg_pool 1",
            lambda x: nn.adaptive_avg_pool(x, 1),
            lambda x: F.adaptive_avg_pool2d(x, 1),
        ),
        (
            "adaptive_avg_pool 6",
            lambda x: nn.adaptive_avg_pool(x, 6),
            lambda x: F.adaptive_avg_pool2d(x, 6),
        ),
        (
            "adaptive_max_pool 6",
            lambda x: nn.adaptive_max_pool(x, 6),
            lambda x: F.adaptive_max_pool2d(x, 6),
        ),
        ("group_norm", lambda x: nn.group_norm(x, 32), lambda x: F.group_norm(x, 32)),
        ("pad", lambda x: hw.pad(x, [(1, 1)] * 2), lambda x: F.pad(x, [1] * 4)),
        (
            "pad reflect",
            lambda x: hw.pad(x, [(1, 1)] * 2, mode="reflect"),
            lambda x: F.pad(x, [1] * 4, "reflect"),
        ),
    ]
    for name, own, peer in rows:
        yield Row(name, own, peer, [IMAGE])
    whole = partial(F.avg_pool2d, kernel_size=7)
    yield Row("avg_pool 7 of 7", lambda x: nn.avg_pool(x, 7), whole, [(16, 1024, 7, 7)])
    yield Row(
        "batch_norm",
        lambda x, w, b: nn.batch_norm(x, b, abs(w), w, b),
        lambda x, w, b: F.batch_norm(x, b, abs(w), w, b),
        [IMAGE, (64,), (64,)],
    )


def rearrangements() -> Iterator[Row]:
    """PyTorch would return a view, so both engines negate what they have only permuted."""
    ids = np.random.default_rng(0).integers(4096, size=MATRIX)
    own, peer = hw.asarray(ids, device="cpu"), torch.from_numpy(ids)
    rows: list[tuple[str, Function, Function]] = [
        ("roll", lambda x: hw.roll(x, 3, axis=1), lambda x: x.roll(3, 1)),
        ("flip", lambda x: hw.flip(x, axis=1), lambda x: x.flip(1)),
        ("tril", hw.tril, torch.tril),
        ("concat", lambda x: hw.concat([x, x], axis=1), lambda x: torch.cat([x, x], 1)),
        ("stack", lambda x: hw.stack([x, x], axis=2), lambda x: torch.stack([x, x], 2)),
        ("repeat", lambda x: hw.repeat(x, 2, axis=1), lambda x: x.repeat_interleave(2, 1)),
        ("every other", lambda x: -x[:, ::2], lambda x: -x[:, ::2]),
        ("take", lambda x: hw.take(x, own[0], axis=1), lambda x: x.index_select(1, peer[0])),
        ("take_along_axis", lambda x: hw.take_along_axis(x, own), lambda x: x.gather(1, peer)),
    ]
    for name, ours, theirs in rows:
        yield Row(name, ours, theirs, [MATRIX])
    for shape, axes in [
        ((2048, 1024), (1, 0)),
        ((4, 3, 256, 256), (0, 2, 3, 1)),
        ((4, 256, 256, 3), (0, 3, 1, 2)),
        ((8, 256, 12, 64), (0, 2, 1, 3)),
        ((32, 2, 2, 56, 56), (0, 3, 1, 4, 2)),
    ]:
        yield Row(
            f"permute {'x'.join(map(str, shape))}",
            lambda x, axes=axes: -hw.permute_dims(x, axes),
            lambda x, axes=axes: torch.neg(x.permute(axes), out=torch.empty(x.permute(axes).shape)),
            [shape],
        )


def functions() -> Iterator[Row]:
    for name in [
        "exp",
        "expm1",
        "tanh",
        "erf",
        "sin",
        "atan",
        "sinh",
        "asinh",
        "abs",
        "floor",
        "ceil",
        "round",
        "trunc",
        "sign",
        "square",
    ]:
        yield Row(name, getattr(hw, name), getattr(torch, name), [MATRIX])
    for name in ["log", "log1p", "sqrt", "rsqrt"]:
        ours, theirs = getattr(hw, name), getattr(torch, name)
        yield Row(name, lambda x, f=ours: f(abs(x)), lambda x, f=theirs: f(abs(x)), [MATRIX])
    for name in ["relu", "gelu", "silu", "sigmoid", "softplus", "elu", "leaky_relu"]:
        yield Row(name, getattr(nn, name), getattr(F, name), [MATRIX])
    tanh = {"approximate": "tanh"}
    yield Row("gelu tanh", partial(nn.gelu, approximate=True), partial(F.gelu, **tanh), [MATRIX])
    formulas: dict[str, Function] = {
        "x ** 2": lambda x, y: x**2,
        "|x| ** 1.7": lambda x, y: abs(x) ** 1.7,
        "x ** 3": lambda x, y: x**3,
        "x + y": lambda x, y: x + y,
        "x / y": lambda x, y: x / y,
        "x % y": lambda x, y: x % y,
        "x < y": lambda x, y: x < y,
        "x + y[0]": lambda x, y: x + y[0],
        "x * y[:, :1]": lambda x, y: x * y[:, :1],
    }
    for name, formula in formulas.items():
        yield Row(name, formula, formula, [MATRIX] * 2)
    for name in ["x + y[0]", "x * y[:, :1]"]:
        yield Row(f"{name}, rows of 64", formulas[name], formulas[name], [(32768, 64)] * 2)
    for name in ["minimum", "atan2", "logaddexp"]:
        yield Row(name, getattr(hw, name), getattr(torch, name), [MATRIX] * 2)
    yield Row("clip", lambda x: hw.clip(x, -1, 1), lambda x: x.clip(-1, 1), [MATRIX])
    yield Row("x + y.T", lambda x, y: x + y.T, lambda x, y: x + y.T, [(2048, 1024), (1024, 2048)])


def lines() -> Iterator[Row]:
    for shape, axis in [(MATRIX, 1), (MATRIX, 0), ((32768, 64), 1)]:
        rows: list[tuple[str, Function, Function]] = [
            ("sum", hw.sum, torch.sum),
            ("max", hw.max, torch.amax),
            ("min", hw.min, torch.amin),
            ("vector_norm", hw.vector_norm, lambda x, axis: torch.linalg.vector_norm(x, dim=axis)),
            ("var", partial(hw.var, correction=1), torch.var),
            ("argmax", hw.argmax, torch.argmax),
            ("softmax", nn.softmax, torch.softmax),
            ("cumulative_sum", hw.cumulative_sum, torch.cumsum),
            ("sort", hw.sort, lambda x, axis: torch.sort(x, dim=axis, stable=True).values),
            (
                "top_k",
                lambda x, axis: hw.top_k(x, 8, axis=axis)[0],
                lambda x, axis: x.topk(8, axis)[0],
            ),
        ]
        for name, ours, theirs in rows:
            along = [partial(function, axis=axis) for function in (ours, theirs)]
            yield Row(f"{name} of {shape[axis]} along {axis}", along[0], along[1], [shape])
    for width in [64, 768]:
        yield Row(
            f"layer_norm {width}",
            nn.layer_norm,
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            [(2**21 // width, width), (width,), (width,)],
        )


def products() -> Iterator[Row]:
    for dtype in ["float32", "bfloat16"]:
        for m, n, k in [(16, 4096, 1024), (128, 3072, 768), (512, 3072, 1024), (2048, 2048, 2048)]:
            yield Row(f"linear {m}x{n}x{k} {dtype}", nn.linear, F.linear, [(m, k), (n, k)], dtype)
        yield Row(
            f"matmul 256x64x64x64 {dtype}", hw.matmul, torch.matmul, [(256, 64, 64)] * 2, dtype
        )
        yield Row(
            f"matmul 1024x1024x1024 {dtype}", hw.matmul, torch.matmul, [(1024, 1024)] * 2, dtype
        )
    for shape in [(4096, 16, 16), (65536, 3, 3)]:
        yield Row(f"matmul {'x'.join(map(str, shape))}", hw.matmul, torch.matmul, [shape] * 2)


def attention() -> Iterator[Row]:
    """PyTorch takes the same keys as a mask tensor."""

    def masked(mask: torch.Tensor, *operands: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in operands)
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)

    behind = torch.arange(2048)[:, None] - torch.arange(2048)
    lengths = np.array([512, 100, 300, 450], np.int32)
    padding = torch.arange(512) < torch.from_numpy(lengths).view(4, 1, 1, 1)
    long, batch = (1, 2048, 8, 64), (4, 512, 8, 64)
    rows: list[tuple[str, dict[str, Any], torch.Tensor, Shape]] = [
        (
            "causal window of 256",
            {"causal": True, "window": 256},
            (behind >= 0) & (behind < 256),
            long,
        ),
        ("window of 65 both ways", {"window": 65}, behind.abs() < 65, long),
        ("key lengths", {"key_lengths": hw.asarray(lengths, device="cpu")}, padding, batch),
    ]
    for name, settings, mask, shape in rows:
        ours = partial(nn.attention, **settings)
        yield Row(f"attention with {name}", ours, partial(masked, mask), [shape] * 3)


def differentiated(row: Row) -> Row:
    """The result and each operand's gradient. The cotangent is one more operand."""

    def ours(*operands: hw.Tensor) -> Any:
        result, pullback = hw.vjp(row.ours, *operands[:-1])
        return (result, *pullback(operands[-1]))

    def theirs(*operands: torch.Tensor) -> Any:
        leaves = [x.detach().requires_grad_() for x in operands[:-1]]
        result = row.theirs(*leaves)
        return (result.detach(), *torch.autograd.grad(result, leaves, operands[-1]))

    shape = row.theirs(*(torch.empty(own, device="meta") for own in row.shapes)).shape
    return Row(f"{row.name}, and back", ours, theirs, [*row.shapes, tuple(shape)], row.dtype)


def gradients() -> Iterator[Row]:
    def causal(*operands: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in operands)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    of_images = ("resize bilinear 56", "resize nearest 56", "grid_sample of 64", "pad")
    of_layers = ("layer_norm", "group_norm", "softmax", "gelu", "silu", "linear 512")
    starts = (*of_images, *of_layers, "max_pool", "avg_pool 2")
    rows = [row for kind in (images, functions, lines, products) for row in kind()]
    yield from map(differentiated, convolutions())
    yield from (differentiated(row) for row in rows if row.name.startswith(starts))
    for shape in [(1, 1024, 8, 64), (16, 64, 8, 64)]:
        name = f"causal attention of {shape[1]}"
        yield differentiated(Row(name, partial(nn.attention, causal=True), causal, [shape] * 3))


KINDS = [convolutions, images, rearrangements, functions, lines, products, attention, gradients]
