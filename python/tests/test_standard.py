"""The rest of the array API standard."""

import inspect
import re
from pathlib import Path

import array_api_strict as xp
import heapwise as hw
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from twins import (
    ANY,
    BOOLS,
    DEVICE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    arrays,
    assert_alike,
    axes_of,
    axis_of,
    both,
    compare,
    filled_shapes,
    shapes,
)

HERE = Path(__file__).parent
dtypes = st.sampled_from(ANY).map(np.dtype)
small = st.integers(0, 4)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def made(name):
    return lambda library, *args, **kwargs: getattr(library, name)(
        *args, **kwargs, **({"device": DEVICE} if library is hw else {})
    )


def standard_names():
    flags = {name for name in xp.__all__ if "strict" in name.lower()}
    later = {"broadcast_shapes", "isin"}
    return {name for name in xp.__all__ if name[0].islower()} - flags - later


def test_every_name_is_offered_and_tested_or_listed_in_the_manual():
    manual = (HERE.parents[1] / "docs/python.md").read_text().split("## What is not offered")[1]
    missing = {name for name in standard_names() if not hasattr(hw, name)}
    assert missing == set(re.findall(r"`(\w+)`", manual.split("\n\n")[1]))
    tests = (HERE / "test_elementwise.py").read_text() + Path(__file__).read_text()
    for name in standard_names() - missing:
        ours, theirs = getattr(hw, name), getattr(xp, name)
        if inspect.isfunction(theirs):
            assert re.search(rf'[". ]{name}[" (]', tests), name
            keywords = [
                {
                    key
                    for key, own in inspect.signature(f).parameters.items()
                    if own.kind != own.POSITIONAL_ONLY
                }
                for f in (ours, theirs)
            ]
            assert keywords[0] == keywords[1], name


@given(shapes, st.none() | dtypes, st.sampled_from([True, 1, 1.0]), arrays(ANY))
def test_filled(shape, dtype, value, x):
    for name in ["zeros", "ones"]:
        compare(made(name), shape, dtype=dtype)
    compare(made("full"), shape, value, dtype=dtype)
    for name, args in [("zeros_like", []), ("ones_like", []), ("full_like", [1])]:
        compare(name, x, *args, dtype=dtype)
    compare(lambda own, x: own.zeros_like(own.empty_like(x)), x)
    compare(lambda own: own.zeros_like(made("empty")(own, shape)))


@given(
    st.integers(-9, 9),
    st.integers(-9, 9),
    st.sampled_from([-2, 1, 3, 0.25, -1.5]),
    small,
    st.booleans(),
)
def test_ranges(start, stop, step, count, endpoint):
    compare(made("arange"), start, stop, step)
    compare(made("arange"), stop)
    compare(made("linspace"), start, stop, count, endpoint=endpoint, tolerance=1e-6)
    compare(made("eye"), count, abs(stop) or None, k=start)


@pytest.mark.parametrize("value", [True, 3, 2.5, [], [[1, 2], [3, 4]], [1, 2.5], [[True], [False]]])
def test_asarray(value):
    compare(made("asarray"), value)
    compare(made("asarray"), value, dtype=np.dtype("float32"))


@given(arrays(ANY, special=False), dtypes)
def test_conversions(x, dtype):
    x = np.asarray(abs(x)) if x.dtype.kind == "f" else x
    compare("astype", x, dtype)
    compare("asarray", x, copy=True)
    compare("from_dlpack", x)


@given(arrays(ANY))
def test_unique_elements(x):
    # The standard leaves the order open. Ours is that of a sort.
    expected = np.unique(x, True, True, True, equal_nan=False)
    x = hw.asarray(x, device=DEVICE)
    for found, own in zip(hw.unique_all(x), expected, strict=True):
        np.testing.assert_array_equal(found, own)
    np.testing.assert_array_equal(hw.unique_values(x), expected[0])
    np.testing.assert_array_equal(hw.unique_inverse(x).inverse_indices, expected[2])
    np.testing.assert_array_equal(hw.unique_counts(x).counts, expected[3])


@pytest.mark.parametrize("first", ANY)
def test_dtypes(first):
    ours, theirs = getattr(hw, first), getattr(xp, first)
    for kind in [
        "bool",
        "signed integer",
        "unsigned integer",
        "integral",
        "real floating",
        "complex floating",
        "numeric",
    ]:
        assert hw.isdtype(ours, kind) == xp.isdtype(theirs, kind)
    for second in ANY:
        assert hw.can_cast(ours, getattr(hw, second)) == xp.can_cast(theirs, getattr(xp, second))
        if first == second or {first, second} <= set(INTEGERS):
            name = np.from_dlpack(
                xp.zeros(1, dtype=xp.result_type(theirs, getattr(xp, second)))
            ).dtype.name
            assert hw.result_type(ours, getattr(hw, second)).name == (
                "int32" if {first, second} == {"int8", "uint8"} else name
            )
    if first != "bool":
        info = both("finfo" if first in FLOATS else "iinfo", np.dtype(first))
        assert {**vars(info[0]), "dtype": None} == {**vars(info[1]), "dtype": None}


@given(st.data())
def test_shapes(data):
    x = data.draw(arrays(ANY))
    order = data.draw(st.permutations(range(x.ndim)))
    compare("permute_dims", x, tuple(order))
    compare("moveaxis", x, tuple(order[:2]), tuple(order[::-1][:2]))
    compare("reshape", x, (1, -1) if x.size else (0, 3))
    compare("expand_dims", x, axis=data.draw(st.integers(-x.ndim - 1, x.ndim)))
    compare("squeeze", x, tuple(axis for axis in range(x.ndim) if x.shape[axis] == 1))
    compare("flip", x, axis=data.draw(axes_of(x)))
    compare(
        "roll",
        x,
        data.draw(st.integers(-5, 5)),
        axis=data.draw(st.none() | axis_of(x)) if x.ndim else None,
    )
    compare("tile", x, tuple(data.draw(st.lists(st.integers(0, 2), max_size=4))))
    compare("broadcast_to", x, (2, *x.shape))
    compare("broadcast_arrays", x, data.draw(arrays(ANY, (2, 1, 1, 1))))
    compare("stack", [x, x], axis=data.draw(st.integers(-x.ndim - 1, x.ndim)))
    compare("concat", [x, x], axis=None)
    compare("repeat", x, data.draw(small))
    if x.ndim:
        axis = data.draw(axis_of(x))
        compare("concat", [x, x, x], axis=axis)
        compare("unstack", x, axis=axis)
        compare("repeat", x, data.draw(small), axis=axis)
    if x.ndim > 1:
        compare("roll", x, (1, -2), axis=(0, -1))
        compare("matrix_transpose", x)
        for name in ["tril", "triu"]:
            compare(name, x, k=data.draw(st.integers(-3, 3)))


@given(st.lists(arrays(FLOATS, st.tuples(small)), max_size=3), st.sampled_from(["xy", "ij"]))
def test_meshgrid(vectors, indexing):
    compare("meshgrid", *vectors, indexing=indexing)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "mean", "std", "var", "all", "any", "count_nonzero"]
)
@given(st.data())
def test_reductions(name, data):
    takes = FLOATS if name in ("mean", "std", "var") else ANY if name[0] in "ac" else NUMBERS
    x = data.draw(arrays(takes, filled_shapes if name in ("max", "min") else shapes))
    # A product that overflows on the way depends on its order.
    x = (
        np.asarray(np.where(np.isfinite(x), np.clip(x, -2, 2), x))
        if name == "prod" and x.dtype.kind == "f"
        else x
    )
    options = {"axis": data.draw(axes_of(x)), "keepdims": data.draw(st.booleans())}
    if name in ("std", "var"):
        options["correction"] = data.draw(st.sampled_from([0, 1]))
    if name in ("sum", "prod") and x.dtype.kind != "f":
        options["dtype"] = data.draw(st.none() | st.just(x.dtype))
    compare(name, x, tolerance=2e-5, **options)


@given(st.data())
def test_along_an_axis(data):
    x = data.draw(arrays(NUMBERS, filled_shapes))
    axis, flag = data.draw(axis_of(x)), data.draw(st.booleans())
    for name in ["argmax", "argmin"]:
        compare(name, x, axis=data.draw(st.none() | st.just(axis)), keepdims=flag)
    for name in ["cumulative_sum", "cumulative_prod"]:
        compare(name, x, axis=axis, include_initial=flag, tolerance=2e-5)
    for name in ["sort", "argsort"]:
        compare(name, x, axis=axis, descending=flag)
    compare("diff", x, axis=axis, n=data.draw(st.integers(1, 2)), prepend=x if flag else None)
    compare("nonzero", x)
    within = st.integers(-x.shape[axis], x.shape[axis] - 1)
    compare(
        "take", x, data.draw(npst.arrays("int32", st.tuples(small), elements=within)), axis=axis
    )
    compare(
        "take_along_axis", x, data.draw(npst.arrays("int64", x.shape, elements=within)), axis=axis
    )


@given(st.data())
def test_products(data):
    pair = data.draw(
        npst.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_dims=2)
    )[0]
    x = data.draw(arrays(NUMBERS, pair[0], special=False))
    y = data.draw(arrays([x.dtype.name], pair[1], special=False))
    compare("matmul", x, y)
    compare(lambda _, x, y: x @ y, x, y)
    compare("vecdot", x, x[(0,) * (x.ndim - 1)] if x.size else x)
    compare("tensordot", x, y, axes=0)
    compare("tensordot", x, y, axes=([x.ndim - 1], [max(y.ndim - 2, 0)]))
    compare("tensordot", x, x, axes=x.ndim, tolerance=1e-6)


@given(arrays(NUMBERS, (5,)), arrays(NUMBERS, (2, 3)), st.sampled_from(["left", "right"]))
def test_searchsorted(x, values, side):
    values = values if values.dtype == x.dtype else np.resize(x[::-1], (2, 3))
    compare("searchsorted", np.sort(x), values, side=side)
    compare("searchsorted", x, values, side=side, sorter=np.argsort(x))


def assigned(_, x, key, value):
    x[key] = value
    return x


@given(st.data())
def test_indexing_follows_numpy(data):
    """The standard asks for a part of this."""
    x = data.draw(arrays(ANY))
    keys = npst.basic_indices(x.shape, allow_newaxis=True, max_dims=5) | arrays(
        BOOLS, x.shape[: data.draw(small)]
    )
    if x.ndim and x.size:
        picks = [
            st.just(slice(None))
            | st.just(-1)
            | npst.arrays("int64", st.sampled_from([(2,), (3, 1)]), elements=st.integers(-n, n - 1))
            for n in x.shape
        ]
        keys |= st.tuples(*picks)
    key = data.draw(keys)
    expected = np.asarray(x[key])
    assert_alike(both(lambda own, x, key: x[key] if own is hw else None, x, key)[0], expected, 0)
    assume(not (isinstance(key, tuple) and any(isinstance(part, np.ndarray) for part in key)))
    value = data.draw(arrays([x.dtype.name], expected.shape[data.draw(small) :]) | st.just(True))
    ours = both(lambda own, *args: assigned(own, *args) if own is hw else None, x, key, value)[0]
    assert_alike(ours, assigned(np, x.copy(), key, value), 0)


@given(arrays(ANY, (), special=False))
def test_scalars_and_attributes(x):
    ours, theirs = both(lambda _, x: (bool(x), int(x), float(x), complex(x), x.ndim, x.size), x)
    assert ours == theirs
    assert hw.asarray(x, device=DEVICE).__array_namespace__() is hw
