"""Times graphs with very many tensors. The time for each should not grow with their number.

python benches/python_scaling.py --device cpu
"""

import argparse
import time
from collections.abc import Callable

import heapwise as hw


def outputs(parts: list[hw.Tensor]) -> hw.Tensor:
    count = len(parts)
    results: list[hw.Tensor] = hw.compile(lambda x: [x + at for at in range(count)])(parts[0])
    return results[-1] - (count - 1)


def stacked(parts: list[hw.Tensor]) -> hw.Tensor:
    return hw.stack(parts)[-1]


def stacked_in_a_program(parts: list[hw.Tensor]) -> hw.Tensor:
    return hw.compile(lambda own: hw.stack([x * x for x in own]))(parts)[-1]


def states(parts: list[hw.Tensor]) -> hw.Tensor:
    def step(own: list[hw.Tensor]) -> None:
        for x in own:
            x += 1

    hw.compile(step)(parts)
    return parts[-1] - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = hw.device(parser.parse_args().device)
    works: list[Callable[[list[hw.Tensor]], hw.Tensor]] = [
        outputs,
        stacked,
        stacked_in_a_program,
        states,
    ]
    print(f"{device!r}: seconds for 5,000 and 50,000 tensors")
    for work in works:
        seconds = []
        for count in (5, 5000, 50_000):
            parts = [hw.ones(4, device=device) for _ in range(count)]
            start = time.perf_counter()
            if work(parts).tolist() != [1] * 4:
                raise SystemExit(f"{work.__name__} is wrong")
            seconds.append(time.perf_counter() - start)
        print(f"{work.__name__:22}{seconds[1]:8.3f}{seconds[2]:8.3f}")


if __name__ == "__main__":
    main()
