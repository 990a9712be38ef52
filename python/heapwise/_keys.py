"""Reads what stands between square brackets, by NumPy's rules."""

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _dtypes
from ._tensor import Tensor, from_host

Cut: TypeAlias = int | tuple[int | None, int | None, int]
_Index: TypeAlias = Tensor | NDArray[Any]


class Pick(NamedTuple):
    """Integers that index an axis of the view, or a mask that indexes its axes from there on."""

    axis: int
    indices: Tensor

    @property
    def is_mask(self) -> bool:
        return self.indices.dtype is _dtypes.bool


class Key(NamedTuple):
    """The cuts and then the new axes make a view, and the picks choose among its elements."""

    cuts: list[Cut]
    new_axes: list[int]
    picks: list[Pick]
    #: Where the axes of the picks' indices go, among the other axes of the view.
    place: int


def _part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, Tensor):
        if _dtypes.isdtype(part.dtype, ("integral", "bool")):
            return part
    elif isinstance(part, (bool, np.bool_, np.ndarray, list, tuple, range)):
        array = np.asarray(part)
        array = array if array.size or isinstance(part, np.ndarray) else array.astype(np.int64)
        if array.dtype.kind in "biu":
            return array
    elif hasattr(part, "__index__"):
        return operator.index(part)
    raise IndexError(f"{part!r} is no integer, slice, None, ..., or array of integers or bools")


def _is_mask(part: object) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and part.dtype.name == "bool"


def _axes_taken(part: Any) -> int:
    return part.ndim if _is_mask(part) else 0 if part is None or part is ... else 1


def _require_inside(index: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexError(f"there is no index {index}: it is outside its axis, of length {length}")


def _cut(part: slice, length: int) -> Cut:
    kept = range(length)[part]
    step = kept.step if len(kept) > 1 else 1 if kept.step > 0 else -1
    return (kept[0], end if (end := kept[-1] + step) >= 0 else None, step) if kept else (0, 0, 1)


def _picks(x: Tensor, index: _Index, axis: int, lengths: tuple[int, ...]) -> list[Pick]:
    """What the host holds is checked at once, and its masks need no wait for the device."""
    if _is_mask(index) and index.shape != lengths:
        raise IndexError(f"a mask of shape {index.shape} does not fit the shape {x.shape}")
    if isinstance(index, Tensor):
        return [Pick(axis, index)]
    arrays = np.nonzero(index) if _is_mask(index) else [index]
    if not _is_mask(index) and index.size:
        _require_inside(int(index.min()), lengths[0])
        _require_inside(int(index.max()), lengths[0])
    uploaded = (from_host(array, _dtypes.int64, x.device) for array in arrays)
    return [Pick(*pair) for pair in enumerate(uploaded, axis)]


def parse(x: Tensor, key: Any) -> Key:
    parts = [_part(part) for part in (key if isinstance(key, tuple) else [key])]
    spare = x.ndim - sum(map(_axes_taken, parts))
    dots = sum(part is ... for part in parts)
    if spare < 0 or dots > 1:
        raise IndexError(f"there are too many indices for the shape {x.shape}")
    cuts: list[Cut] = []
    new_axes, picks, view_axes = [], [], 0
    # Each integer or array: its place in the key, and the view's axes before it.
    advanced = []
    for at, part in enumerate(parts if dots else [*parts, ...]):
        taken = spare if part is ... else _axes_taken(part)
        lengths = x.shape[len(cuts) : len(cuts) + taken]
        if isinstance(part, (int, Tensor, np.ndarray)):
            advanced.append((at, view_axes))
        if isinstance(part, int):
            _require_inside(part, lengths[0])
            cuts.append(part)
            continue
        cuts += [_cut(part, lengths[0])] if isinstance(part, slice) else [(None, None, 1)] * taken
        if part is None or (_is_mask(part) and taken == 0):
            # A lone bool is the mask of a new axis.
            new_axes.append(view_axes)
            part, lengths = None if part is None else part[None], (1,)
        if isinstance(part, (Tensor, np.ndarray)):
            picks += _picks(x, part, view_axes, lengths)
        view_axes += len(lengths)
    # Indices that stand together keep their place, and others go first.
    is_together = bool(advanced) and advanced[-1][0] - advanced[0][0] < len(advanced)
    return Key(cuts, new_axes, picks, advanced[0][1] if is_together else 0)
