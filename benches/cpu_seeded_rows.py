"""Rows for `cpu_kinds.py` whose shapes and settings are drawn from a seed."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any

import heapwise as hw
import torch
from cpu_rows import Row, Shape
from heapwise import nn
from torch.nn import functional as F

MAX_MULTIPLY_ADDS = 2e9


def images(draw: Random) -> Shape:
    while True:
        side = draw.choice([7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 112, 128, 224])
        channels = draw.choice([3, 8, 16, 24, 32, 64, 96, 128, 256, 512])
        shape = (draw.choice([1, 1, 2, 4, 8, 32]), channels, side, side)
        if 1e5 < math.prod(shape) < 4e6:
            return shape


def convolution(draw: Random) -> Row | None:
    x, op = images(draw), draw.choice(["conv", "conv_transpose"])
    size = draw.choice([(1, 1), (2, 2), (3, 3), (3, 3), (4, 4), (5, 5), (7, 7), (1, 7), (7, 1)])
    inputs, groups = x[1], draw.choice([1, 1, 1, 4, 8, x[1]])
    outputs = inputs if groups == inputs else draw.choice([3, 16, 32, 64, inputs, 2 * inputs])
    stride, dilation = draw.choice([1, 1, 2]), draw.choice([1, 1, 1, 1, 2])
    work = math.prod([*x, *size, outputs]) / groups
    if inputs % groups or outputs % groups or work > MAX_MULTIPLY_ADDS:
        return None
    padding = tuple(own // 2 * dilation if own % 2 else 0 for own in size)
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    weight = (outputs, inputs // groups) if op == "conv" else (inputs, outputs // groups)
    ours, theirs = (partial(own, **settings) for own in (getattr(nn, op), getattr(F, f"{op}2d")))
    name = f"{op} {x} {(*weight, *size)} stride {stride} dilation {dilation}"
    return Row(name, ours, theirs, [x, (*weight, *size)])


def pool(draw: Random) -> Row:
    x, op = images(draw), draw.choice(["max_pool", "avg_pool"])
    windows = [
        (2, 2, 0),
        (3, 2, 1),
        (3, 1, 1),
        (3, 2, 0),
        (4, 4, 0),
        (5, 1, 2),
        (7, 7, 0),
        (9, 1, 4),
    ]
    size, stride, padding = draw.choice(windows)
    return Row(
        f"{op} {x} size {size} stride {stride} padding {padding}",
        lambda x: getattr(nn, op)(x, size, stride=stride, padding=padding),
        lambda x: getattr(F, f"{op}2d")(x, size, stride, padding),
        [x],
    )


def resize(draw: Random) -> Row:
    x = images(draw)
    mode: Any = draw.choice(["nearest", "bilinear"])
    side = draw.choice([x[2] // 2, x[2] - 3, x[2] * 3 // 2, x[2] * 2])
    return Row(
        f"resize {mode} {x} to {side}",
        lambda x: nn.resize(x, (side, side), mode=mode),
        lambda x: F.interpolate(x, (side, side), mode=mode),
        [x],
    )


def reduction(draw: Random) -> Row:
    x, op = images(draw), draw.choice(["sum", "mean", "max", "min"])
    axes = draw.choice([(0,), (1,), (2,), (3,), (2, 3), (0, 2, 3), (1, 2, 3)])
    theirs = getattr(torch, op if op in ("sum", "mean") else f"a{op}")
    return Row(
        f"{op} {x} over {axes}", partial(getattr(hw, op), axis=axes), partial(theirs, dim=axes), [x]
    )


def matmul(draw: Random) -> Row | None:
    batch, is_transposed = draw.choice([1, 1, 8, 96]), draw.choice([False, True])
    m, k, n = (draw.choice([1, 4, 10, 32, 49, 64, 77, 100, 128, 197, 384, 1000]) for _ in range(3))
    if not 3e5 < batch * m * k * n < MAX_MULTIPLY_ADDS:
        return None

    def product(a: Any, b: Any) -> Any:
        return a @ (b.mT if is_transposed else b)

    shapes: list[Shape] = [(batch, m, k), (batch, n, k) if is_transposed else (batch, k, n)]
    return Row(f"matmul {shapes[0]} {shapes[1]}", product, product, shapes)


def seeded_kinds(seed: int) -> list[tuple[str, Iterator[Row]]]:
    def rows(make: Callable[[Random], Row | None], count: int) -> Iterator[Row]:
        drawn = map(make, itertools.repeat(Random(seed)))
        return itertools.islice(filter(None, drawn), count)

    counts = {convolution: 80, pool: 30, resize: 30, reduction: 30, matmul: 30}
    return [(f"seeded_{make.__name__}s", rows(make, count)) for make, count in counts.items()]
