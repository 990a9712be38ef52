"""What the process has chosen: the device, and the seed."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .. import random
from .._devices import Device, DeviceLike
from .._devices import device as open_device
from .._tensor import Tensor

NAME = "heapwise"

chosen: Device | None = None


class _Tracing(threading.local):
    """The device and the random key of the graph that this thread traces."""

    device: Device | None = None
    key: Tensor | None = None


_tracing = _Tracing()


def choose(device: DeviceLike) -> None:
    global chosen
    chosen = open_device(device)


def is_open() -> bool:
    return chosen is not None


def device() -> Device:
    """Where new tensors go."""
    if chosen is None and _tracing.device is None:
        choose(None)
    return _tracing.device or chosen  # type: ignore[return-value]


@contextmanager
def tracing(device: Device, key: Tensor | None) -> Iterator[None]:
    _tracing.device, _tracing.key = device, key
    try:
        yield
    finally:
        _tracing.device = _tracing.key = None


class Seeds:
    """A seed for each draw, from the one that was set and a count."""

    def __init__(self, initial: int, drawn: int = 0) -> None:
        self.initial, self.drawn, self._counts = initial, drawn, itertools.count(drawn + 1)

    def next(self) -> int:
        self.drawn = count = next(self._counts)
        # The odd factor keeps the runs of neighbouring seeds far apart.
        return (self.initial * 0x9E3779B97F4A7C15 + count) % 2**64


seeds = Seeds(torch.initial_seed())


def randomness(generator: torch.Generator | None) -> dict[str, Any]:
    """The keywords of the next draw from `heapwise.random`."""
    if _tracing.key is not None:
        return {"key": random.next_key(_tracing.key)}
    if generator is None:
        return {"seed": seeds.next(), "device": device()}
    seed = torch.randint(2**63 - 1, (), generator=generator, device=generator.device)
    return {"seed": int(seed), "device": device()}
