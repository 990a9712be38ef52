"""Functions of each element."""

import functools
from collections.abc import Callable
from typing import Any

import heapwise as hw
from heapwise import Tensor, _native, nn

from ..._tensor import side, unary
from .._dtypes import cast, floating, is_float, require, result_type
from .._programs import fused, pull_back
from .table import lower

_OF_FLOATS = """acos acosh asin asinh atan atanh cos cosh digamma erf erfc erfinv exp expm1 lgamma log
    log10 log1p log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"""
_RENAMED = {"neg": "negative", "bitwise_not": "bitwise_invert"}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_OF_BOOLS = {"add": "logical_or", "multiply": "logical_and"}


def _of_float(name: str, x: Tensor) -> Tensor:
    return unary(name, cast(x, floating(x.dtype)))


def binary(name: str, a: Any, b: Any, only_floats: bool = False) -> Tensor:
    sides = (a._handle if type(a) is Tensor else a), (b._handle if type(b) is Tensor else b)
    result = (
        None if name in _OF_BOOLS and _is_bool(a) else _native.unpromoted(name, *sides, only_floats)
    )
    if result is None:
        require(isinstance(a, Tensor) or isinstance(b, Tensor), "a tensor")
        dtype = floating(result_type(a, b)) if only_floats else result_type(a, b)
        name = _OF_BOOLS.get(name, name) if dtype is hw.bool else name
        result = _native.elementwise(name, side(a, dtype), side(b, dtype))
    return Tensor(result)


def _is_bool(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype is hw.bool


for _name in [*_OF_FLOATS.split(), "isinf", "isnan", "signbit"]:
    lower(_name)(functools.partial(_of_float, _name))
for _name in ["abs", "bitwise_not", "ceil", "floor", "neg", "relu", "round", "silu", "trunc"]:
    lower(_name)(functools.partial(unary, _RENAMED.get(_name, _name)))
for _name, _ours in _COMPARISONS.items():
    lower(f"{_name}.Tensor {_name}.Scalar")(functools.partial(binary, _ours))
for _name in ["bitwise_and", "bitwise_or", "bitwise_xor", "fmod", "remainder"]:
    lower(f"{_name}.Tensor {_name}.Scalar")(functools.partial(binary, _name))
lower("remainder.Scalar_Tensor")(functools.partial(binary, "remainder"))
for _name, _short in [("bitwise_left_shift", "__lshift__"), ("bitwise_right_shift", "__rshift__")]:
    lower(f"{_name}.Tensor {_name}.Tensor_Scalar {_short}.Tensor {_short}.Scalar")(
        functools.partial(binary, _name)
    )
for _name in ["floor_divide", "maximum", "minimum"]:
    lower(_name)(functools.partial(binary, _name))
for _name in ["atan2", "copysign.Tensor", "hypot", "igamma", "igammac", "logaddexp", "nextafter"]:
    lower(_name)(functools.partial(binary, _name.split(".")[0], only_floats=True))
for _name in ["logical_and", "logical_or", "logical_xor"]:
    lower(_name)(lambda a, b, name=_name: binary(name, cast(a, hw.bool), cast(b, hw.bool)))
for _name in ["erfcx", "i0e", "i1e"]:
    lower(f"special_{_name}")(functools.partial(_of_float, _name))
for _name in ["j0", "j1", "y0", "y1"]:
    lower(f"special_bessel_{_name}")(functools.partial(_of_float, _name))
for _name in ["k0", "k1"]:
    lower(f"special_scaled_modified_bessel_{_name}")(functools.partial(_of_float, f"{_name}e"))
lower("special_zeta special_zeta.self_scalar special_zeta.other_scalar")(
    functools.partial(binary, "zeta", only_floats=True)
)
lower("logical_not")(lambda x: ~cast(x, hw.bool))
lower("mul.Tensor mul.Scalar")(functools.partial(binary, "multiply"))
lower("pow.Tensor_Tensor pow.Scalar")(functools.partial(binary, "pow"))


@lower("pow.Tensor_Scalar")
def _pow(x: Tensor, exponent: Any) -> Tensor:
    require(is_float(result_type(x, exponent)) or exponent >= 0, "no negative power of integers")
    roots = {0.5: "sqrt", -0.5: "rsqrt"}
    return _of_float(roots[exponent], x) if exponent in roots else binary("pow", x, exponent)


@lower("polygamma")
def _polygamma(order: int, x: Tensor) -> Tensor:
    require(order >= 0, "an order from 0 up")
    return hw.polygamma(cast(x, floating(x.dtype)), order) if order else _of_float("digamma", x)


def _scaled(name: str, a: Any, b: Any, alpha: Any) -> Tensor:
    if alpha == 1:
        return binary(name, a, b)
    dtype = result_type(a, b)
    require(is_float(dtype) or not isinstance(alpha, float), "a whole `alpha` for integers")
    if not isinstance(b, Tensor):
        return binary(name, a, b * alpha)
    # The product is not rounded to 16 bits.
    wide = hw.float32 if is_float(dtype) else dtype
    a = cast(a, wide) if isinstance(a, Tensor) else a
    return cast(binary(name, a, binary("multiply", cast(b, wide), alpha)), dtype)


@lower("add.Tensor add.Scalar")
def _add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _scaled("add", a, b, alpha)


@lower("sub.Tensor sub.Scalar")
def _subtract(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    require(not (_is_bool(a) or _is_bool(b)), "no bools")
    return _scaled("subtract", a, b, alpha)


@lower("rsub.Tensor rsub.Scalar")
def _reversed_subtract(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _subtract(b, a, alpha)


@lower("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Tensor:
    require(rounding_mode in (None, "floor", "trunc"), "a known rounding")
    if rounding_mode is None:
        return binary("divide", a, b, only_floats=True)
    return binary(f"{rounding_mode}_divide", a, b)


@lower("sign sgn")
def _sign(x: Tensor) -> Tensor:
    if x.dtype is hw.bool:
        return x
    return hw.where(hw.isnan(x), 0, hw.sign(x))


@lower("where.self")
def _where(condition: Tensor, a: Any, b: Any) -> Tensor:
    require(condition.dtype in (hw.bool, hw.uint8), "a mask")
    dtype = result_type(a, b)
    chosen = _native.choose(cast(condition, hw.bool)._handle, side(a, dtype), side(b, dtype))
    return cast(Tensor(chosen), dtype)


def number_in(dtype: hw.DType, value: Any) -> Any:
    """A number, or a tensor with no axes, as it is when it is stored in a dtype."""
    if isinstance(value, Tensor):
        require(value.ndim == 0, "one number")
        return cast(value, dtype)
    require(not isinstance(value, complex), "a real number")
    if dtype is hw.bool:
        return bool(value)
    return int(value) if isinstance(value, float) and not is_float(dtype) else value


@lower("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    require(mask.dtype is hw.bool, "a mask of bools")
    return _where(mask, number_in(x.dtype, value), x)


@lower("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(x: Tensor, least: Any = None, most: Any = None) -> Tensor:
    require(least is not None or most is not None, "a bound")
    x = cast(x, result_type(x, least, most))
    x = x if least is None else binary("maximum", x, least)
    return x if most is None else binary("minimum", x, most)


lower("clamp_max clamp_max.Tensor")(lambda x, most: _clamp(x, None, most))
lower("leaky_relu")(lambda x, slope=0.01: nn.leaky_relu(x, slope))
_past_threshold = fused(lambda g, x, threshold: [_where(x <= threshold, 0, g)])
lower("threshold_backward")(lambda *args: _past_threshold(*args)[0])


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "a known form")
    return unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


lower("gelu")(_gelu)


@lower("gelu_backward")
def _gelu_backward(g: Tensor, x: Tensor, *, approximate: str = "none") -> Any:
    return pull_back(_gelu, g, [True], x, approximate)[0]


@fused
def _times_slope(slope: Callable[[Tensor], Tensor], g: Tensor, y: Tensor) -> list[Tensor]:
    """For a function whose slope follows from its result."""
    dtype = result_type(g, y)
    require(is_float(dtype), "floats")
    return [cast(cast(g, hw.float32) * slope(cast(y, hw.float32)), dtype)]


for _name, _slope in [("tanh", lambda y: 1 - y * y), ("sigmoid", lambda y: y * (1 - y))]:
    lower(f"{_name}_backward")(lambda g, y, slope=_slope: _times_slope(slope, g, y)[0])
lower("silu_backward")(lambda g, x: pull_back(nn.silu, g, [True], x)[0])
