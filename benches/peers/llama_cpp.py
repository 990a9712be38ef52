#!/usr/bin/env python3
"""llama.cpp on the shapes of `heapwise bench model load`, with seeded weights. Prints JSON.

Needs the gguf package, and llama-bench, llama-batched-bench and llama-quantize on the PATH. Later flags
go to the first two, such as `-ngl` or `-ncmoe` for a model that is partly on the CPU.

    llama_cpp.py qwen3-0.6b q8_0 --device cpu -t 2
"""

import argparse
import ctypes
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from figures import SAMPLES, Figures
from seeded_gguf import MODELS, write

STEPS, BATCH = 128, 16


def one_sequence(sizes: str, path: Path, flags: list[str], figures: Figures) -> list[float]:
    command = ["llama-bench", "-m", str(path), "-r", str(SAMPLES), "-o", "json", *sizes.split()]
    # Its first process can be far slower than a later one.
    runs = [json.loads(subprocess.check_output(command + flags))[0] for _ in range(2)]
    best = max(runs, key=lambda run: float(run["avg_ts"]))
    figures.hardware = best["gpu_info"] or best["cpu_info"]
    return list(best["samples_ts"])


def batch(path: Path, flags: list[str], _: Figures) -> list[float]:
    # One more run than is kept, to warm up.
    runs = ",".join([str(BATCH)] * (SAMPLES + 1))
    sizes = f"-c {2 * STEPS * BATCH} -npp 1 -ntg {STEPS} -npl {runs} --output-format jsonl"
    lines = subprocess.check_output(["llama-batched-bench", "-m", path, *sizes.split(), *flags])
    return [json.loads(line)["speed_tg"] for line in lines.splitlines() if line.strip()][1:]


def load_seconds(path: Path, library: Path) -> list[float]:
    """With its default settings, and from the page cache. No tool of llama.cpp reports it."""

    class Settings(ctypes.Structure):
        # Its fields change between releases, and are only passed back.
        _fields_ = [("opaque", ctypes.c_uint64 * 64)]

    llama = ctypes.CDLL(str(library))
    llama.llama_model_default_params.restype = Settings
    llama.llama_model_load_from_file.restype = ctypes.c_void_p
    llama.llama_backend_init()
    samples = []
    for _ in range(SAMPLES + 1):
        start = time.perf_counter()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        samples.append(time.perf_counter() - start)
        if model is None:
            raise SystemExit("llama.cpp could not load the model")
        llama.llama_model_free(ctypes.c_void_p(model))
    return samples[1:]


WORKS: dict[str, Callable[[Path, list[str], Figures], list[float]]] = {
    "prefill 512": partial(one_sequence, "-p 512 -n 0"),
    f"decode {STEPS} alone": partial(one_sequence, f"-p 0 -n {STEPS}"),
    f"decode {STEPS} at depth 4096": partial(one_sequence, f"-p 0 -n {STEPS} -d 4096"),
    f"decode {STEPS}, batch of {BATCH}": batch,
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("weights", choices=["f16", "q8_0", "q4_k_m", "q4_k"])
    parser.add_argument("--device", required=True, help="the API's name in the figures")
    parser.add_argument("--only", action="append", help="keep the rows that contain this")
    parser.add_argument("--libllama", type=Path, help="also time a load, by this shared library")
    arguments, flags = parser.parse_known_args()
    model, name = MODELS[arguments.model], f"{arguments.model}:{arguments.weights}"
    if (arguments.weights == "q4_k") != bool(model.experts):
        parser.error("q4_k is for the models with experts, and they have no other")
    figures = Figures("llama.cpp", arguments.device, "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seeded.gguf")
        write(model, path)
        if arguments.weights not in ("f16", "q4_k"):
            source, path = path, Path(folder, "packed.gguf")
            packing = ["llama-quantize", str(source), str(path), arguments.weights]
            subprocess.run(packing, check=True, capture_output=True)
        for work, measure in WORKS.items():
            if any(part in work for part in arguments.only or [""]):
                figures.add(work, "tokens_per_second", measure(path, flags, figures), model=name)
        if arguments.libllama:
            figures.add("load", "seconds", load_seconds(path, arguments.libllama), model=name)
    figures.print()


if __name__ == "__main__":
    main()
