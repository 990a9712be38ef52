"""Files of weights."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from ._devices import DeviceLike
from ._devices import device as open_device
from ._tensor import Tensor, handle

_Path: TypeAlias = str | PathLike[str]


def _weights(path: _Path) -> Path:
    """The file itself, or the one that holds or lists a folder's weights."""
    file = Path(path)
    if not file.is_dir():
        return file
    single, index = file / "model.safetensors", file / "model.safetensors.index.json"
    return index if index.exists() and not single.exists() else single


def load(path: _Path, /, *, device: DeviceLike = None) -> dict[str, Tensor]:
    """The tensors of a safetensors file, its index or its model's folder, or of a GGUF file."""
    named = _native.load(_weights(path), open_device(device))
    return {name: Tensor(tensor) for name, tensor in named}


def metadata(path: _Path, /) -> dict[str, Any]:
    """The metadata of whatever `load` takes: strings for safetensors, and typed values for GGUF."""
    found = _native.metadata(_weights(path))
    return json.loads(found) if isinstance(found, str) else found


def save(
    path: _Path, tensors: Mapping[str, Tensor], /, *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a safetensors file. One that is there is replaced atomically, and keeps its mode."""
    entries = list((metadata or {}).items())
    for key, value in entries:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"save: metadata holds only strings, not {key!r}: {value!r}")
    _native.save(path, [(name, handle(tensor)) for name, tensor in tensors.items()], entries)
