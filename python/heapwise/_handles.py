"""What `Tensor`, and the modules behind its methods, do with the native module's tensors."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._devices import Device
from ._dtypes import DType
from ._lengths import shape_of

Handle: TypeAlias = _native.Tensor


def dtype_of(x: Handle) -> DType:
    return _dtypes.of_native(x.kind)


def converted(x: Handle, dtype: DType) -> Handle:
    return x if dtype is dtype_of(x) else x.astype(_dtypes.native(dtype))


def copied(x: Handle) -> Handle:
    """The same values in new memory, which no other library sees."""
    if dtype_of(x) not in _dtypes.ALL:
        # Quantised memory is never lent.
        return x.alias()
    return _native.join([x], 0, x.ndim == 0).reshape(shape_of(x))


def moved(x: Handle, sources: list[int], destinations: list[int]) -> Handle:
    """Moves some axes, and keeps the order of the others."""
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return x.permute_dims(order)


def upload(obj: Any, dtype: DType | None, device: Device) -> Handle:
    """Takes an array, or numbers in nested lists."""
    own = dtype or _dtypes.of_numpy(np.asarray(obj).dtype)
    carrier = _dtypes.float32 if _dtypes.native(own) == "bf16" else own
    with np.errstate(over="ignore"):
        array = np.asarray(obj, carrier.name)
    # NumPy takes any byte but 0 for true.
    array = array.view(np.uint8) != 0 if own is _dtypes.bool else array
    tensor = _native.Tensor.from_array(device, carrier._native, np.asarray(array, order="C"))
    return tensor.astype(own._native)


def download(x: Handle) -> NDArray[Any]:
    own = _dtypes.in_numpy(dtype_of(x))
    return np.frombuffer(converted(x, own).to_bytes(), own.name).reshape(x.shape)
