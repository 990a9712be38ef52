"""Prints a tensor as NumPy would, and reads only the elements that are shown."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._handles import Handle, download, dtype_of, upload
from ._keys import WHOLE


def _corners(x: Handle, edge: int) -> NDArray[Any]:
    """Each long axis keeps both ends, and one index between them for NumPy to leave out."""
    for axis, length in enumerate(x.shape):
        if length > 2 * edge + 1:
            ends = ((0, edge + 1), (length - edge, length))
            parts = [_corners(x.slice([*[WHOLE] * axis, end]), edge) for end in ends]
            return np.concatenate(parts, axis)
    return download(x)


def _corner_rows(x: Handle, edge: int) -> Handle:
    """As `_corners`, along all axes but the last, since a quantised tensor has only whole rows."""
    *leading, width = x.shape
    kept = [np.r_[: edge + 1, n - edge : n] if n > 2 * edge + 1 else np.r_[:n] for n in leading]
    ids = np.ravel_multi_index(np.ix_(*kept), leading) if kept else 0
    table = x.reshape([math.prod(leading), width])
    return _native.embedding(table, upload(ids, _dtypes.int32, x.device))


def text_of(x: Handle, prefix: str) -> str:
    options = np.get_printoptions()
    if any(map(_native.is_placeholder, x.shape)):
        raise ValueError("a tensor with a symbolic length has no values")
    if math.prod(x.shape) <= options["threshold"]:
        return np.array2string(download(x), separator=", ", prefix=prefix)
    edge = options["edgeitems"]
    shown = _corners(x if dtype_of(x) in _dtypes.ALL else _corner_rows(x, edge), edge)
    return np.array2string(shown, separator=", ", prefix=prefix, threshold=0)
