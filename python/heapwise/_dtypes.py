"""Dtypes, and the rules of promotion."""

from __future__ import annotations

import builtins
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, Protocol

import numpy as np

from ._lengths import Length

#: What takes the dtype of the tensor that it meets.
NUMBERS = (int, float, Length)

BOOL, SIGNED, UNSIGNED, FLOAT = "bool", "signed integer", "unsigned integer", "real floating"


@dataclass(frozen=True, repr=False)
class DType:
    """The type of a tensor's elements."""

    name: str
    _native: str = field(compare=False)
    _kind: str = field(compare=False)
    _bits: int = field(compare=False)

    def __repr__(self) -> str:
        return f"heapwise.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        # There is one object for each dtype, and a copy or a pickle gives that one.
        return of_native, (self._native,)


class Typed(Protocol):
    """A tensor."""

    @property
    def dtype(self) -> DType: ...


bool = DType("bool", "bool", BOOL, 8)
int8 = DType("int8", "i8", SIGNED, 8)
int16 = DType("int16", "i16", SIGNED, 16)
int32 = DType("int32", "i32", SIGNED, 32)
int64 = DType("int64", "i64", SIGNED, 64)
uint8 = DType("uint8", "u8", UNSIGNED, 8)
uint16 = DType("uint16", "u16", UNSIGNED, 16)
uint32 = DType("uint32", "u32", UNSIGNED, 32)
float16 = DType("float16", "f16", FLOAT, 16)
bfloat16 = DType("bfloat16", "bf16", FLOAT, 16)
float32 = DType("float32", "f32", FLOAT, 32)
ALL = (bool, int8, int16, int32, int64, uint8, uint16, uint32, float16, bfloat16, float32)

_GROUPS = {
    "integral": (SIGNED, UNSIGNED),
    "numeric": (SIGNED, UNSIGNED, FLOAT),
    "complex floating": (),
} | {kind: (kind,) for kind in (BOOL, SIGNED, UNSIGNED, FLOAT)}
_RANKS = {BOOL: 0, SIGNED: 1, UNSIGNED: 1, FLOAT: 2}


@cache
def of_native(name: str) -> DType:
    return next((own for own in ALL if own._native == name), DType(name, name, "quantised", 0))


#: The dtypes that `quantize` makes. A KV cache may have the first.
q8_0, q4_0 = of_native("q8_0"), of_native("q4_0")


def of_numpy(dtype: np.dtype[Any]) -> DType:
    """The dtype that an array of NumPy's gets. float64 gets float32."""
    name = "float32" if dtype.name == "float64" else dtype.name
    found = next((own for own in ALL if own.name == name), None)
    if found is None:
        raise TypeError(
            f"heapwise has no dtype for {dtype.name}; give `dtype`, or convert it first"
        )
    return found


def native(dtype: DType) -> str:
    if not isinstance(dtype, DType):
        raise TypeError(f"{dtype!r} is not a dtype of heapwise, such as heapwise.float32")
    return dtype._native


def of_scalar(value: float) -> DType:
    if isinstance(value, builtins.bool):
        return bool
    return int64 if isinstance(value, (int, Length)) else float32


def in_numpy(dtype: DType) -> DType:
    """The dtype itself, or float32 for one that NumPy lacks."""
    return float32 if dtype is bfloat16 or dtype not in ALL else dtype


def promote(first: DType, second: DType) -> DType:
    if first == second:
        return first
    ranks = _RANKS.get(first._kind), _RANKS.get(second._kind)
    if ranks[0] is None or ranks[1] is None:
        raise TypeError(f"{first} and {second} do not mix; convert with `astype`")
    if ranks[0] != ranks[1]:
        return first if ranks[0] > ranks[1] else second
    if first._kind == second._kind and first._bits != second._bits:
        return first if first._bits > second._bits else second
    if first._kind == FLOAT:
        return float32
    signed, unsigned = (first, second) if first._kind == SIGNED else (second, first)
    if signed._bits > unsigned._bits:
        return signed
    return int64 if unsigned is uint32 else int32


def with_scalar(dtype: DType, value: float) -> DType:
    """A Python number takes the tensor's dtype, unless it is of a higher kind."""
    own = of_scalar(value)
    return own if _RANKS[own._kind] > _RANKS.get(dtype._kind, 2) else dtype


def _of(x: DType | Typed) -> DType:
    return x if isinstance(x, DType) else x.dtype


def result_type(*arrays_and_dtypes: Typed | DType | float) -> DType:
    """The dtype that an op on all of these gives."""
    dtypes = [_of(x) for x in arrays_and_dtypes if not isinstance(x, NUMBERS)]
    if not dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    numbers = (x for x in arrays_and_dtypes if isinstance(x, NUMBERS))
    return reduce(with_scalar, numbers, reduce(promote, dtypes))


def can_cast(from_: DType | Typed, to: DType, /) -> builtins.bool:
    """Whether promotion within one kind of number leads from one dtype to the other."""
    source = _of(from_)
    return _RANKS.get(source._kind) == _RANKS.get(to._kind) and promote(source, to) == to


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    """Whether a dtype is another, or of a kind such as "integral"."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _GROUPS:
        raise ValueError(f"there is no kind {kind!r}; use one of {list(_GROUPS)}")
    return dtype._kind in _GROUPS[kind] if isinstance(kind, str) else dtype == kind


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: DType | Typed, /) -> FloatInfo:
    """The limits of a floating-point dtype."""
    dtype = _of(type)
    if dtype._kind != FLOAT:
        raise TypeError(f"{dtype} is not a floating-point dtype")
    fraction, exponent = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127)}[dtype]
    largest = (2 - 2.0**-fraction) * 2.0**exponent
    return FloatInfo(dtype._bits, 2.0**-fraction, largest, -largest, 2.0 ** (1 - exponent), dtype)


def iinfo(type: DType | Typed, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _of(type)
    if dtype._kind not in (SIGNED, UNSIGNED):
        raise TypeError(f"{dtype} is not an integer dtype")
    least = -(1 << (dtype._bits - 1)) if dtype._kind == SIGNED else 0
    return IntegerInfo(dtype._bits, least + (1 << dtype._bits) - 1, least, dtype)
