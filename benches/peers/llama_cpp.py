#!/usr/bin/env python3
"""llama.cpp on the shapes of `heapwise bench model`, with seeded weights. Prints JSON.

Needs the gguf package, and llama-bench and llama-quantize on the PATH. Later flags go to llama-bench.

    llama_cpp.py qwen3-0.6b q8_0 --device cpu -t 2
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
from figures import SAMPLES, Figures

VOCABULARY, HEAD, KV_HEADS = 151936, 128, 8
# The hidden width, the feed-forward width, the heads and the layers.
MODELS = {"qwen3-0.6b": (1024, 3072, 16, 28), "qwen3-8b": (4096, 12288, 32, 36)}
WORKS = {
    "prefill 512": ["-p", "512", "-n", "0"],
    "decode 128 alone": ["-p", "0", "-n", "128"],
    "decode 128 at depth 4096": ["-p", "0", "-n", "128", "-d", "4096"],
}


def write_model(name: str, path: Path) -> None:
    hidden, inner, heads, layers = MODELS[name]
    writer = gguf.GGUFWriter(path, "qwen3")
    counts = {
        "vocab_size": VOCABULARY,
        "context_length": 40960,
        "block_count": layers,
        "embedding_length": hidden,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
    }
    for key, count in counts.items():
        writer.add_uint32(f"qwen3.{key}", count)
    writer.add_float32("qwen3.attention.layer_norm_rms_epsilon", 1e-6)
    writer.add_string("tokenizer.ggml.model", "none")

    layer = {
        "attn_norm": [hidden],
        "attn_q": [heads * HEAD, hidden],
        "attn_k": [KV_HEADS * HEAD, hidden],
        "attn_v": [KV_HEADS * HEAD, hidden],
        "attn_q_norm": [HEAD],
        "attn_k_norm": [HEAD],
        "attn_output": [hidden, heads * HEAD],
        "ffn_norm": [hidden],
        "ffn_gate": [inner, hidden],
        "ffn_up": [inner, hidden],
        "ffn_down": [hidden, inner],
    }
    shapes = {"token_embd": [VOCABULARY, hidden], "output_norm": [hidden]}
    shapes |= {"output": [VOCABULARY, hidden]} if name == "qwen3-8b" else {}
    shapes |= {f"blk.{at}.{key}": shape for at in range(layers) for key, shape in layer.items()}
    random = np.random.default_rng(1)
    for key, shape in shapes.items():
        levels = (np.linspace(-2.6, 2.6, 256) * shape[-1] ** -0.5).astype(np.float16)
        drawn = levels[random.integers(256, size=shape, dtype=np.uint8)]
        writer.add_tensor(f"{key}.weight", drawn if len(shape) == 2 else np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("weights", choices=["f16", "q8_0", "q4_k_m"])
    parser.add_argument("--device", required=True, help="the API's name in the figures")
    parser.add_argument("--only", action="append", help="keep the rows that contain this")
    arguments, flags = parser.parse_known_args()
    figures = Figures("llama.cpp", arguments.device, "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "f16.gguf")
        write_model(arguments.model, path)
        if arguments.weights != "f16":
            source, path = path, Path(folder, "packed.gguf")
            packing = ["llama-quantize", str(source), str(path), arguments.weights]
            subprocess.run(packing, check=True, capture_output=True)
        for work, sizes in WORKS.items():
            if any(part in work for part in arguments.only or [""]):
                command = ["llama-bench", "-m", str(path), "-r", str(SAMPLES), "-o", "json"]
                # Its first process can be far slower than a later one.
                runs = [
                    json.loads(subprocess.check_output(command + sizes + flags))[0]
                    for _ in range(2)
                ]
                best = max(runs, key=lambda run: float(run["avg_ts"]))
                figures.hardware = best["gpu_info"] or best["cpu_info"]
                model = f"{arguments.model}:{arguments.weights}"
                figures.add(work, "tokens_per_second", best["samples_ts"], model=model)
    figures.print()


if __name__ == "__main__":
    main()
