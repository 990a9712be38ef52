"""Functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from . import _dtypes, _native
from ._tensor import Operand, Tensor, binary, checked, handle, of_float, plain, side, unary

_Function = TypeVar("_Function", bound=Callable[..., Tensor])


def _named(function: _Function, name: str, doc: str) -> _Function:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _unary(name: str, doc: str) -> Callable[[Tensor], Tensor]:
    return _named(lambda x, /: unary(name, x), name, doc)


def float_function(name: str, doc: str) -> Callable[[Tensor], Tensor]:
    return _named(lambda x, /: of_float(name, x), name, doc)


def _binary(name: str, doc: str) -> Callable[[Operand, Operand], Tensor]:
    return _named(lambda x1, x2, /: binary(name, x1, x2), name, doc)


abs = _unary("abs", "The size of each element.")
bitwise_invert = _unary("bitwise_invert", "`~x`.")
ceil = _unary("ceil", "Rounds up.")
floor = _unary("floor", "Rounds down.")
isfinite = _unary("isfinite", "Whether each is neither NaN nor an infinity.")
isinf = _unary("isinf", "Whether each is an infinity.")
isnan = _unary("isnan", "Whether each is NaN.")
logical_not = _unary("logical_not", "Whether each is false.")
negative = _unary("negative", "`-x`.")
round = _unary("round", "Rounds to the nearest whole number, ties to even.")
sign = _unary("sign", "-1, 0 or 1, or NaN for NaN.")
square = _unary("square", "`x * x`.")
trunc = _unary("trunc", "Rounds towards zero.")

acos = float_function("acos", "The inverse cosine.")
acosh = float_function("acosh", "The inverse hyperbolic cosine.")
asin = float_function("asin", "The inverse sine.")
asinh = float_function("asinh", "The inverse hyperbolic sine.")
atan = float_function("atan", "The inverse tangent.")
atanh = float_function("atanh", "The inverse hyperbolic tangent.")
cos = float_function("cos", "The cosine.")
cosh = float_function("cosh", "The hyperbolic cosine.")
digamma = float_function("digamma", "The derivative of `lgamma`.")
erf = float_function("erf", "The error function.")
erfc = float_function("erfc", "`1 - erf(x)`, accurate where that is small.")
erfcx = float_function("erfcx", "`e**(x * x) * erfc(x)`, which is finite where that would vanish.")
erfinv = float_function("erfinv", "The inverse error function.")
exp = float_function("exp", "`e**x`.")
expm1 = float_function("expm1", "`e**x - 1`, accurate near 0.")
i0e = float_function("i0e", "`e**-abs(x)` times the modified Bessel function I of order 0.")
i1e = float_function("i1e", "`e**-abs(x)` times the modified Bessel function I of order 1.")
j0 = float_function("j0", "The Bessel function J of order 0.")
j1 = float_function("j1", "The Bessel function J of order 1.")
k0e = float_function("k0e", "`e**x` times the modified Bessel function K of order 0.")
k1e = float_function("k1e", "`e**x` times the modified Bessel function K of order 1.")
lgamma = float_function("lgamma", "The logarithm of the size of the gamma function.")
log = float_function("log", "The natural logarithm.")
log10 = float_function("log10", "The logarithm to base 10.")
log1p = float_function("log1p", "`log(1 + x)`, accurate near 0.")
log2 = float_function("log2", "The logarithm to base 2.")
reciprocal = float_function("reciprocal", "`1 / x`.")
rsqrt = float_function("rsqrt", "`1 / sqrt(x)`.")
signbit = float_function("signbit", "Whether the sign bit is set, as it is in -0.")
sin = float_function("sin", "The sine.")
sinh = float_function("sinh", "The hyperbolic sine.")
sqrt = float_function("sqrt", "The square root.")
tan = float_function("tan", "The tangent.")
tanh = float_function("tanh", "The hyperbolic tangent.")
y0 = float_function("y0", "The Bessel function Y of order 0.")
y1 = float_function("y1", "The Bessel function Y of order 1.")

add = _binary("add", "`x1 + x2`. Integers wrap.")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`.")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
copysign = _binary("copysign", "The size of `x1` with the sign of `x2`.")
divide = _binary("divide", "`x1 / x2`.")
equal = _binary("equal", "`x1 == x2`.")
floor_divide = _binary("floor_divide", "`x1 // x2`. An integer over 0 gives 0.")
fmod = _binary("fmod", "What `trunc_divide` leaves over, with the sign of `x1`.")
greater = _binary("greater", "`x1 > x2`.")
greater_equal = _binary("greater_equal", "`x1 >= x2`.")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, with no overflow on the way.")
igamma = _binary("igamma", "The share below `x2` of the gamma distribution of shape `x1`.")
igammac = _binary("igammac", "`1 - igamma(x1, x2)`, accurate where that is small.")
less = _binary("less", "`x1 < x2`.")
less_equal = _binary("less_equal", "`x1 <= x2`.")
logaddexp = _binary("logaddexp", "`log(e**x1 + e**x2)`, with no overflow on the way.")
logical_and = _binary("logical_and", "Whether both are true.")
logical_or = _binary("logical_or", "Whether either is true.")
logical_xor = _binary("logical_xor", "Whether just one is true.")
maximum = _binary("maximum", "The larger, or NaN if either is.")
minimum = _binary("minimum", "The smaller, or NaN if either is.")
multiply = _binary("multiply", "`x1 * x2`.")
nextafter = _binary("nextafter", "The next number of the dtype after `x1`, towards `x2`.")
not_equal = _binary("not_equal", "`x1 != x2`.")
pow = _binary("pow", "`x1 ** x2`.")
remainder = _binary("remainder", "`x1 % x2`, with the sign of `x2`.")
subtract = _binary("subtract", "`x1 - x2`.")
trunc_divide = _binary("trunc_divide", "The quotient rounded towards zero.")
zeta = _binary("zeta", "Hurwitz's zeta function: the sum of `(x2 + k)**-x1` over k from 0 up.")


def polygamma(x: Tensor, /, order: int) -> Tensor:
    """The derivative of `digamma` of an order from 1 up."""
    return binary("polygamma", x, float(order))


def positive(x: Tensor, /) -> Tensor:
    """`+x`."""
    return +checked(x)


real = conj = positive


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element, raised to `min` and then lowered to `max`, in the dtype of `x`."""
    result = +checked(x)
    for bound, limit in [(min, maximum), (max, minimum)]:
        if isinstance(bound, int) and _dtypes.isdtype(x.dtype, "integral"):
            info = _dtypes.iinfo(x.dtype)
            bound = sorted([info.min, bound, info.max])[1]
        result = result if bound is None else limit(result, bound)
    return Tensor(result._as(x.dtype))


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where the condition holds, and `x2` elsewhere."""
    sides = plain(x1, condition), plain(x2, condition)
    dtypes = [x.dtype for x in sides if isinstance(x, Tensor)] or [_dtypes.bool]
    dtype = _dtypes.result_type(*dtypes, *sides)
    chosen = _native.choose(handle(condition), side(sides[0], dtype), side(sides[1], dtype))
    return Tensor(chosen.astype(dtype._native))
