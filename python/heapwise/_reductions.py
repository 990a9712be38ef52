"""Reductions, running totals and sorts."""

from typing import Literal

from . import _dtypes, _native
from ._creation import full
from ._dtypes import DType
from ._shapes import Axes, axes_of, concat
from ._tensor import Tensor, checked, floating, handle


def _reduce(name: str, x: Tensor, axis: Axes | None, keepdims: bool, number: float = 0) -> Tensor:
    return Tensor(_native.reduce(name, handle(x), axes_of(x, axis), keepdims, number))


def _in(x: Tensor, dtype: DType | None) -> Tensor:
    return x if dtype is None else Tensor(checked(x)._as(dtype))


def _floats(x: Tensor) -> Tensor:
    return _in(x, floating(checked(x).dtype))


def sum(
    x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Floats are added in float32 and keep their dtype, and integers give int64."""
    return _in(_reduce("sum", _in(x, dtype), axis, keepdims), dtype)


def prod(
    x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product, in the dtype of `sum`."""
    return _in(_reduce("prod", _in(x, dtype), axis, keepdims), dtype)


def mean(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The mean."""
    return _reduce("mean", _floats(x), axis, keepdims)


def var(
    x: Tensor, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The sum of squared deviations, over their count less `correction`."""
    return _reduce("var", _floats(x), axis, keepdims, correction)


def std(
    x: Tensor, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _reduce("std", _floats(x), axis, keepdims, correction)


def vector_norm(
    x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x)**ord)**(1 / ord)`, for an `ord` above 0."""
    return _reduce("vector_norm", _floats(x), axis, keepdims, ord)


def max(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first greatest element."""
    return _reduce("argmax", x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first least element."""
    return _reduce("argmin", x, axis, keepdims)


def all(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _reduce("all", x, axis, keepdims)


def any(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    return _reduce("any", x, axis, keepdims)


def count_nonzero(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(_in(x, _dtypes.bool), axis=axis, keepdims=keepdims)


def only_axis(x: Tensor, axis: int | None) -> int:
    if axis is None and checked(x).ndim != 1:
        raise ValueError(f"a tensor of {x.ndim} axes needs `axis`")
    return axes_of(x, axis)[0]


def _running(
    is_sum: bool, x: Tensor, axis: int | None, dtype: DType | None, include_initial: bool
) -> Tensor:
    axis = only_axis(x, axis)
    totals = _in(Tensor(_in(x, dtype)._handle.cumulative(is_sum, axis)), dtype)
    if not include_initial:
        return totals
    shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    return concat(
        [full(shape, int(not is_sum), dtype=totals.dtype, device=x.device), totals], axis=axis
    )


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The sum of each element and those before it."""
    return _running(True, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The product of each element and those before it."""
    return _running(False, x, axis, dtype, include_initial)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over."""
    if n < 0:
        raise ValueError(f"`n` cannot be {n}")
    before = (slice(None),) * axes_of(x, axis)[0]
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(-1))]
    return x


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sorts along an axis, always stably. NaN is greater than any number."""
    return Tensor(handle(x).sort(False, axis, descending))


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The index that each element of `sort` comes from."""
    return Tensor(handle(x).sort(True, axis, descending))


def searchsorted(
    x1: Tensor,
    x2: Tensor,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each of `x2` would go in the last axis of `x1`, which is sorted, or is once `sorter` picks."""
    if side not in ("left", "right"):
        raise ValueError(f"`side` is 'left' or 'right', not {side!r}")
    dtype = _dtypes.result_type(checked(x1), checked(x2))
    lines = x1._as(dtype)
    lines = lines if sorter is None else _native.gather(lines, handle(sorter), -1, True)
    return Tensor(lines.searchsorted(x2._as(dtype), side == "right"))


def top_k(x: Tensor, k: int, /, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` greatest elements along an axis, the greatest first, and their indices."""
    values, indices = handle(x).top_k(k, axis)
    return Tensor(values), Tensor(indices)
