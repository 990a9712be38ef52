"""Runs one call on heapwise and on array-api-strict, and compares the two."""

import os

import array_api_strict as xp
import heapwise as hw
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

xp.set_array_api_strict_flags(api_version=hw.__array_api_version__)
DEVICE = os.environ.get("HEAPWISE_DEVICE", "cpu")

FLOATS, BOOLS = ["float32"], ["bool"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
NUMBERS = FLOATS + INTEGERS
ANY = NUMBERS + BOOLS

# What we give where the standard gives a dtype that we lack.
NEAREST = {"float64": "float32", "uint64": "int64"}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 2.5]

shapes = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
filled_shapes = npst.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=4)


def arrays(names, shape=shapes, special=True):
    ordinary = st.integers(-800, 800).map(lambda n: n / 16)
    floats = (
        ordinary | st.floats(-8, 8, width=16) | st.sampled_from(SPECIAL) if special else ordinary
    )
    return st.sampled_from(names).flatmap(
        lambda name: npst.arrays(
            name, shape, elements=floats if name in FLOATS else None, fill=st.nothing()
        )
    )


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def axes_of(x):
    several = npst.valid_tuple_axes(x.ndim)
    return st.none() | several | axis_of(x) if x.ndim else st.none() | several


def into(library, value):
    if isinstance(value, np.ndarray):
        return hw.asarray(value, device=DEVICE) if library is hw else xp.asarray(value.copy())
    if isinstance(value, np.dtype):
        return getattr(library, value.name)
    if type(value) in (list, tuple):
        return type(value)(into(library, item) for item in value)
    return value


def assert_alike(ours, theirs, tolerance):
    if isinstance(theirs, (list, tuple)):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_alike(*pair, tolerance)
        return
    expected = np.from_dlpack(theirs)
    expected = expected.astype(NEAREST.get(expected.dtype.name, expected.dtype))
    actual = np.asarray(ours)
    assert (ours.dtype.name, ours.shape) == (expected.dtype.name, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def both(function, *args, **kwargs):
    """`function` is a name, or takes the library first."""

    def call(library):
        given = {key: into(library, value) for key, value in kwargs.items()}
        if isinstance(function, str):
            return getattr(library, function)(*into(library, args), **given)
        return function(library, *into(library, args), **given)

    with np.errstate(all="ignore"):
        return call(hw), call(xp)


def compare(function, *args, tolerance=0, **kwargs):
    assert_alike(*both(function, *args, **kwargs), tolerance)
