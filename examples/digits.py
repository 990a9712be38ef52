#!/usr/bin/env python3
"""Trains a small CNN on scikit-learn's digits, with Adam, in one compiled step."""

import argparse
from typing import Any

import heapwise as hw
import numpy as np
from heapwise import nn
from sklearn.datasets import load_digits

BATCH, RATE, HELD_OUT = 50, 3e-3, 297
SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "output": (10, 32 * 4 * 4)}


def logits(parameters: dict[str, Any], images: hw.Tensor) -> hw.Tensor:
    x = nn.relu(nn.conv(images, *parameters["first"], padding=1))
    x = nn.max_pool(nn.relu(nn.conv(x, *parameters["second"], padding=1)), 2)
    return nn.linear(hw.reshape(x, (x.shape[0], -1)), *parameters["output"])


def loss(parameters: dict[str, Any], images: hw.Tensor, labels: hw.Tensor) -> hw.Tensor:
    return hw.mean(nn.cross_entropy(logits(parameters, images), labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, wgpu, vulkan or cuda")
    parser.add_argument("--epochs", type=int, default=10)
    given = parser.parse_args()
    device, digits, rng = hw.device(given.device), load_digits(), np.random.default_rng(0)
    images = hw.asarray(digits.images[:, None] / 16, device=device)
    labels = hw.asarray(digits.target, device=device)
    held_out, training = np.split(rng.permutation(len(digits.target)), [HELD_OUT])

    parameters = {
        name: [
            hw.random.normal(shape, seed=seed, device=device) * float(np.prod(shape[1:])) ** -0.5,
            hw.zeros(shape[0], device=device),
        ]
        for seed, (name, shape) in enumerate(SHAPES.items())
    }
    leaves = [leaf for layer in parameters.values() for leaf in layer]
    moments = [(hw.zeros_like(leaf), hw.zeros_like(leaf)) for leaf in leaves]
    count = hw.zeros((), device=device)

    @hw.compile
    def step(rows: hw.Tensor) -> Any:
        value, gradients = hw.value_and_grad(loss)(parameters, images[rows], labels[rows])
        count[...] = count + 1
        flat = (gradient for layer in gradients.values() for gradient in layer)
        for leaf, gradient, (mean, square) in zip(leaves, flat, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            leaf -= RATE * mean / (1 - 0.9**count) / (hw.sqrt(square / (1 - 0.999**count)) + 1e-8)
        return value

    tests = hw.asarray(held_out, device=device)
    for epoch in range(1, given.epochs + 1):
        batches = rng.permutation(training).reshape(-1, BATCH)
        losses = hw.stack([step(hw.asarray(rows, device=device)) for rows in batches])
        is_right = hw.argmax(logits(parameters, images[tests]), axis=1) == labels[tests]
        accuracy = float(hw.mean(hw.astype(is_right, hw.float32)))
        print(f"epoch {epoch}: loss {float(hw.mean(losses)):.3f}, held-out accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
