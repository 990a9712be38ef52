"""Times a Llama decoder that is written in Python on the public API against the built-in one.

    python benches/python_decoder.py FOLDER --device cuda --dtype bfloat16

FOLDER is a model as transformers saves it, such as SmolLM2-135M-Instruct. Both decode greedily with
a KV cache of 4,096 slots, and must agree on their tokens before either is timed.
"""

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import heapwise as hw
from heapwise import nn

SLOTS, STEPS, ROUNDS = 4096, 128, 9
PROMPT = [1, 4093, 198, 1780, 314, 260]


class Decoder:
    def __init__(self, folder: Path, device: hw.Device, dtype: hw.DType) -> None:
        config = json.loads((folder / "config.json").read_text())
        self.eps, self.dtype = config["rms_norm_eps"], dtype
        self.width = config["hidden_size"] // config["num_attention_heads"]
        weights = hw.load(folder, device=device)
        self.embedding, self.norm = (
            weights["model.embed_tokens.weight"],
            weights["model.norm.weight"],
        )
        self.head = weights.get("lm_head.weight", self.embedding)
        self.layers = [
            {key.split(".")[-2]: own for key, own in weights.items() if f".layers.{at}." in key}
            for at in range(config["num_hidden_layers"])
        ]
        shape = (1, SLOTS, config["num_key_value_heads"], self.width)
        self.caches = [
            [hw.zeros(shape, dtype=dtype, device=device) for _ in "kv"] for _ in self.layers
        ]
        self.past = hw.zeros(1, dtype=hw.int32, device=device)
        theta = config.get("rope_parameters", config)["rope_theta"]
        powers = [theta ** (-pair / self.width) for pair in range(0, self.width, 2)]
        self.frequencies = hw.asarray(powers, device=device)

    @hw.compile
    def step(self, token: hw.Tensor) -> hw.Tensor:
        # A sampled token is always in the vocabulary.
        x = hw.ignoring_bad_indices(nn.embedding(self.embedding, token[None]))
        x = hw.astype(x, self.dtype, copy=False)
        for layer, (keys, values) in zip(self.layers, self.caches, strict=True):
            normed = nn.rms_norm(x, layer["input_layernorm"], eps=self.eps)
            q, k, v = (
                hw.reshape(nn.linear(normed, layer[f"{name}_proj"]), (1, 1, -1, self.width))
                for name in "qkv"
            )
            q, k = nn.rope(q, k, self.frequencies, self.past)
            nn.write_cache(keys, k, self.past)
            nn.write_cache(values, v, self.past)
            attended = nn.attention(q, keys, values, past=self.past)
            x = nn.linear(hw.reshape(attended, (1, 1, -1)), layer["o_proj"]) + x
            normed = nn.rms_norm(x, layer["post_attention_layernorm"], eps=self.eps)
            gate, up = nn.linear(normed, layer["gate_proj"]), nn.linear(normed, layer["up_proj"])
            x = nn.linear(nn.gated(gate, up), layer["down_proj"]) + x
        self.past += 1
        normed = nn.rms_norm(x[0], self.norm, eps=self.eps)
        return nn.sample(nn.linear(normed, self.head, dtype=hw.float32), self.past)[0]

    def decode(self, ahead: int) -> tuple[list[int], float]:
        """The tokens and the seconds of a step, with `ahead` steps queued behind the one read."""
        copies = [hw.Readback(self.past.device) for _ in range(ahead + 1)]
        self.past[0] = 0
        for known in PROMPT:
            token = self.step(hw.asarray([known], dtype=hw.int32, device=self.past.device))
        tokens, start = [int(token)], time.perf_counter()
        for at in range(STEPS + ahead):
            if at < STEPS:
                token = self.step(token)
                copies[at % len(copies)].start(token)
            if at >= ahead:
                tokens.append(copies[(at - ahead) % len(copies)].wait()[0].item())
        return tokens, (time.perf_counter() - start) / STEPS


def built_in(model: hw.Model) -> tuple[list[int], float]:
    tokens: list[int] = []
    times = []

    def take(token: int) -> None:
        tokens.append(token)
        times.append(time.perf_counter())
        if len(tokens) > STEPS:
            raise InterruptedError

    # The cache is as long as the request.
    with contextlib.suppress(InterruptedError):
        room = SLOTS - len(PROMPT)
        hw.generate(
            model, PROMPT, max_tokens=room, ignore_model_sampling=True, ignore_eos=True, stream=take
        )
    return tokens, (times[-1] - times[0]) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    arguments = parser.parse_args()
    device, dtype = hw.device(arguments.device), getattr(hw, arguments.dtype)
    model = hw.Model(arguments.folder, device=device, dtype=dtype)
    decoder = Decoder(arguments.folder, device, dtype)
    runs: dict[str, Callable[[], tuple[list[int], float]]] = {
        "built in": lambda: built_in(model),
        "Python, queued ahead as that is": lambda: decoder.decode(2),
        "Python, waiting for each token": lambda: decoder.decode(0),
    }
    # The prompts take different kernels, so in 16 bits a near tie may part the two later on.
    checked = STEPS if dtype is hw.float32 else 8
    answers = {tuple(run()[0][:checked]) for run in runs.values()}
    if len(answers) > 1:
        raise SystemExit(f"the tokens differ: {answers}")
    rounds = [[run()[1] * 1e3 for run in runs.values()] for _ in range(ROUNDS)]
    columns = list(zip(*rounds, strict=True))
    print(
        f"{device!r}, {dtype.name}: the median milliseconds of a step, their range, and the ratio"
    )
    for name, own in zip(runs, columns, strict=True):
        ratio = statistics.median(own) / statistics.median(columns[0])
        print(
            f"{name:38}{statistics.median(own):8.3f} {min(own):8.3f} to {max(own):.3f} {ratio:6.2f}"
        )


if __name__ == "__main__":
    main()
