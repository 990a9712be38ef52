"""The time of each kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ._devices import DeviceLike
from ._devices import device as open_device


class KernelTime(NamedTuple):
    """One run of one kernel. Its times are in seconds, by the device's clock."""

    step: str
    inputs: str
    kernel: str
    start: float
    duration: float


@contextmanager
def profile(device: DeviceLike = None) -> Iterator[list[KernelTime]]:
    """Gives a list that holds the block's kernels when it ends. Meanwhile none of them overlap."""
    own, kernels = open_device(device), list[KernelTime]()
    own._start_profile()
    try:
        yield kernels
    finally:
        kernels += (KernelTime(*row) for row in own._finish_profile())
