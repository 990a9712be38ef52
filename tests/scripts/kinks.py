#!/usr/bin/env python3
"""Makes data/kinks.txt: PyTorch's gradients where finite differences have none to give.

A line is a name, the inputs and then their gradients. The cotangent of a result counts 1 to 7, over
and over. `promises/kinks.rs` has the same formulas.
"""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

LINES = [f"# Made by scripts/kinks.py with PyTorch {torch.__version__}"]


def words(x: Tensor) -> str:
    numbers = (f"{number:.8g}" for number in x.flatten().tolist())
    return f"{' '.join(map(str, x.shape))}: {' '.join(numbers)}"


def add(name: str, formula: Callable[..., Tensor], *inputs: Tensor) -> None:
    leaves = [x.double().requires_grad_() for x in inputs]
    result = formula(*leaves)
    cotangent = (torch.arange(result.numel()) % 7 + 1).reshape(result.shape)
    gradients = torch.autograd.grad(result, leaves, cotangent.double())
    LINES.append(" | ".join([name, *map(words, [*inputs, *gradients])]))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, attn_mask=mask, scale=0.5).transpose(1, 2)


def rope(x: Tensor, frequencies: Tensor) -> Tensor:
    angles = (torch.arange(x.shape[1]) + 2)[:, None, None] * frequencies
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def main() -> None:
    torch.manual_seed(0)
    x = torch.tensor([0.0, -0.0, 1.0, -1.0, 2.0])
    for name in ["abs", "relu", "sign", "floor"]:
        add(name, getattr(torch, name), x)
    add("sqrt", torch.sqrt, x.abs())
    add("leaky_relu", lambda x: F.leaky_relu(x, 0.25), x)
    add("elu", lambda x: F.elu(x, 1.5), x)
    add("clip", torch.clamp, x, torch.tensor(-1.0), torch.tensor(1.0))
    for name in ["maximum", "minimum", "copysign", "atan2"]:
        add(name, getattr(torch, name), x[:, None], x)
    add("pow", torch.pow, torch.tensor([[0.0], [2.0]]), torch.tensor([0.0, 1.0, 2.0]))
    add("far_activations", lambda x: F.silu(x) + F.gelu(x) + F.softplus(x) + x.tanh(), x * 500)

    ties = torch.tensor([[1.0, 3, 3, -3], [0, 0, 0, 0], [2, 0, -1, 2], [0, 4, 0, 1]])
    add("max", lambda x: x.amax(1), ties)
    add("min", lambda x: x.amin(0), ties)
    add("prod", lambda x: x.prod(1), ties)
    add("cumulative_prod", lambda x: x.cumprod(1), ties)
    add("std", lambda x: x.std(1), ties)
    orders = [1, 2, 3, math.inf]
    add(
        "vector_norm",
        lambda x: torch.stack([torch.linalg.vector_norm(x, n, 1) for n in orders]),
        ties,
    )
    add("sort", lambda x: x.sort(dim=1, stable=True)[0], ties)
    add("layer_norm", lambda x: F.layer_norm(x, [4], eps=0.01), ties)
    image = torch.randint(3, (1, 1, 5, 6)).float()
    add("max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), image)
    add("adaptive_max_pool", lambda x: F.adaptive_max_pool2d(x, (3, 4)), image)
    on_pixels = torch.tensor([[[[-1.0, -1], [-1, 0], [-1, 0.5], [1, 1]]]])
    add("grid_sample", lambda x, grid: F.grid_sample(x, grid, align_corners=True), image, on_pixels)

    masked = torch.tensor([[0.5, -math.inf, 1], [-math.inf, -math.inf, -math.inf], [0, 0, -1]])
    add("softmax", lambda x: x.softmax(1), masked[::2])
    targets = torch.tensor([2, -100])
    add("cross_entropy", lambda x: F.cross_entropy(x, targets, reduction="none"), masked[::2])
    add("attention", attend, *torch.randn(3, 1, 3, 1, 2), masked)
    add("rope", rope, torch.randn(1, 3, 2, 4), torch.tensor([1.0, 0.125]))
    (Path(__file__).parents[1] / "data" / "kinks.txt").write_text("\n".join(LINES) + "\n")


if __name__ == "__main__":
    main()
