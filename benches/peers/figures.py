"""Figures in the form that `heapwise bench --from` reads."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

SAMPLES = 5
WARM_UP_SECONDS = 1.0


@dataclass
class Figures:
    engine: str
    device: str
    hardware: str
    rows: list[dict[str, object]] = field(default_factory=list)

    def add(self, work: str, unit: str, samples: Sequence[float], **more: object) -> None:
        median = statistics.median(samples)
        spread = (max(samples) - min(samples)) / 2 / median
        source = {"engine": self.engine, "device": self.device, "hardware": self.hardware}
        self.rows.append(
            {**source, "work": work, "unit": unit, "median": median, "spread": spread, **more}
        )

    def time(self, work: str, repeats: int, run: Callable[[], object], flops: int = 0) -> None:
        """`run` does the work `repeats` times, and waits for the device."""

        def microseconds() -> float:
            start = time.perf_counter()
            run()
            return (time.perf_counter() - start) / repeats * 1e6

        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm:
            run()
        samples = [microseconds() for _ in range(SAMPLES)]
        teraflops = flops / statistics.median(samples) / 1e6 if flops else None
        self.add(work, "microseconds", samples, teraflops=teraflops)

    def print(self) -> None:
        print(json.dumps(self.rows))
