#!/usr/bin/env python3
"""Writes tests/data/blocks: what the `gguf` package makes of quantised blocks. Needs numpy too.

`TYPE.bin` holds 4,096 elements in random blocks, then the same as f32. `packed.bin` holds 1,024 f32,
then the same packed as q8_0, then as q4_0.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize

FOLDER = Path(__file__).parents[1] / "data" / "blocks"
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
    for offset in HALVES[name]:
        halves[:, offset // 2] = 1
    unit = 0.05 / dequantize(blocks, kind).std()
    for offset in HALVES[name]:
        signs = rng.choice([-1, 1], len(blocks))
        halves[:, offset // 2] = unit * signs * rng.uniform(0.2, 1.5, len(blocks))
    return bytes(blocks.tobytes() + dequantize(blocks, kind).tobytes())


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


if __name__ == "__main__":
    main()
