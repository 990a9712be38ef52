#!/usr/bin/env python3
"""Makes data/tiny-bpe.gguf: a small quantised Llama with a byte-level tokenizer, and its outputs.

The file is laid out as llama.cpp's converter does it. The outputs are those of transformers, which
reads it with a decoder of its own. Needs torch, transformers, tokenizers, accelerate and gguf.
"""

import json
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from greedy import MADE_WITH, continue_greedily
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

PATH = Path(__file__).parents[1] / "data" / "tiny-bpe.gguf"
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT = "The cat's 12345 hats sat on the mat.\n\n  It's the user's cat,  and the assistant's 🦀!"
HIDDEN, INNER, HEADS, KV_HEADS, WIDTH, VOCABULARY = 64, 96, 4, 2, 16, 300


def train_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([TEXT, "a quick brown fox jumps over lazy dogs"], trainer)
    return tokenizer


def add_settings(writer: gguf.GGUFWriter, tokenizer: Tokenizer) -> None:
    writer.add_block_count(2)
    writer.add_context_length(256)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_rope_dimension_count(WIDTH)
    writer.add_rope_freq_base(500.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(index) for index in range(VOCABULARY)])
    writer.add_token_types([3 if index < len(SPECIAL) else 1 for index in range(VOCABULARY)])
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)


def add_weights(writer: gguf.GGUFWriter) -> None:
    random = np.random.default_rng(0)

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", random.normal(1, 0.2, HIDDEN).astype(np.float32))

    def matrix(name: str, rows: int, columns: int, kind: str) -> None:
        values = random.normal(0, 1.5 * columns**-0.5, (rows, columns)).astype(np.float32)
        dtype = gguf.GGMLQuantizationType[kind]
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, dtype), raw_dtype=dtype)

    matrix("token_embd", VOCABULARY, HIDDEN, "Q8_0")
    for layer in ["blk.0", "blk.1"]:
        norm(f"{layer}.attn_norm")
        matrix(f"{layer}.attn_q", HEADS * WIDTH, HIDDEN, "Q4_0")
        matrix(f"{layer}.attn_k", KV_HEADS * WIDTH, HIDDEN, "Q5_0")
        matrix(f"{layer}.attn_v", KV_HEADS * WIDTH, HIDDEN, "F16")
        matrix(f"{layer}.attn_output", HIDDEN, HEADS * WIDTH, "Q4_1")
        norm(f"{layer}.ffn_norm")
        matrix(f"{layer}.ffn_gate", INNER, HIDDEN, "Q5_1")
        matrix(f"{layer}.ffn_up", INNER, HIDDEN, "Q4_0")
        matrix(f"{layer}.ffn_down", HIDDEN, INNER, "Q8_0")
    norm("output_norm")


def main() -> None:
    tokenizer, writer = train_tokenizer(), gguf.GGUFWriter(PATH, "llama")
    add_settings(writer, tokenizer)
    add_weights(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    model = transformers.AutoModelForCausalLM.from_pretrained(
        PATH.parent, gguf_file=PATH.name, dtype=torch.float32
    )
    chat = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    cases = [
        {"prompt": prompt} | continue_greedily(model, tokenizer.encode(text).ids)
        for prompt, text in [("Hi", chat), (TEXT, TEXT)]
    ]
    expected = json.dumps({"made_with": MADE_WITH, "cases": cases}, ensure_ascii=False)
    PATH.with_suffix(".json").write_text(expected + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
