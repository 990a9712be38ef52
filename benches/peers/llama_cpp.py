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

from figures import SAMPLES, Figures
from seeded_gguf import MODELS, write

WORKS = {
    "prefill 512": ["-p", "512", "-n", "0"],
    "decode 128 alone": ["-p", "0", "-n", "128"],
    "decode 128 at depth 4096": ["-p", "0", "-n", "128", "-d", "4096"],
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("weights", choices=["f16", "q8_0", "q4_k_m", "q4_k"])
    parser.add_argument("--device", required=True, help="the API's name in the figures")
    parser.add_argument("--only", action="append", help="keep the rows that contain this")
    arguments, flags = parser.parse_known_args()
    model = MODELS[arguments.model]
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
                name = f"{arguments.model}:{arguments.weights}"
                figures.add(work, "tokens_per_second", best["samples_ts"], model=name)
    figures.print()


if __name__ == "__main__":
    main()
