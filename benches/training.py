#!/usr/bin/env python3
"""Trains seeded GPT-2 and ResNet-18 for ten AdamW steps in f32, beside PyTorch.

It fails if a loss differs from PyTorch's by over 1e-3, and prints the time of a step of each. Needs
torch and transformers.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import heapwise as hw
import torch
import transformers
from heapwise import nn

STEPS, RATE, TOLERANCE = 10, 1e-4, 1e-3
BETAS, EPS, DECAY = (0.9, 0.999), 1e-8, 0.01

Parameters = dict[str, hw.Tensor]


def gpt2(p: Parameters, ids: hw.Tensor) -> hw.Tensor:
    def dense(x: hw.Tensor, name: str) -> hw.Tensor:
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def norm(x: hw.Tensor, name: str) -> hw.Tensor:
        return nn.layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

    table, (batch, tokens) = p["transformer.wte.weight"], ids.shape
    x = nn.embedding(table, ids) + p["transformer.wpe.weight"][:tokens]
    for layer in (f"transformer.h.{index}" for index in range(12)):
        packed = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = hw.unstack(hw.reshape(packed, (batch, tokens, 3, 12, 64)), axis=2)
        attended = hw.reshape(nn.attention(q, k, v, causal=True), x.shape)
        x = x + dense(attended, f"{layer}.attn.c_proj")
        inner = nn.gelu(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate=True)
        x = x + dense(inner, f"{layer}.mlp.c_proj")
    return nn.linear(norm(x, "transformer.ln_f"), table)


def resnet18(p: Parameters, x: hw.Tensor) -> hw.Tensor:
    def unit(x: hw.Tensor, name: str, stride: int = 1) -> hw.Tensor:
        weight = p[f"{name}.convolution.weight"]
        x = nn.conv(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        affine = (p[f"{name}.normalization.{part}"] for part in ("weight", "bias"))
        return nn.batch_norm(x, hw.mean(x, axis=(0, 2, 3)), hw.var(x, axis=(0, 2, 3)), *affine)

    x = nn.max_pool(nn.relu(unit(x, "resnet.embedder.embedder", 2)), 3, stride=2, padding=1)
    for stage in range(4):
        for block in range(2):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            inner = unit(nn.relu(unit(x, f"{name}.layer.0", stride)), f"{name}.layer.1")
            x = nn.relu(inner + (unit(x, f"{name}.shortcut", 2) if stride == 2 else x))
    return nn.linear(hw.mean(x, axis=(2, 3)), p["classifier.1.weight"], p["classifier.1.bias"])


def problem(name: str) -> tuple[Any, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    if name == "gpt2":
        config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, use_cache=False)
        ids = torch.randint(config.vocab_size, (2, 65))
        return transformers.GPT2LMHeadModel(config), ids[:, :-1].clone(), ids[:, 1:].clone()
    shape = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000, **shape)
    )
    return model, torch.randn(8, 3, 64, 64), torch.randint(1000, (8,))


def their_step(model: Any, inputs: torch.Tensor, labels: torch.Tensor) -> Callable[[], float]:
    optimiser = torch.optim.AdamW(model.parameters(), RATE, BETAS, EPS, DECAY, fused=True)

    def step() -> float:
        optimiser.zero_grad()
        logits = model(inputs).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        loss.backward()
        optimiser.step()
        return float(loss.detach())

    return step


def our_step(name: str, device: hw.Device, shows_plan: bool) -> Callable[[], float]:
    model, *arrays = problem(name)
    inputs, labels = (hw.asarray(x.numpy(), device=device) for x in arrays)
    named = model.named_parameters()
    parameters = {key: hw.asarray(x.detach().numpy(), device=device, copy=True) for key, x in named}
    means, squares = ({key: hw.zeros_like(x) for key, x in parameters.items()} for _ in range(2))
    count, forward = hw.zeros((), device=device), gpt2 if name == "gpt2" else resnet18

    @hw.compile
    def step(inputs: hw.Tensor, labels: hw.Tensor) -> Any:
        loss, gradients = hw.value_and_grad(
            lambda own: hw.mean(nn.cross_entropy(forward(own, inputs), labels))
        )(parameters)
        count[...] = count + 1
        first, second = (1 - beta**count for beta in BETAS)
        for key, gradient in gradients.items():
            means[key][...] = BETAS[0] * means[key] + (1 - BETAS[0]) * gradient
            squares[key][...] = BETAS[1] * squares[key] + (1 - BETAS[1]) * gradient * gradient
            change = means[key] / first / (hw.sqrt(squares[key] / second) + EPS)
            parameters[key][...] = parameters[key] * (1 - RATE * DECAY) - RATE * change
        return loss

    if shows_plan:
        print(step.plan(inputs, labels))
    return lambda: float(step(inputs, labels))


def train(label: str, step: Callable[[], float]) -> list[float]:
    losses, times = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step())
        times.append(time.perf_counter() - start)
    timing = f"{1e3 * statistics.median(times[2:]):.0f} ms a step, {times[0]:.1f} s the first"
    print(f"{label}: {losses[0]:.4f} to {losses[-1]:.4f}, {timing}", flush=True)
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--only", choices=["gpt2", "resnet18"])
    parser.add_argument("--budget", type=int, help="the most MiB of device memory to hold")
    parser.add_argument("--plan", action="store_true", help="print the plan of the step")
    given = parser.parse_args()
    agree = True
    for name in [given.only] if given.only else ["gpt2", "resnet18"]:
        expected = train(f"{name}, PyTorch", their_step(*problem(name)))
        for backend in given.devices:
            device = hw.Device(backend, budget=given.budget and given.budget << 20)
            losses = train(f"{name}, {backend}", our_step(name, device, given.plan))
            errors = [abs(ours - theirs) for ours, theirs in zip(losses, expected, strict=True)]
            peak = device.memory()["device"]["peak"] >> 20
            print(f"    the largest difference is {max(errors):.1e}, and the peak {peak} MiB")
            agree &= all(error <= TOLERANCE for error in errors)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
