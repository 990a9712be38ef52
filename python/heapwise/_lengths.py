"""The lengths of dynamic axes while a function is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native

# The engine's lengths have 63 bits, so arithmetic on larger numbers is left to Python.
_LARGEST = 1 << 62


class _Difference(NamedTuple):
    """`plus - minus`, each a number or a placeholder, since the engine's lengths have no sign."""

    plus: int
    minus: int = 0

    def negated(self) -> _Difference:
        return _Difference(self.minus, self.plus)


def _sum(first: int, second: int) -> int:
    return _native.combine_lengths("add", first, second) if first and second else first or second


def _product(first: int, second: int) -> int:
    return _native.combine_lengths("multiply", first, second) if first and second else 0


def _add(a: _Difference, b: _Difference) -> _Difference:
    plus, minus = _sum(a.plus, b.plus), _sum(a.minus, b.minus)
    return _Difference(0) if plus == minus else _Difference(plus, minus)


def _multiply(a: _Difference, b: _Difference) -> _Difference:
    plus = _sum(_product(a.plus, b.plus), _product(a.minus, b.minus))
    return _Difference(plus, _sum(_product(a.plus, b.minus), _product(a.minus, b.plus)))


def _is_less(a: _Difference, b: _Difference) -> bool:
    left, right = _sum(a.plus, b.minus), _sum(b.plus, a.minus)
    return right not in (0, left) and _native.compare_lengths(left, right, True)


def _is_equal(a: _Difference, b: _Difference) -> bool:
    left, right = _sum(a.plus, b.minus), _sum(b.plus, a.minus)
    return left == right or _native.compare_lengths(left, right, False)


def _unsigned(a: _Difference) -> int | None:
    """One length of the engine's, under the guard that it is not negative."""
    if _is_less(a, _Difference(0)):
        return None
    return _native.combine_lengths("subtract", *a) if a.minus else a.plus


def _floor_divide(a: _Difference, b: _Difference) -> _Difference:
    if _is_less(b, _Difference(0)):
        a, b = a.negated(), b.negated()
    divisor = cast(int, _unsigned(b))
    if (dividend := _unsigned(a)) is not None:
        return _Difference(_native.combine_lengths("div_floor", dividend, divisor))
    # As in `-(-n // 8)`, which rounds up.
    return _floor_divide(_add(a.negated(), _add(b, _Difference(0, 1))), b).negated()


def _remainder(a: _Difference, b: _Difference) -> _Difference:
    return _add(a, _multiply(_floor_divide(a, b), b).negated())


def _difference(x: object) -> _Difference | None:
    """`None` for what is no integer that the engine can hold."""
    if isinstance(x, Length) and x._is_live():
        return x._terms
    if not isinstance(x, (int, np.integer, Length)) or abs(number := int(x)) >= _LARGEST:
        return None
    return _Difference(max(number, 0), max(-number, 0))


def _of_terms(terms: _Difference) -> int:
    is_symbolic = any(map(_native.is_placeholder, terms))
    return cast(int, Length(terms)) if is_symbolic else terms.plus - terms.minus


def _operator(
    plain: Callable[[Any, Any], Any],
    symbolic: Callable[[_Difference, _Difference], _Difference | bool] | None = None,
    reflected: bool = False,
) -> Callable[[Length, Any], Any]:
    def method(self: Length, other: Any) -> Any:
        if not isinstance(other, (int, float, complex, np.number, np.ndarray, Length)):
            return NotImplemented
        first, second = (other, self) if reflected else (self, other)
        a, b = _difference(first), _difference(second)
        # The examples also raise what Python would, as for a division by zero.
        if symbolic and a and b and abs(plain(example(first), example(second))) < _LARGEST:
            result = symbolic(a, b)
            return result if isinstance(result, bool) else _of_terms(result)
        return plain(*(int(x) if isinstance(x, Length) else x for x in (first, second)))

    return method


class Length:
    """The length of a dynamic axis, in the shapes that a compiled function sees while it is traced.

    `+`, `-`, `*`, `//` and `%` with integers give another, and shapes, slices and ops take it. A
    comparison, or any use as a plain number, is a guard: a call at which it would come out
    differently is traced again. After its trace, it acts as the length that was traced.
    """

    __slots__ = ("_example", "_terms", "_trace")
    # NumPy's integers then leave their operators to it, and add no guard.
    __array_priority__ = 1

    def __init__(self, terms: _Difference, /) -> None:
        self._terms, self._trace = terms, _native.Trace.current()
        plus, minus = (_native.length_example(term) for term in terms)
        self._example = plus - minus

    def _is_live(self) -> bool:
        return self._trace == _native.Trace.current()

    def _placeholder(self) -> int | None:
        """What the native module takes in its place, unless it is negative."""
        return _unsigned(self._terms) if self._is_live() else None

    def __index__(self) -> int:
        if self._is_live():
            _is_equal(self._terms, _Difference(max(self._example, 0), max(-self._example, 0)))
        return self._example

    __int__ = __trunc__ = __floor__ = __ceil__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __round__(self, digits: int | None = None) -> int:
        return round(int(self), digits)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(int(self), dtype)

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __str__(self) -> str:
        return str(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __repr__(self) -> str:
        return f"Length({self._example})"

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Length:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__ = __radd__ = _operator(operator.add, _add)
    __sub__ = _operator(operator.sub, lambda a, b: _add(a, b.negated()))
    __rsub__ = _operator(operator.sub, lambda a, b: _add(a, b.negated()), reflected=True)
    __mul__ = __rmul__ = _operator(operator.mul, _multiply)
    __floordiv__ = _operator(operator.floordiv, _floor_divide)
    __rfloordiv__ = _operator(operator.floordiv, _floor_divide, reflected=True)
    __mod__ = _operator(operator.mod, _remainder)
    __rmod__ = _operator(operator.mod, _remainder, reflected=True)
    __truediv__ = _operator(operator.truediv)
    __rtruediv__ = _operator(operator.truediv, reflected=True)
    __pow__ = _operator(operator.pow)
    __rpow__ = _operator(operator.pow, reflected=True)
    __lshift__ = _operator(operator.lshift)
    __rlshift__ = _operator(operator.lshift, reflected=True)
    __rshift__ = _operator(operator.rshift)
    __rrshift__ = _operator(operator.rshift, reflected=True)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __lt__ = _operator(operator.lt, _is_less)
    __le__ = _operator(operator.le, lambda a, b: not _is_less(b, a))
    __gt__ = _operator(operator.gt, lambda a, b: _is_less(b, a))
    __ge__ = _operator(operator.ge, lambda a, b: not _is_less(a, b))
    __eq__ = _operator(operator.eq, _is_equal)
    __ne__ = _operator(operator.ne, lambda a, b: not _is_equal(a, b))


def shape_of(x: _native.Tensor) -> tuple[int, ...]:
    """Its shape, in which a `Length` passes for an integer."""
    if _native.Trace.current() is None:
        return x.shape
    return tuple(_of_terms(_Difference(length)) for length in x.shape)


def example(length: Any) -> Any:
    """The number that is being traced, with no guard: for a check that the engine repeats."""
    return length._example if isinstance(length, Length) else length


def is_fixed_at(length: object, number: int) -> bool:
    """Whether a length is this number in every call. It is no guard."""
    return not isinstance(length, Length) and length == number


def combine(name: str, first: int, second: int) -> int:
    """The engine's function of two lengths that are not negative, such as "min", with no guard."""
    a, b = (cast(int, _unsigned(cast(_Difference, _difference(x)))) for x in (first, second))
    return _of_terms(_Difference(_native.combine_lengths(name, a, b)))


def completed(shape: Sequence[int], x: _native.Tensor) -> list[int]:
    """A new shape for a tensor, with what is left in place of a -1."""
    listed = list(shape)
    free = [axis for axis, length in enumerate(listed) if is_fixed_at(length, -1)]
    if len(free) == 1:
        size, known = math.prod(shape_of(x)), math.prod(listed[: free[0]] + listed[free[0] + 1 :])
        if example(known) > 0 and example(size) % example(known) == 0:
            is_symbolic = isinstance(size, Length) or isinstance(known, Length)
            listed[free[0]] = combine("div_exact", size, known) if is_symbolic else size // known
    if any(length < 0 for length in listed):
        raise ValueError(f"the shape {shape} has a negative length")
    return listed


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """As NumPy's, but lengths stay symbolic."""
    common = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        longest = 1
        for length in lengths:
            if is_fixed_at(longest, 1):
                longest = length
            elif not (is_fixed_at(length, 1) or length == longest or length == 1):
                if longest != 1:
                    raise ValueError(f"the shapes {shapes} do not broadcast")
                longest = length
        common.append(longest)
    return tuple(reversed(common))
