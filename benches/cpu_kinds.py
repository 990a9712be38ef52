#!/usr/bin/env python3
"""Times many kinds of op on the CPU, in heapwise and in PyTorch by turns, and prints the ratios.

Both results are compared first. heapwise runs each op compiled. PyTorch runs it eagerly, with images
in whichever of its two layouts is faster.
"""

import argparse
import math
import statistics
import time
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
    ]
    transposed: list[tuple[Shape, Shape, dict[str, int]]] = [
        ((1, 256, 400), (256, 128, 16), {"stride": 8, "padding": 4}),
        ((4, 128, 28, 28), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
        ((4, 128, 28, 28), (128, 64, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        (VOLUME, (32, 16, 2, 2, 2), {"stride": 2}),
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
        for x, size in [(IMAGE, (112, 112)), ((4, 3, 480, 640), (256, 256))]:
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
        "x + y": lambda x, y: x + y,
        "x / y": lambda x, y: x / y,
        "x % y": lambda x, y: x % y,
        "x < y": lambda x, y: x < y,
        "x + y[0]": lambda x, y: x + y[0],
        "x * y[:, :1]": lambda x, y: x * y[:, :1],
    }
    for name, formula in formulas.items():
        yield Row(name, formula, formula, [MATRIX] * 2)
    yield Row("x + y.T", lambda x, y: x + y.T, lambda x, y: x + y.T, [(2048, 1024), (1024, 2048)])


def lines() -> Iterator[Row]:
    for shape, axis in [(MATRIX, 1), (MATRIX, 0), ((32768, 64), 1)]:
        rows: list[tuple[str, Function, Function]] = [
            ("sum", hw.sum, torch.sum),
            ("max", hw.max, torch.amax),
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


def milliseconds(calls: list[Callable[[], Any]]) -> list[float]:
    def sample(call: Callable[[], Any], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return 1e3 * (time.perf_counter() - start) / repeats

    def median(call: Callable[[], Any]) -> float:
        # The other engine's threads spin for a while after its last call.
        time.sleep(0.25)
        repeats = math.ceil(20 / min(sample(call, 1), sample(call, 1)))
        return statistics.median(sample(call, repeats) for _ in range(5))

    return [median(call) for call in calls]


def measure(row: Row) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in row.shapes]
    dtype = getattr(hw, row.dtype)
    operands = [hw.astype(hw.asarray(array, device="cpu"), dtype) for array in arrays]
    layouts = [[torch.from_numpy(array).to(getattr(torch, row.dtype)) for array in arrays]]
    if arrays[0].ndim == 4:
        first, *rest = layouts[0]
        last = partial(torch.Tensor.contiguous, memory_format=torch.channels_last)
        layouts.append([last(first), *(map(last, rest) if row.name.startswith("conv") else rest)])
    ours = partial(hw.compile(row.ours), *operands)
    found, expected = (
        np.asarray(hw.astype(ours(), hw.float32)),
        row.theirs(*layouts[0]).float().numpy(),
    )
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error < (1e-4 if row.dtype == "float32" else 1e-2):
        raise SystemExit(f"{row.name}: the results differ by {error:.1e} of their norm")
    own, *peer = milliseconds([ours, *(partial(row.theirs, *each) for each in layouts)])
    return own, min(peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kinds, or parts of the names of rows")
    only = parser.parse_args().only
    print(f"{'':64}{'ms':>9}{'PyTorch':>9}")
    for kind in [convolutions, images, functions, lines, products, attention]:
        ratios = []
        for row in kind():
            if not only or kind.__name__ in only or any(text in row.name for text in only):
                ours, theirs = measure(row)
                ratios.append(ours / theirs)
                print(f"{row.name:64}{ours:9.3f}{theirs:9.3f}{ratios[-1]:7.2f}", flush=True)
        if ratios:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio > 2 for ratio in ratios)
            print(
                f"{kind.__name__}: geometric mean {mean:.2f}, worst {max(ratios):.2f}, {slow} of {len(ratios)} over 2\n"
            )


if __name__ == "__main__":
    main()
