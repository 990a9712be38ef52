"""Devices by name."""

import os
import sys
import threading
from typing import NamedTuple, TypeAlias

from . import _native
from ._native import Device

__all__ = ["Device", "DeviceInfo", "DeviceLike", "device", "devices", "set_default_device"]

DeviceLike: TypeAlias = Device | str | None

_opened: dict[str, Device] = {}
_opening = threading.Lock()
_default: Device | None = None

_native.search_packages([folder for folder in sys.path if isinstance(folder, str)])


def _after_fork_in_child() -> None:
    global _opening
    _opening = threading.Lock()
    _native.after_fork(True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=_after_fork_in_child,
    )


class DeviceInfo(NamedTuple):
    """A device that can be opened."""

    id: str
    name: str
    kind: str
    bytes: int | None


def devices() -> list[DeviceInfo]:
    """Lists the devices of every backend, without opening them."""
    return [DeviceInfo(*row) for row in _native.devices()]


def set_default_device(name: DeviceLike) -> None:
    """Chooses where tensors go when no device is given. `None` is the best again."""
    global _default
    _default = None if name is None else device(name)


def device(name: DeviceLike = None) -> Device:
    """The device that a name such as "cuda" or "vulkan:1" stands for, which is opened only once.

    With none, it is the default: that of `set_default_device`, or the best GPU, or else the CPU.
    """
    name = _default if name is None else name
    if isinstance(name, Device):
        return name
    key = "auto" if name is None else name if name == "auto" or ":" in name else f"{name}:0"
    with _opening:
        if key not in _opened:
            opened = Device(name or key)
            _opened[key] = _opened.setdefault(opened.id, opened)
        return _opened[key]
