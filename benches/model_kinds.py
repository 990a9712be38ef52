#!/usr/bin/env python3
"""Times encoders, image models and large ops on a GPU, in heapwise and in PyTorch, and prints the ratios.

Each result is compared with PyTorch's first. heapwise runs compiled. PyTorch replays a CUDA graph with
the channels last, without and with Inductor, and a ratio is over the faster of the two.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import heapwise as hw
import numpy as np
import torch
from model_rows import MODELS, OPS, OURS, THEIRS, Api, Function, Operands, Row, encoder
from numpy.typing import NDArray

Call = Callable[[], Any]
NEW_LENGTH = "An eager layer at a new length"


def to_torch(array: NDArray[Any]) -> torch.Tensor:
    tensor = torch.from_numpy(array).cuda()
    # Heads have four axes too, but are not square.
    is_image = array.ndim == 4 and array.shape[2] == array.shape[3]
    return tensor.contiguous(memory_format=torch.channels_last) if is_image else tensor


def replay(function: Function, inputs: list[Any]) -> Call:
    for _ in range(2):
        function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*inputs)

    def call() -> Any:
        graph.replay()
        return result

    # The graph reads their memory, and that of the weights.
    vars(call)["held"] = (function, inputs)
    return call


def prepare(name: str, row: Row, devices: list[str]) -> list[Call]:
    """PyTorch's two calls, and then one for each device."""
    function, inputs = row(THEIRS, Operands(to_torch))
    torch.compiler.reset()
    calls = [replay(own, inputs) for own in (function, torch.compile(function, dynamic=False))]
    expected = calls[0]().float().cpu().numpy()
    for device in devices:
        function, inputs = row(OURS, Operands(partial(hw.asarray, device=device)))
        calls.append(partial(hw.compile(function), *inputs))
        error = np.linalg.norm(np.asarray(calls[-1]()) - expected) / np.linalg.norm(expected)
        if not error < 1e-2:
            raise SystemExit(f"{name} on {device}: the results differ by {error:.1e} of their norm")
    return calls


def milliseconds(call: Call) -> float:
    def sample(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            result = call()
        float(result[(0,) * result.ndim])
        return 1e3 * (time.perf_counter() - start) / repeats

    sample(1)
    repeats = math.ceil(40 / sample(4))
    return statistics.median([sample(repeats) for _ in range(5)])


def new_length(api: Api, draw: Operands) -> float:
    """The mean milliseconds of ten lengths, after three others."""
    times = []
    for tokens in draw.random.permutation(np.arange(17, 300))[:13].tolist():
        function, inputs = encoder(api, draw, 1, tokens, is_padded=True, layers=1)
        start = time.perf_counter()
        float(function(*inputs)[0, 0, 0])
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.mean(times[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="parts of the names of rows")
    parser.add_argument("--device", default="cuda,vulkan,wgpu")
    arguments = parser.parse_args()
    devices = arguments.device.split(",")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    print(f"{'ms':32}", *(f"{engine:>9}" for engine in ["PyTorch", "Inductor", *devices]))
    for rows in (MODELS, OPS):
        ratios = []
        for name, row in rows.items():
            if any(text in name for text in arguments.only):
                times = [milliseconds(call) for call in prepare(name, row, devices)]
                ratios.append([own / min(times[:2]) for own in times[2:]])
                print(f"{name:32}", *(f"{own:9.3f}" for own in times), flush=True)
        if ratios:
            by_device = list(zip(*ratios, strict=True))
            means = map(statistics.geometric_mean, by_device)
            print(f"{'Ratio, geometric mean':52}", *(f"{own:9.2f}" for own in means))
            print(f"{'Ratio, worst':52}", *(f"{max(own):9.2f}" for own in by_device))
    if any(text in NEW_LENGTH for text in arguments.only):
        times = [new_length(OURS, Operands(partial(hw.asarray, device=own))) for own in devices]
        peer = new_length(THEIRS, Operands(to_torch))
        print(f"{NEW_LENGTH:32} {peer:9.3f} {'':9}", *(f"{own:9.3f}" for own in times))


if __name__ == "__main__":
    main()
