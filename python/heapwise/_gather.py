"""Gathers and scatters. An index in a tensor is checked when the result is read."""

import math

from . import _dtypes, _native
from ._indexing import true_places
from ._reductions import only_axis
from ._tensor import Tensor, checked, handle


def ignoring_bad_indices(x: Tensor, /) -> Tensor:
    """The same tensor, with no report of an index outside its axis, which read zeros or wrote nothing."""
    return Tensor(handle(x).ignoring_bad_indices())


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The parts of an axis that the indices name."""
    return Tensor(_native.gather(handle(x), handle(indices), only_axis(x, axis), False))


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each line along an axis, the elements that the same line of `indices` names."""
    return Tensor(_native.gather(handle(x), handle(indices), axis, True))


def _scatter(name: str, x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    return Tensor(
        _native.scatter(name, handle(x), handle(indices), checked(values)._as(x.dtype), axis)
    )


def scatter(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    """A copy with `values` where `take_along_axis` would read. Of several, the last wins."""
    return _scatter("scatter", x, indices, values, axis)


def scatter_add(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    """As `scatter`, but it adds all the values, in the same order on every run."""
    return _scatter("scatter_add", x, indices, values, axis)


def index_copy(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = 0) -> Tensor:
    """A copy with `values` where `take` would read. Of several, the last wins."""
    return _scatter("index_copy", x, indices, values, axis)


def index_add(x: Tensor, indices: Tensor, values: Tensor, /, *, axis: int = 0) -> Tensor:
    """As `index_copy`, but it adds all the values, in the same order on every run."""
    return _scatter("index_add", x, indices, values, axis)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The indices along each axis of the elements that are not zero. It waits for their count."""
    if checked(x).ndim == 0:
        raise ValueError("nonzero needs at least one axis")
    places = Tensor(true_places(x._as(_dtypes.bool)))
    return tuple(places // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.ndim))
