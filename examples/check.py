#!/usr/bin/env python3
"""Compares both examples with transformers in f32. Needs torch, transformers and Pillow."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageOps

TOLERANCE = 1e-3
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun.",
    "Interest rates rose by half a point in Zürich, and the naïve investors were surprised.",
    "Hi",
]


def embeddings() -> torch.Tensor:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1))


def logits(picture: Path) -> torch.Tensor:
    name = "microsoft/resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pixels = processor(ImageOps.exif_transpose(Image.open(picture)), return_tensors="pt")
    return transformers.ResNetForImageClassification.from_pretrained(name)(**pixels).logits[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="a PNG, since JPEG decoders differ")
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--programs", type=Path, default=Path("target/release"))
    parser.add_argument("--budget", help="the most device memory to hold, such as 48MiB")
    arguments = parser.parse_args()
    flags = ["--json", *(["--budget", arguments.budget] if arguments.budget else [])]
    with torch.no_grad():
        examples = [
            ("embed", SENTENCES, embeddings()),
            ("classify", [str(arguments.picture)], logits(arguments.picture)),
        ]
    agree = True
    for program, inputs, expected in examples:
        for device in arguments.devices:
            command = [arguments.programs / program, "--device", device, *flags, *inputs]
            actual = torch.tensor(json.loads(subprocess.check_output(command)))
            error = float((actual - expected).abs().max())
            agree &= actual.shape == expected.shape and error <= TOLERANCE
            print(f"{program} on {device}: the largest difference is {error:.1e}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
