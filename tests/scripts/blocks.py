#!/usr/bin/env python3
"""Writes tests/data/blocks: what the `gguf` package makes of quantised blocks, and PyTorch of FP8.

`TYPE.bin` holds 4,096 elements in random blocks, then the same as f32. `packed.bin` holds 1,024 f32,
then the same packed as q8_0, then as q4_0. It also writes the grids of the IQ2 and IQ3 types.
"""

from pathlib import Path

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize, quants

FOLDER = Path(__file__).parents[1] / "data" / "blocks"
GRIDS = Path(__file__).parents[2] / "backend" / "src" / "dtype" / "grids"
WITH_GRIDS = ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
# The offsets of each type's f16 fields, for which random bits would give infinities.
HALVES = {
    "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q8_0": [0], "Q2_K": [80, 82],
    "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0],
}  # fmt: skip


def sample(name: str, rng: np.random.Generator) -> bytes:
    """The elements are near 0.05, which makes the scales of the widest types subnormal."""
    kind = GGMLQuantizationType[name]
    length, size = GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (4096 // length, size), dtype=np.uint8)
    halves = blocks.view(np.float16)
    offsets = HALVES.get(name, [0])
    for offset in offsets:
        halves[:, offset // 2] = 1
    unit = 0.05 / dequantize(blocks, kind).std()
    for offset in offsets:
        signs = rng.choice([-1, 1], len(blocks))
        halves[:, offset // 2] = unit * signs * rng.uniform(0.2, 1.5, len(blocks))
    return bytes(blocks.tobytes() + dequantize(blocks, kind).tobytes())


def mxfp4(rng: np.random.Generator) -> bytes:
    blocks = rng.integers(0, 256, (128, 17), dtype=np.uint8)
    blocks[:, 0] = rng.integers(119, 123, len(blocks))
    return bytes(blocks.tobytes() + dequantize(blocks, GGMLQuantizationType.MXFP4).tobytes())


def fp8(rng: np.random.Generator) -> bytes:
    """Every code but the two NaNs."""
    codes = rng.permutation(np.resize(np.setdiff1d(np.arange(256), [127, 255]), 4096))
    codes = codes.astype(np.uint8).reshape(32, 128)
    scales = rng.uniform(1e-4, 7e-4, (32, 1)).astype(np.float32)
    floats = torch.from_numpy(codes).view(torch.float8_e4m3fn).float() * torch.from_numpy(scales)
    return bytes(np.hstack([scales.view(np.uint8), codes]).tobytes() + floats.numpy().tobytes())


def points(name: str) -> bytes:
    """A code is the rank of an element's size. Those of a point's second half lie above the first."""
    kind = getattr(quants, name)
    kind.init_grid()
    codes = np.searchsorted(kind.grid_map, kind.grid[0, 0]).astype(np.uint8)
    return bytes((codes[:, :4] | codes[:, 4:] << 4 if codes.shape[1] == 8 else codes).tobytes())


def packed(rng: np.random.Generator) -> bytes:
    floats = rng.normal(size=(32, 32)) * 10.0 ** rng.integers(-7, 4, (32, 1))
    floats[0] = 0
    # Codes that are ties, and extremes of both signs.
    floats[1] = [127, *np.arange(31) - 15.5]
    floats[2] = [-8, 8, *np.arange(30) / 2 - 7.5]
    floats[3] = -floats[2]
    narrow = floats.astype(np.float32)
    kinds = [GGMLQuantizationType.Q8_0, GGMLQuantizationType.Q4_0]
    return b"".join([narrow.tobytes(), *(quantize(narrow, kind).tobytes() for kind in kinds)])


def main() -> None:
    rng = np.random.default_rng(0)
    FOLDER.mkdir(exist_ok=True)
    for name in HALVES:
        (FOLDER / f"{name.lower()}.bin").write_bytes(sample(name, rng))
    (FOLDER / "packed.bin").write_bytes(packed(rng))
    (FOLDER / "mxfp4.bin").write_bytes(mxfp4(rng))
    (FOLDER / "fp8.bin").write_bytes(fp8(rng))
    for name in WITH_GRIDS:
        (FOLDER / f"{name.lower()}.bin").write_bytes(sample(name, rng))
        (GRIDS / f"{name.lower()}.bin").write_bytes(points(name))


if __name__ == "__main__":
    main()
