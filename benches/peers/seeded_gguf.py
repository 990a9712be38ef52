#!/usr/bin/env python3
"""Writes a GGUF file of seeded weights in a published model's shapes, for any engine to be timed on.

Dense models are in f16, and mixtures of experts in Q4_K with their routers in f32.

    seeded_gguf.py qwen3.5-35b-a3b OUT.gguf
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

SPREAD = 0.02
# In a mixture, the embedding outweighs the layers. Otherwise f16 and f32 choose other experts so often
# that no check can compare them, and every token chooses the same few.
EMBEDDING_GAIN = 100
Q4_K = gguf.GGMLQuantizationType.Q4_K
BLOCK_WEIGHTS, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q4_K]
# Qwen3.5's Gated DeltaNet, which every layer is but each fourth.
KEY_HEADS, VALUE_HEADS, STATE_WIDTH, TAPS, INTERVAL = 16, 32, 128, 4, 4


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: int
    hidden: int
    units: int
    heads: int
    kv_heads: int = 8
    head_width: int = 128
    experts: int = 0
    vocabulary: int = 151936
    is_tied: bool = False

    @property
    def is_hybrid(self) -> bool:
        return self.architecture == "qwen35moe"


MODELS = {
    "qwen3-0.6b": Model("qwen3", 28, 1024, 3072, 16, is_tied=True),
    "qwen3-8b": Model("qwen3", 36, 4096, 12288, 32),
    "qwen3-30b-a3b": Model("qwen3moe", 48, 2048, 768, 32, 4, experts=128),
    "qwen3.5-35b-a3b": Model("qwen35moe", 40, 2048, 512, 16, 2, 256, 256, 248320),
}


class Weights:
    """Adds tensors that are windows on one pool of numbers, so that they take little memory."""

    def __init__(self, writer: gguf.GGUFWriter, is_packed: bool) -> None:
        self.writer, self.is_packed, self.random = writer, is_packed, np.random.default_rng(1)
        self.floats = SPREAD * self.random.standard_normal(1 << 22, np.float32)
        self.halves = self.floats.astype(np.float16)
        self.blocks = self.random.integers(256, size=(1 << 21, BLOCK_BYTES), dtype=np.uint8)
        # With every 6-bit factor at 63, a weight is `63 * step * (nibble - 7.5)`.
        step = SPREAD / 63 / np.arange(16).std()
        self.blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
        self.blocks[:, 4:16] = 255

    def window(self, pool: NDArray[np.generic], count: int) -> NDArray[np.generic]:
        if count >= len(pool):
            shifted = np.roll(pool, self.random.integers(len(pool)), 0)
            return np.resize(shifted, (count, *pool.shape[1:]))
        return pool[self.random.integers(len(pool) - count) :][:count]

    def matrix(self, name: str, *shape: int) -> None:
        if self.is_packed:
            rows = self.window(self.blocks, math.prod(shape) // BLOCK_WEIGHTS)
            if name == "token_embd":
                rows = rows.copy()
                rows[:, :4] = (rows[:, :4].view(np.float16) * EMBEDDING_GAIN).view(np.uint8)
            self.writer.add_tensor(f"{name}.weight", rows.reshape(*shape[:-1], -1), raw_dtype=Q4_K)
        else:
            values = self.window(self.halves, math.prod(shape))
            self.writer.add_tensor(f"{name}.weight", values.reshape(shape))

    def small(self, name: str, *shape: int) -> None:
        self.writer.add_tensor(name, self.window(self.floats, math.prod(shape)).reshape(shape))

    def norm(self, name: str, width: int) -> None:
        self.writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))


def add_settings(writer: gguf.GGUFWriter, model: Model) -> None:
    counts = {
        "vocab_size": model.vocabulary,
        "context_length": 40960,
        "block_count": model.layers,
        "embedding_length": model.hidden,
        "feed_forward_length": model.units,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head_width,
        "attention.value_length": model.head_width,
    }
    if model.experts:
        counts["expert_count"], counts["expert_used_count"] = model.experts, 8
        counts["expert_feed_forward_length"] = model.units
    if model.is_hybrid:
        counts |= {
            "expert_shared_feed_forward_length": model.units,
            "full_attention_interval": INTERVAL,
            "rope.dimension_count": model.head_width // 4,
            "ssm.conv_kernel": TAPS,
            "ssm.group_count": KEY_HEADS,
            "ssm.inner_size": VALUE_HEADS * STATE_WIDTH,
            "ssm.state_size": STATE_WIDTH,
            "ssm.time_step_rank": VALUE_HEADS,
        }
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    for key, count in counts.items():
        writer.add_uint32(f"{model.architecture}.{key}", count)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")


def add_attention(weights: Weights, model: Model, layer: str) -> None:
    queries, keys = model.heads * model.head_width, model.kv_heads * model.head_width
    # A hybrid's queries come with a gate.
    for name, rows in [("q", queries * (1 + model.is_hybrid)), ("k", keys), ("v", keys)]:
        weights.matrix(f"{layer}.attn_{name}", rows, model.hidden)
    weights.norm(f"{layer}.attn_q", model.head_width)
    weights.norm(f"{layer}.attn_k", model.head_width)
    weights.matrix(f"{layer}.attn_output", model.hidden, queries)


def add_delta_net(weights: Weights, model: Model, layer: str) -> None:
    values = VALUE_HEADS * STATE_WIDTH
    channels = 2 * KEY_HEADS * STATE_WIDTH + values
    weights.matrix(f"{layer}.attn_qkv", channels, model.hidden)
    weights.matrix(f"{layer}.attn_gate", values, model.hidden)
    weights.matrix(f"{layer}.ssm_alpha", VALUE_HEADS, model.hidden)
    weights.matrix(f"{layer}.ssm_beta", VALUE_HEADS, model.hidden)
    weights.matrix(f"{layer}.ssm_out", model.hidden, values)
    weights.small(f"{layer}.ssm_conv1d.weight", channels, TAPS)
    weights.small(f"{layer}.ssm_dt.bias", VALUE_HEADS)
    weights.norm(f"{layer}.ssm", STATE_WIDTH)
    rates = np.geomspace(0.01, 10, VALUE_HEADS, dtype=np.float32)
    weights.writer.add_tensor(f"{layer}.ssm_a", -rates)


def add_feed_forward(weights: Weights, model: Model, layer: str) -> None:
    networks: dict[str, list[int]] = {"_exps": [model.experts]} if model.experts else {"": []}
    if model.experts:
        weights.small(f"{layer}.ffn_gate_inp.weight", model.experts, model.hidden)
    if model.is_hybrid:
        networks["_shexp"] = []
        weights.small(f"{layer}.ffn_gate_inp_shexp.weight", model.hidden)
    for ending, count in networks.items():
        weights.matrix(f"{layer}.ffn_gate{ending}", *count, model.units, model.hidden)
        weights.matrix(f"{layer}.ffn_up{ending}", *count, model.units, model.hidden)
        weights.matrix(f"{layer}.ffn_down{ending}", *count, model.hidden, model.units)


def write(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    add_settings(writer, model)
    weights = Weights(writer, is_packed=model.experts > 0)
    for table in ["token_embd"] if model.is_tied else ["token_embd", "output"]:
        weights.matrix(table, model.vocabulary, model.hidden)
    weights.norm("output", model.hidden)
    for index in range(model.layers):
        layer, is_linear = f"blk.{index}", model.is_hybrid and (index + 1) % INTERVAL != 0
        weights.norm(f"{layer}.attn", model.hidden)
        (add_delta_net if is_linear else add_attention)(weights, model, layer)
        weights.norm(f"{layer}.{'post_attention' if model.is_hybrid else 'ffn'}", model.hidden)
        add_feed_forward(weights, model, layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    write(MODELS[arguments.model], arguments.path)


if __name__ == "__main__":
    main()
