"""The distinct elements of a tensor, in order. Each NaN is one. Every call waits for their count."""

from typing import NamedTuple

from . import _native
from ._tensor import Tensor, handle


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct elements, where each first is, which of them each element is, and their counts."""
    return UniqueAll(*map(Tensor, _native.unique(handle(x))))


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements, and how often each comes."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and which of them each element is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements."""
    return unique_all(x).values
