#!/usr/bin/env python3
"""PyTorch on the first two rows of `heapwise bench training`, with transformers' models. Prints JSON."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from figures import Figures
from torch import Tensor
from torch.nn import functional as F

RATE, MOMENTUM = 1e-3, 0.9
DTYPES = {"f16": torch.float16, "f32": torch.float32}

Problem = tuple[Any, Tensor, Tensor]


def gpt2(batch: int, tokens: int) -> Problem:
    config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, use_cache=False)
    ids, labels = torch.randint(config.vocab_size, (2, batch, tokens))
    return transformers.GPT2LMHeadModel(config), ids, labels


def resnet50(batch: int, side: int) -> Problem:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return model, torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))


def training_step(model: Any, inputs: Tensor, labels: Tensor, compiles: bool) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)

    @torch.compile(dynamic=False, disable=not compiles)  # type: ignore[untyped-decorator]
    def forward() -> Tensor:
        return F.cross_entropy(model(inputs).logits.flatten(0, -2).float(), labels.flatten())

    def step() -> None:
        optimiser.zero_grad()
        loss = forward()
        loss.backward()
        optimiser.step()
        if not math.isfinite(loss.item()):
            raise SystemExit("the loss is not finite")

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inductor", action="store_true")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--dtype", choices=DTYPES, default="f16")
    parser.add_argument("--shrink", type=int, default=1, help="divide batches and sizes by this")
    given = parser.parse_args()
    hardware = torch.cuda.get_device_name() if given.device == "cuda" else "CPU"
    figures = Figures("Inductor" if given.inductor else "PyTorch", given.device, hardware)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    for name, make, sizes in [("GPT-2", gpt2, (8, 1024)), ("ResNet-50", resnet50, (32, 224))]:
        batch, size = (own // given.shrink for own in sizes)
        model, inputs, labels = (own.to(given.device) for own in make(batch, size))
        dtype = DTYPES[given.dtype]
        inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
        step = training_step(model.to(dtype), inputs, labels, given.inductor)
        # Compiling would use up the time for warming up.
        step()
        figures.time(f"train {name} {batch}x{size} {given.dtype}", 1, step)
    figures.print()


if __name__ == "__main__":
    main()
