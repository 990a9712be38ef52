#!/usr/bin/env python3
"""PyTorch on CUDA, on the shapes of `heapwise bench ops --dtype f16`. Prints JSON."""

from collections.abc import Callable

import torch
from figures import Figures
from torch import Tensor
from torch.nn import functional as F

SIDE, ROWS, REPEATS = 4096, 32768, 32


def uniform(*shape: int, deviation: float = 1.0, dtype: torch.dtype = torch.float16) -> Tensor:
    """As ours are drawn, since the values decide the power that a product takes."""
    levels = torch.randint(256, shape, device="cuda", dtype=torch.uint8)
    return ((levels - 127.5) * (deviation * 12**0.5 / 256)).to(dtype)


def main() -> None:
    figures = Figures("PyTorch", "cuda", torch.cuda.get_device_name())

    def row(work: str, op: Callable[[], Tensor], flops: int = 0) -> None:
        op()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(REPEATS):
                op()

        def run() -> None:
            graph.replay()
            torch.cuda.synchronize()

        figures.time(work, REPEATS, run, flops)

    def product(name: str, m: int, n: int, k: int, dtype: torch.dtype) -> None:
        x, weight = uniform(m, k, dtype=dtype), uniform(n, k, deviation=k**-0.5, dtype=dtype)
        row(name, lambda: F.linear(x, weight), 2 * m * n * k)

    product("matmul 4096x4096x4096 f16", SIDE, SIDE, SIDE, torch.float16)
    product("matmul 4096x4096x4096 f32", SIDE, SIDE, SIDE, torch.float32)
    product("matvec 151936x1024 f16", 1, 151936, 1024, torch.float16)
    q, k, v = (uniform(1, 32, SIDE, 128) for _ in range(3))
    row(
        "causal attention 32x4096x128 f16",
        lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        2 * 32 * SIDE**2 * 128,
    )
    x, y, gain = uniform(ROWS, SIDE), uniform(ROWS, SIDE), uniform(SIDE)
    rowwise: dict[str, Callable[[], Tensor]] = {
        "softmax": lambda: x.softmax(-1),
        "rms_norm": lambda: F.rms_norm(x, (SIDE,), gain, 1e-6),
        "layer_norm": lambda: F.layer_norm(x, (SIDE,), gain, gain),
        "sum of rows": lambda: x.sum(1),
        "sum of columns": lambda: x.sum(0),
        "max of all": lambda: x.max(),
        "add": lambda: x + y,
        "silu": lambda: F.silu(x),
    }
    for name, op in rowwise.items():
        row(f"{name} {ROWS}x{SIDE} f16", op)
    figures.print()


if __name__ == "__main__":
    main()
