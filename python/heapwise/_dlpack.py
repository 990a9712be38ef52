"""The DLPack protocol."""

from typing import Any

from . import _native
from ._devices import Device
from ._devices import device as open_device
from ._handles import Handle, copied

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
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
    kind, ordinal = place
    if kind in (_CPU, _CUDA_HOST):
        return open_device("cpu")
    index = _native.cuda_index(ordinal) if kind in (_CUDA, _CUDA_MANAGED) else None
    if index is None and kind == _CUDA_MANAGED:
        index = 0
    return None if index is None else open_device(f"cuda:{index}")


def _home_of(place: tuple[int, int], given: Device | None) -> Device | None:
    """The device that can read memory in this place, if there is one."""
    if given is None:
        return _device_at(place)
    own = given._dlpack()[0]
    if own == place or (own is not None and (own[0], place[0]) == (_CUDA, _CUDA_MANAGED)):
        return given
    try:
        return _device_at(place)
    except _native.DeviceUnavailableError:
        return None


def export(
    x: Handle,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    if dl_device is not None and tuple(dl_device) != place_of(x.device):
        target = None if dl_device[0] == _CUDA_MANAGED else _device_at(dl_device)
        if target is None or copy is False:
            raise BufferError(
                f"{x.device.id} is not DLPack's device {dl_device}, and no copy can be made"
            )
        x, copy = x.to_device(target), True
    elif copy:
        x = copied(x)
    versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(x, stream or _LEGACY_DEFAULT_STREAM, versioned, bool(copy))


def borrow(x: Any, given: Device | None, may_copy: bool) -> Handle:
    kind, ordinal = x.__dlpack_device__()
    place = int(kind), ordinal
    home = _home_of(place, given)
    if home is None:
        refusal = BufferError(f"heapwise shares no memory with DLPack's device {place}")
    else:
        stream = home._dlpack()[1]
        try:
            capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = x.__dlpack__(stream=stream)
        try:
            return _native.from_dlpack(home, capsule)
        except BufferError as error:
            refusal = error
    if not may_copy:
        raise refusal
    target = home or open_device("cpu")
    options: dict[str, object]
    options = {"stream": target._dlpack()[1]} if home else {"dl_device": (_CPU, 0)}
    try:
        capsule = x.__dlpack__(max_version=(1, 0), copy=True, **options)
    except TypeError:
        # A producer from before DLPack 1 makes no copies.
        raise refusal from None
    return _native.from_dlpack(target, capsule)
