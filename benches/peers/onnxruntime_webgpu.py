#!/usr/bin/env python3
"""onnxruntime-webgpu on the shapes of `heapwise bench ops`. Needs onnx too. Prints JSON.

Each graph repeats one op, and only a corner of each result crosses the link. An op's time is the
difference between a long graph and a short one, so that no fixed cost counts against the peer.

    onnxruntime_webgpu.py {f16,f32} HARDWARE
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from figures import SAMPLES, WARM_UP_SECONDS, Figures
from numpy.typing import NDArray
from onnx import helper, numpy_helper

SIDE, ROWS = 4096, 32768
SHORT, LONG = 2, 18
type Array = NDArray[Any]


def runner(op: str, x: Array, others: list[Array], repeats: int) -> Callable[[], Array]:
    """The first repeat's result, in its first row."""
    constants = {"x": x, "first": np.array(0)}
    constants |= {f"other{at}": other for at, other in enumerate(others)}
    names = [f"other{at}" for at in range(len(others))]
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    nodes, outputs = [], []
    for repeat in range(repeats):
        # One row is too short to feed the next repeat, so each has its own.
        if len(x) == 1:
            constants[f"x{repeat}"] = x
        source = f"x{repeat}" if len(x) == 1 else f"y{repeat - 1}" if repeat else "x"
        nodes.append(helper.make_node(op, [source, *names], [f"y{repeat}"]))
        if repeat in (0, repeats - 1) or len(x) == 1:
            row = helper.make_node("Gather", [f"y{repeat}", "first"], [f"row{repeat}"])
            nodes.append(row)
            outputs.append(helper.make_tensor_value_info(f"row{repeat}", kind, None))
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, op, [], outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    # Folding would compute the whole graph as it loads.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["WebGpuExecutionProvider"]
    )
    return lambda: np.asarray(session.run(None, {})[0])


def seconds(run: Callable[[], Array]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    name, hardware = sys.argv[1:]
    dtype = {"f16": np.float16, "f32": np.float32}[name]
    figures, random = Figures("onnxruntime", "wgpu", hardware), np.random.default_rng(1)

    def uniform(*shape: int, deviation: float = 1.0) -> Array:
        levels = ((np.arange(256) - 127.5) * deviation * 12**0.5 / 256).astype(dtype)
        return np.asarray(levels[random.integers(256, size=shape, dtype=np.uint8)])

    def row(work: str, op: str, x: Array, others: list[Array], expected: Array) -> None:
        short, long = (runner(op, x, others, repeats) for repeats in (SHORT, LONG))
        # It may sum in f16.
        np.testing.assert_allclose(long(), expected, atol=0.1 * np.abs(expected).max())
        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm:
            short(), long()
        each = [(seconds(long) - seconds(short)) / (LONG - SHORT) * 1e6 for _ in range(SAMPLES)]
        figures.add(f"{work} {name}", "microseconds", each)

    for work, m, n, k in [
        ("matmul 4096x4096x4096", SIDE, SIDE, SIDE),
        ("matvec 151936x1024", 1, 151936, 1024),
    ]:
        x, weight = uniform(m, k), uniform(k, n, deviation=k**-0.5)
        row(work, "MatMul", x, [weight], x[0].astype(np.float32) @ weight.astype(np.float32))
    x, gain = uniform(ROWS, SIDE), 1 + uniform(SIDE, deviation=0.2)
    first = x[0].astype(np.float32)
    row(f"softmax {ROWS}x{SIDE}", "Softmax", x, [], np.exp(first) / np.exp(first).sum())
    normed = first * gain / np.sqrt(np.mean(first**2))
    row(f"rms_norm {ROWS}x{SIDE}", "SimplifiedLayerNormalization", x, [gain], normed)
    figures.print()


if __name__ == "__main__":
    main()
