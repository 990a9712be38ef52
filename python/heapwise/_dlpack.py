"""The DLPack protocol."""

from typing import Any

from . import _native
from ._devices import Device, DeviceLike
from ._devices import device as open_device
from ._tensor import Tensor, copied

_CPU, _CUDA, _CUDA_HOST = 1, 2, 3
_WITHOUT_ADDRESSES = {"vulkan": 7, "wgpu": 15}
_LEGACY_DEFAULT_STREAM = 1


def place_of(device: Device) -> tuple[int, int]:
    backend, index = device.id.split(":")
    if backend in _WITHOUT_ADDRESSES:
        return _WITHOUT_ADDRESSES[backend], int(index)
    place = device._dlpack()[0]
    if place is None:
        device.wait()
        raise BufferError(f"{device.id} shares no memory")
    return place


def _device_at(place: tuple[int, int]) -> Device | None:
    names = {_CPU: "cpu", _CUDA_HOST: "cpu", _CUDA: f"cuda:{place[1]}"}
    return open_device(names[place[0]]) if place[0] in names else None


def export(
    x: Tensor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    if dl_device is not None and tuple(dl_device) != place_of(x.device):
        target = _device_at(dl_device)
        if target is None or copy is False:
            raise BufferError(
                f"{x.device.id} is not DLPack's device {dl_device}, and no copy can be made"
            )
        x, copy = x.to_device(target), True
    elif copy:
        x = copied(x)
    versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(x._handle, stream or _LEGACY_DEFAULT_STREAM, versioned, bool(copy))


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, on the CPU or CUDA.

    The producer's later writes show in it. heapwise never writes there.
    """
    if isinstance(x, Tensor):
        tensor = +x
    else:
        place = x.__dlpack_device__()
        given = None if device is None else open_device(device)
        home = (
            given if given is not None and given._dlpack()[0] == tuple(place) else _device_at(place)
        )
        if home is None:
            raise BufferError(f"heapwise shares no memory with DLPack's device {place}")
        stream = home._dlpack()[1]
        try:
            capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = x.__dlpack__(stream=stream)
        tensor = Tensor(_native.from_dlpack(home, capsule))
    if device is None or open_device(device) == tensor.device:
        return copied(tensor) if copy else tensor
    if copy is False:
        raise BufferError(f"it is on {tensor.device.id}, and another device needs a copy")
    return tensor.to_device(device)
