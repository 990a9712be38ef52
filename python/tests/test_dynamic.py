"""One trace serves every length of a dynamic axis, unless the function depends on the number."""

import math

import heapwise as hw
import numpy as np
import pytest

WIDTH, HEADS = 16, 2


def counted(function, **dynamic):
    """The compiled function, and a list with an entry for each trace."""
    traces = []

    def traced(x):
        traces.append("traced")
        return function(x)

    return hw.compile(traced, dynamic=dynamic or {"x": {0: 64}}), traces


def rows(count, device="cpu"):
    return hw.asarray(np.sin(np.arange(count * 4.0)).reshape(count, 4), device=device)


def encoder_in_numpy(ids, mask, weights):
    x = weights["words"][ids] + weights["places"][: ids.shape[1]]
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((normal @ weights[n].T).reshape(*ids.shape, HEADS, -1) for n in "qkv")
    scores = np.einsum("bthd,bshd->bhts", q, k) / math.sqrt(WIDTH / HEADS)
    scores = np.exp(scores) * mask[:, None, None]
    mixed = np.einsum("bhts,bshd->bthd", scores / scores.sum(-1, keepdims=True), v)
    x = x + np.maximum(mixed.reshape(x.shape) @ weights["out"].T, 0)
    return x.mean(1) + x[:, -1]


def test_an_encoder_is_traced_once_for_100_lengths(device):
    rng, traces = np.random.default_rng(0), []
    lengths = {"words": 50, "places": 128, "q": WIDTH, "k": WIDTH, "v": WIDTH, "out": WIDTH}
    arrays = {name: rng.normal(0, 0.3, (count, WIDTH)) for name, count in lengths.items()}
    weights = {name: hw.asarray(array, device=device) for name, array in arrays.items()}

    @hw.compile(dynamic={"ids": {1: 128}, "mask": {-1: 128}})
    def encode(ids, *, mask):
        traces.append("traced")
        batch, tokens = ids.shape
        x = hw.nn.embedding(weights["words"], ids) + weights["places"][:tokens]
        normal, heads = hw.nn.layer_norm(x), (batch, tokens, HEADS, -1)
        q, k, v = (hw.reshape(hw.nn.linear(normal, weights[n]), heads) for n in "qkv")
        mixed = hw.nn.attention(q, k, v, mask=mask[:, None, None])
        x = x + hw.nn.relu(hw.nn.linear(hw.reshape(mixed, (batch, -1, WIDTH)), weights["out"]))
        return hw.sum(x, axis=1) / tokens + x[:, -1]

    for count in rng.permutation(100) + 1:
        ids, mask = rng.integers(0, 50, (2, count)), np.arange(count) <= [[count], [count // 2]]
        result = encode(hw.asarray(ids, device=device), mask=hw.asarray(mask, device=device))
        np.testing.assert_allclose(result, encoder_in_numpy(ids, mask, arrays), atol=1e-4)
    assert len(traces) == 1


def assigned(x):
    x = +x
    x[x.shape[0] // 2 :, 0] = x.shape[0]
    x[x > 0.5] = 0
    x[-1] = x[0]
    return x


def square(x):
    return hw.ones((x.shape[0], x.shape[0]), device=x.device)


UNGUARDED = {
    "reshape": lambda x: hw.reshape(x, (-1, 2)),
    "split_axis": lambda x: hw.reshape(x, (x.shape[0], 2, -1)),
    "last": lambda x: x[-1] + x[x.shape[0] - 1] + x[-x.shape[0]],
    "slices": lambda x: hw.concat([x[1:], x[:-1], x[:5], x[-3:], x[::2], x[::-1]]),
    "halves": lambda x: hw.concat([x[x.shape[0] // 2 :], x[-x.shape[0] : x.shape[0] - 1]]),
    "table": lambda x: hw.arange(6.0, device=x.device)[: x.shape[0]],
    "arange": lambda x: hw.arange(x.shape[0], device=x.device),
    "arange_down": lambda x: hw.arange(x.shape[0] - 1, -1, -2, device=x.device),
    "arange_up": lambda x: hw.arange(-x.shape[0], np.int64(2) * x.shape[0], device=x.device),
    "zeros": lambda x: hw.zeros((2 * x.shape[0] + 1, 3), device=x.device) + hw.zeros_like(x)[0, 0],
    "triangles": lambda x: hw.tril(square(x)) @ x + hw.triu(square(x), k=1) @ x,
    "eye": lambda x: hw.eye(x.shape[0], device=x.device) @ x,
    "means": lambda x: hw.sum(x, axis=0) / x.shape[0] + hw.mean(x) + hw.var(x) + x.size * x[0],
    "number": lambda x: x.shape[0] - x + hw.asarray(x.shape[0] % 3, device=x.device),
    "pad": lambda x: hw.pad(x, [(0, -x.shape[0] % 4), (0, 0)]),
    "tile": lambda x: hw.tile(x[:1], (x.shape[0], 1)) + hw.broadcast_arrays(x[0], x)[0],
    "picks": lambda x: x[hw.arange(x.shape[0], device=x.device), hw.argmax(x, axis=1)],
    "assign": assigned,
    "running": lambda x: hw.cumulative_sum(hw.sort(x, axis=0), axis=0, include_initial=True),
    "softmax": lambda x: hw.nn.softmax(x @ x.T) @ hw.nn.rms_norm(x, x[0]),
    "causal": lambda x: hw.nn.attention(*[x[None, :, None]] * 3, causal=True),
    "sliding": lambda x: hw.nn.attention(*[x[None, :, None]] * 3, window=3),
    "conv": lambda x: hw.nn.conv(x.T[None], hw.ones((2, 4, 3), device=x.device), padding=1),
    "conv_transpose": lambda x: hw.nn.conv_transpose(
        x.T[None], hw.ones((4, 2, 3), device=x.device), stride=2, padding=1
    ),
    "adaptive_pool": lambda x: hw.nn.adaptive_avg_pool(x.T[None], 3),
    "random": lambda x: hw.random.uniform(x.shape, seed=1, device=x.device),
    "scan": lambda x: hw.scan(lambda total, row: (total + row, total), x[0], x)[1],
}


@pytest.mark.parametrize("first", [1, 5])
@pytest.mark.parametrize("name", UNGUARDED)
def test_an_op_adds_no_guard(name, first):
    compiled, traces = counted(UNGUARDED[name])
    for count in (first, 2, 9, 1, 4, 64):
        result, expected = compiled(rows(count)), UNGUARDED[name](rows(count))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "expected_traces"),
    [
        (lambda x: x * 2 if x.shape[0] > 4 else -x, 2),
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else -x, 2),
        (lambda x: x[: max(x.shape[0] - 4, 1)], 2),
        (lambda x: x + (x.shape[0] - 20), 6),
        (lambda x: x / math.sqrt(x.shape[0]), 6),
        (lambda x: x * x.shape[0] ** -0.5, 6),
        (lambda x: x * np.sqrt(x.shape[0]), 6),
        (lambda x: sum(row for row in x), 6),
        (lambda x: x + len(f"{x.shape[0] * 20}"), 6),
    ],
)
def test_a_use_of_the_number_is_traced_again_where_it_differs(function, expected_traces):
    compiled, traces = counted(function)
    for count in (3, 8, 2, 7, 4, 9, 3, 8):
        np.testing.assert_allclose(compiled(rows(count)), function(rows(count)), atol=1e-6)
    assert len(traces) == expected_traces


def test_lengths_compute_as_integers_do():
    def numbers(n):
        return [n - 7, (3 - n) * (n - 5), (2 - n) // 3, n // -2, (n - 9) % 4, 50 // n, abs(4 - n)]

    def shifted(x):
        return [hw.asarray(number + 1000, device="cpu") for number in numbers(x.shape[0])]

    compiled, traces = counted(shifted)
    for count in range(1, 30):
        assert [int(x) - 1000 for x in compiled(rows(count))] == numbers(count)
    assert len(traces) < 6


def test_a_length_that_leaves_the_function_is_a_number():
    seen, state = [], {}

    @hw.compile(dynamic={"x": {0: 8}})
    def measure(x):
        seen.append(x.shape[0])
        state["rows"] = x.shape[0] + 1
        return x.shape

    for count in (3, 5):
        shape = measure(rows(count))
        assert (shape, state, type(shape[0])) == ((count, 4), {"rows": count + 1}, int)
    assert seen == [3, 5] and isinstance(seen[0], hw.Length)
    assert hw.zeros(seen[0] + 1, device="cpu").shape == (4,)


def test_a_dynamic_argument_is_written_in_place(device):
    traces = []

    class Layer:
        @hw.compile(dynamic={"x": {0: 8}, "y": {0: 8}})
        def add(self, x, y=None):
            traces.append("traced")
            x += 1 if y is None else y

    for count in (2, 3, 7):
        x, y = rows(count, device), rows(count, device)
        Layer().add(x, y=y)
        Layer().add(x)
        np.testing.assert_allclose(x, np.asarray(y) * 2 + 1, atol=1e-6)
    assert len(traces) == 2
    with pytest.raises(ValueError, match="broadcast"):
        Layer().add(rows(3, device), y=rows(4, device))


def test_bad_axes_and_lengths_get_clear_errors():
    def double(x, *others):
        return x * 2

    for dynamic, argument, exception, words in [
        ({"y": {0: 8}}, rows(2), ValueError, r"names 'y'.*\['x'\]"),
        ({"others": {0: 8}}, rows(2), ValueError, "names 'others'"),
        ({"x": 8}, rows(2), TypeError, "each axis of `x` to its bound"),
        (["x"], rows(2), TypeError, "must be a dict"),
        ({"x": {0: 0}}, rows(2), ValueError, "bound of axis 0 of `x` is 0"),
        ({"x": {2: 8}}, rows(2), ValueError, r"axis 2 of `x`, whose shape is \(2, 4\)"),
        ({"x": {0: 8}}, [1], TypeError, "a list, not a tensor"),
        ({"x": {0: 8}}, rows(9), ValueError, "`x` has length 9 along axis 0, past its bound of 8"),
    ]:
        with pytest.raises(exception, match=words):
            hw.compile(double, dynamic=dynamic)(argument)
    compiled, traces = counted(lambda x: x[3])
    compiled(rows(4))
    with pytest.raises(ValueError, match="past its bound of 64"):
        compiled(rows(65))
    with pytest.raises((IndexError, ValueError), match="no index 3"):
        compiled(rows(3))
    assert compiled(rows(64)).tolist() == rows(4)[3].tolist() and len(traces) <= 2


def test_steps_are_named_and_nothing_runs():
    own = hw.Device("cpu")
    weight, total = hw.ones((8, 4), device=own), hw.zeros((), device=own)

    @hw.compile(dynamic={"x": {0: 8}})
    def layer(x):
        total[...] = total + 1
        return hw.nn.linear(x, weight)

    inputs = [rows(3, own), rows(5, own)]
    before = own.counters()["kernels"]
    assert all(layer.steps(x).count("linear") == 1 for x in inputs)
    assert own.counters()["kernels"] == before and float(total) == 0
    assert len(hw.compile(lambda x: hw.exp(x * 2) + 1).steps(inputs[0])) == 1
