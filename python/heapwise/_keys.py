"""Reads what stands between square brackets, by NumPy's rules."""

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _dtypes
from ._handles import Handle, dtype_of, upload
from ._lengths import Length, combine, example, shape_of

#: An index, `(start, stop, step)`, or `(start, stop)` of lengths that may be symbolic.
Cut: TypeAlias = int | tuple[int | None, int | None, int] | tuple[int, int]
_Index: TypeAlias = Handle | NDArray[Any]

WHOLE: Cut = (None, None, 1)
# No axis is as long, and the engine's integers hold it.
_FARTHEST = 1 << 61


class Pick(NamedTuple):
    """Integers that index an axis of the view, or a mask that indexes its axes from there on."""

    axis: int
    indices: Handle

    @property
    def is_mask(self) -> bool:
        return dtype_of(self.indices) is _dtypes.bool


class Key(NamedTuple):
    """The cuts and then the new axes make a view, and the picks choose among its elements."""

    cuts: list[Cut]
    new_axes: list[int]
    picks: list[Pick]
    #: Where the axes of the picks' indices go, among the other axes of the view.
    place: int


def _part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, (slice, Length)):
        return part
    if isinstance(part, Handle):
        if _dtypes.isdtype(dtype_of(part), ("integral", "bool")):
            return part
        raise IndexError(f"a tensor of {dtype_of(part)} is no index; use integers or bools")
    if isinstance(part, (bool, np.bool_, np.ndarray, list, tuple, range)):
        array = np.asarray(part)
        array = array if array.size or isinstance(part, np.ndarray) else array.astype(np.int64)
        if array.dtype.kind in "biu":
            return array
    elif hasattr(part, "__index__"):
        return operator.index(part)
    raise IndexError(f"{part!r} is no integer, slice, None, ..., or array of integers or bools")


def _is_mask(part: object) -> bool:
    if isinstance(part, Handle):
        return part.kind == "bool"
    return isinstance(part, np.ndarray) and part.dtype.kind == "b"


def _axes_taken(part: Any) -> int:
    return part.ndim if _is_mask(part) else 0 if part is None or part is ... else 1


def _require_inside(index: int, length: int) -> None:
    index, length = example(index), example(length)
    if not -length <= index < length:
        raise IndexError(f"there is no index {index}: it is outside its axis, of length {length}")


def _end(end: Any, length: int) -> int:
    """An end of a slice, counted from the start of its axis. Only its sign is guarded."""
    end = end if isinstance(end, Length) else _clamped(end)
    return length - combine("min", -end, length) if end < 0 else end


def _clamped(number: Any) -> int:
    return max(-_FARTHEST, min(operator.index(number), _FARTHEST))


def _symbolic_cut(part: slice, length: int) -> Cut:
    """Leaves it to the engine to stop at the ends of the axis, in each call."""
    ends = (part.start, part.stop)
    step = 1 if part.step is None else _clamped(part.step)
    if step == 1 and any(isinstance(end, Length) for end in ends):
        start = 0 if part.start is None else _end(part.start, length)
        return start, length if part.stop is None else _end(part.stop, length)
    first, last = (None if end is None else _clamped(end) for end in ends)
    return first, last, step


def _cut(part: slice, length: int) -> Cut:
    if part.start is part.stop is part.step is None:
        return WHOLE
    if any(isinstance(own, Length) for own in (part.start, part.stop, length)):
        return _symbolic_cut(part, length)
    kept = range(length)[part]
    if kept == range(length):
        return WHOLE
    step = kept.step if len(kept) > 1 else 1 if kept.step > 0 else -1
    return (kept[0], end if (end := kept[-1] + step) >= 0 else None, step) if kept else (0, 0, 1)


def _picks(x: Handle, index: _Index, axis: int, lengths: tuple[int, ...]) -> list[Pick]:
    """What the host holds is checked at once, and its masks need no wait for the device."""
    shape = shape_of(index) if isinstance(index, Handle) else index.shape
    if _is_mask(index) and shape != lengths:
        raise IndexError(f"a mask of shape {shape} does not fit the shape {shape_of(x)}")
    if isinstance(index, Handle):
        return [Pick(axis, index)]
    arrays = np.nonzero(index) if _is_mask(index) else [index]
    if not _is_mask(index) and index.size:
        _require_inside(int(index.min()), lengths[0])
        _require_inside(int(index.max()), lengths[0])
    uploaded = (upload(array, _dtypes.int64, x.device) for array in arrays)
    return [Pick(*pair) for pair in enumerate(uploaded, axis)]


def parse(x: Handle, given: list[Any]) -> Key:
    parts, shape = [_part(part) for part in given], shape_of(x)
    spare = len(shape) - sum(map(_axes_taken, parts))
    dots = sum(part is ... for part in parts)
    if spare < 0 or dots > 1:
        raise IndexError(f"there are too many indices for the shape {shape}")
    cuts: list[Cut] = []
    new_axes, picks, view_axes = [], [], 0
    # Each integer or array: its place in the key, and the view's axes before it.
    advanced = []
    for at, part in enumerate(parts if dots else [*parts, ...]):
        taken = spare if part is ... else _axes_taken(part)
        lengths = shape[len(cuts) : len(cuts) + taken]
        if isinstance(part, (int, Length, Handle, np.ndarray)):
            advanced.append((at, view_axes))
        if isinstance(part, (int, Length)):
            index: Any = part
            _require_inside(index, lengths[0])
            cuts.append(lengths[0] + index if isinstance(part, Length) and part < 0 else index)
            continue
        cuts += [_cut(part, lengths[0])] if isinstance(part, slice) else [WHOLE] * taken
        if part is None or (_is_mask(part) and taken == 0):
            # A lone bool is the mask of a new axis.
            new_axes.append(view_axes)
            lengths = (1,)
            if part is not None:
                part = part.expand_dims(0) if isinstance(part, Handle) else part[None]
        if isinstance(part, (Handle, np.ndarray)):
            picks += _picks(x, part, view_axes, lengths)
        view_axes += len(lengths)
    # Indices that stand together keep their place, and others go first.
    is_together = bool(advanced) and advanced[-1][0] - advanced[0][0] < len(advanced)
    return Key(cuts, new_axes, picks, advanced[0][1] if is_together else 0)
