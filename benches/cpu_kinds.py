#!/usr/bin/env python3
"""Times many kinds of op on the CPU, in heapwise and in PyTorch by turns, and prints the ratios.

Both results are compared first. heapwise runs each op compiled. PyTorch runs it eagerly, with images
in whichever of its two layouts is faster.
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
from cpu_rows import KINDS, Row
from cpu_seeded_rows import seeded_kinds


def milliseconds(calls: list[Callable[[], Any]]) -> list[float]:
    def sample(call: Callable[[], Any], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return 1e3 * (time.perf_counter() - start) / repeats

    def median(call: Callable[[], Any]) -> float:
        # The other engine's threads spin for a while after its last call.
        time.sleep(0.25)
        repeats = math.ceil(20 / min(sample(call, 1), sample(call, 1)))
        return statistics.median(sample(call, repeats) for _ in range(5))

    return [median(call) for call in calls]


def channels_last(x: torch.Tensor) -> torch.Tensor:
    is_grid = x.shape[-1] == 2 < x.shape[-2]
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 and not is_grid else x


def each(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def measure(row: Row) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in row.shapes]
    dtype = getattr(hw, row.dtype)
    operands = [hw.astype(hw.asarray(array, device="cpu"), dtype) for array in arrays]
    layouts = [[torch.from_numpy(array).to(getattr(torch, row.dtype)) for array in arrays]]
    if arrays[0].ndim == 4:
        layouts.append([channels_last(x) for x in layouts[0]])
    ours = partial(hw.compile(row.ours), *operands)
    for result, reference in zip(each(ours()), each(row.theirs(*layouts[0])), strict=True):
        found, expected = np.asarray(hw.astype(result, hw.float32)), reference.float().numpy()
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error < (1e-4 if row.dtype == "float32" else 1e-2):
            raise SystemExit(f"{row.name}: the results differ by {error:.1e} of their norm")
    own, *peer = milliseconds([ours, *(partial(row.theirs, *layout) for layout in layouts)])
    return own, min(peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kinds, or parts of the names of rows")
    parser.add_argument("--seed", type=int, default=0, help="for the shapes of the seeded kinds")
    arguments = parser.parse_args()
    only, kinds = arguments.only, [(kind.__name__, kind()) for kind in KINDS]
    print(f"{'':80}{'ms':>9}{'PyTorch':>9}")
    for kind, rows in kinds + seeded_kinds(arguments.seed):
        ratios = []
        for row in rows:
            if not only or kind in only or any(text in row.name for text in only):
                ours, theirs = measure(row)
                ratios.append(ours / theirs)
                print(f"{row.name:80}{ours:9.3f}{theirs:9.3f}{ratios[-1]:7.2f}", flush=True)
        if ratios:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio > 2 for ratio in ratios)
            print(
                f"{kind}: geometric mean {mean:.2f}, worst {max(ratios):.2f}, {slow} of {len(ratios)} over 2\n"
            )


if __name__ == "__main__":
    main()
