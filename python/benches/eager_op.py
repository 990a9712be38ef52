"""Times one eager op on small tensors, with the drop of its result, by the caller's clock.

python python/benches/eager_op.py --device cpu [--pytorch]
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import heapwise as hw

OPS = ["x + y", "x * 2.0", "2.0 - x"]
CALLS, ROUNDS = 5000, 41


def report(library: str, x: Any, y: Any, wait: Callable[[], None]) -> None:
    def clock() -> float:
        wait()
        return time.perf_counter()

    for op in OPS:
        rounds = timeit.repeat(
            op, timer=clock, number=CALLS, repeat=ROUNDS, globals={"x": x, "y": y}
        )
        times = [seconds / CALLS * 1e6 for seconds in rounds]
        print(
            f"{library:9} {op:8} median {statistics.median(times):5.2f} µs, least {min(times):5.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--elements", type=int, default=16)
    parser.add_argument("--pytorch", action="store_true", help="time PyTorch too")
    options = parser.parse_args()
    device = hw.device(options.device)
    x, y = (hw.ones(options.elements, device=device) for _ in range(2))
    report("heapwise", x, y, device.wait)
    if options.pytorch:
        import torch

        a, b = (torch.ones(options.elements, device=options.device) for _ in range(2))
        report("pytorch", a, b, torch.cuda.synchronize if a.is_cuda else torch.cpu.synchronize)


if __name__ == "__main__":
    main()
