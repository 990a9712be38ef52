"""The standard's elementwise functions and operators."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from twins import (
    ANY,
    BOOLS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SPECIAL,
    arrays,
    assert_alike,
    both,
    compare,
    xp,
)

# A few roundings of float32.
ROUNDING = 4e-6


def table(*rows):
    return {
        name: (dtypes, tolerance) for names, dtypes, tolerance in rows for name in names.split()
    }


UNARY = table(
    (
        "abs ceil conj floor isfinite isinf isnan negative positive real round sign square trunc",
        NUMBERS,
        0,
    ),
    ("acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2", FLOATS, ROUNDING),
    ("reciprocal sin sinh sqrt tanh", FLOATS, ROUNDING),
    # A quotient of two numbers that are each right to 1e-7, near a pole.
    ("tan", FLOATS, 1e-4),
    ("signbit", FLOATS, 0),
    ("bitwise_invert", INTEGERS + BOOLS, 0),
    ("logical_not", BOOLS, 0),
)
BINARY = table(
    ("add subtract multiply maximum minimum floor_divide remainder", NUMBERS, 0),
    ("greater greater_equal less less_equal", NUMBERS, 0),
    ("equal not_equal", ANY, 0),
    ("atan2 divide hypot logaddexp", FLOATS, ROUNDING),
    # The exponent, up to 128, multiplies the logarithm's error.
    ("pow", NUMBERS, 3e-5),
    ("copysign nextafter", FLOATS, 0),
    ("bitwise_and bitwise_or bitwise_xor", INTEGERS + BOOLS, 0),
    ("bitwise_left_shift bitwise_right_shift", INTEGERS, 0),
    ("logical_and logical_or logical_xor", BOOLS, 0),
)
OPERATORS = dict(zip(
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift", "lt", "le", "gt", "ge", "eq", "ne"],
    ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"],
))  # fmt: skip


def kin(x):
    """The dtypes that the standard promotes with that of `x`."""
    return next(kind for kind in (FLOATS, INTEGERS, BOOLS) if x.dtype.name in kind)


def operands(data, name):
    first, second = data.draw(
        npst.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=3)
    )[0]
    x = data.draw(arrays(BINARY[name][0], first))
    y = data.draw(arrays(kin(x), second))
    # The standard leaves these open for a negative second operand.
    if x.dtype.kind != "f" and ("shift" in name or name == "pow"):
        y = np.asarray(y % 70, y.dtype)
    return x, y


@pytest.mark.parametrize("name", UNARY)
@given(st.data())
def test_unary(name, data):
    compare(name, data.draw(arrays(UNARY[name][0])), tolerance=UNARY[name][1])


def widened(x, y):
    """int8 and uint8 meet in int16, where we take int32."""
    return (x.astype("int32"), y) if {x.dtype.name, y.dtype.name} == {"int8", "uint8"} else (x, y)


@pytest.mark.parametrize("name", BINARY)
@given(st.data())
def test_binary(name, data):
    x, y = operands(data, name)
    assert_alike(both(name, x, y)[0], both(name, *widened(x, y))[1], BINARY[name][1])


@pytest.mark.parametrize(
    "name", [name for name, row in (UNARY | BINARY).items() if "float32" in row[0]]
)
def test_special_cases_and_the_signs_of_zeros(name):
    special = np.array(SPECIAL, "float32")
    given = [special] if name in UNARY else [special[:, None], special]
    ours, theirs = both(name, *given)
    if name == "floor_divide":
        # The standard makes an infinity over a number infinite, where NumPy gives NaN.
        theirs = xp.where(xp.asarray(np.isinf(given[0])), both("divide", *given)[1], theirs)
    assert_alike(ours, theirs, (UNARY | BINARY)[name][1])
    actual, expected = np.asarray(ours), np.from_dlpack(theirs)
    # The standard does not say which of two zeros is the larger, nor the sign of `sign(-0)`.
    if name not in ("maximum", "minimum", "sign"):
        zeros = expected == 0
        assert not actual[zeros].any()
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("symbol", OPERATORS)
@given(st.data())
def test_operators_take_tensors_and_numbers_on_either_side(symbol, data):
    name, apply = OPERATORS[symbol], getattr(operator, symbol)
    x, y = widened(*operands(data, name))
    number = {"f": 2.5, "b": True}.get(y.dtype.kind, 3)
    for pair in [(x, y), (y, number), (number, y)]:
        compare(lambda _, a, b: apply(a, b), *pair, tolerance=BINARY[name][1])
    if in_place := getattr(operator, f"i{symbol.rstrip('_')}", None):
        compare(lambda _, a: in_place(a, number), y, tolerance=BINARY[name][1])


@given(arrays(INTEGERS))
def test_unary_operators(x):
    compare(lambda _, x: [-x, +x, abs(x), ~x], x)


@given(st.data())
def test_clip_and_where(data):
    x = data.draw(arrays(NUMBERS))
    low, mask = data.draw(arrays([x.dtype.name], x.shape)), data.draw(arrays(BOOLS, x.shape[-1:]))
    for bounds in [{}, {"min": low}, {"max": low}, {"min": 1, "max": 9}]:
        compare("clip", x, **bounds)
    for sides in [(x, low), (x, 3), (3, x)]:
        compare("where", mask, *sides)
    sides = x, data.draw(arrays(kin(x), ()))
    assert_alike(both("where", mask, *sides)[0], both("where", mask, *widened(*sides))[1], 0)
