"""Reads tensors while the device goes on working."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import DeviceLike
from ._devices import device as open_device
from ._dtypes import in_numpy
from ._tensor import Tensor, checked


class Readback:
    """A reusable copy of some tensors to the host. Waiting for it does not wait for later work."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._copy = _native.Readback(open_device(device))
        self._forms: list[tuple[str, tuple[int, ...]]] = []

    def start(self, *tensors: Tensor) -> None:
        """Queues a copy of the values that these tensors have now, in place of any earlier copy."""
        dtypes = [in_numpy(checked(x).dtype) for x in tensors]
        self._copy.start([x._as(own) for x, own in zip(tensors, dtypes, strict=True)])
        self._forms = [(own.name, x.shape) for x, own in zip(tensors, dtypes, strict=True)]

    def wait(self) -> list[NDArray[Any]]:
        """The values as `np.asarray` would give them, once they have arrived."""
        arrived = zip(self._copy.wait(), self._forms, strict=True)
        return [np.frombuffer(own, dtype).reshape(shape) for own, (dtype, shape) in arrived]
