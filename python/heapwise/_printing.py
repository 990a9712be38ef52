"""Prints a tensor as NumPy would, and reads only the elements that are shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._tensor import Tensor, from_host


def _corners(x: Tensor, edge: int) -> NDArray[Any]:
    """Each long axis keeps both ends, and one index between them for NumPy to leave out."""
    for axis, length in enumerate(x.shape):
        if length > 2 * edge + 1:
            before = (slice(None),) * axis
            ends = (slice(edge + 1), slice(length - edge, None))
            return np.concatenate([_corners(x[(*before, end)], edge) for end in ends], axis)
    return x.__array__()


def _corner_rows(x: Tensor, edge: int) -> Tensor:
    """As `_corners`, along all axes but the last, since a quantised tensor has only whole rows."""
    kept = [
        np.r_[: edge + 1, n - edge : n] if n > 2 * edge + 1 else np.r_[:n] for n in x.shape[:-1]
    ]
    ids = np.ravel_multi_index(np.ix_(*kept), x.shape[:-1]) if kept else 0
    table = x._handle.reshape([x.size // x.shape[-1], x.shape[-1]])
    return Tensor(_native.embedding(table, from_host(ids, _dtypes.int32, x.device)._handle))


def text_of(x: Tensor, prefix: str) -> str:
    options = np.get_printoptions()
    if x.size <= options["threshold"]:
        return np.array2string(x.__array__(), separator=", ", prefix=prefix)
    edge = options["edgeitems"]
    shown = _corners(x if x.dtype in _dtypes.ALL else _corner_rows(x, edge), edge)
    return np.array2string(shown, separator=", ", prefix=prefix, threshold=0)
