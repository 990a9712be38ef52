"""What the namespace says about itself."""

from . import _devices, _dtypes
from ._devices import Device, DeviceLike
from ._dtypes import DType


class Info:
    """The standard's inspection API. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": False, "max dimensions": 8}

    def default_device(self) -> Device:
        return _devices.device()

    def devices(self) -> list[Device]:
        return [_devices.device(info.id) for info in _devices.devices()]

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        return {
            _dtypes.FLOAT: _dtypes.float32,
            "integral": _dtypes.int64,
            "indexing": _dtypes.int64,
        }

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        standard = (own for own in _dtypes.ALL if "float16" not in own.name)
        return {own.name: own for own in standard if kind is None or _dtypes.isdtype(own, kind)}
