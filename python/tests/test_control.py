"""Loops and branches, eager and compiled."""

import heapwise as hw
import numpy as np
import pytest

either_way = pytest.mark.parametrize(
    "prepare", [lambda function: function, hw.compile], ids=["eager", "compiled"]
)


@either_way
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_runs_a_recurrent_layer(prepare, reverse, device):
    rng, calls = np.random.default_rng(0), []
    array, inputs = rng.normal(size=(3, 3)), rng.normal(size=(2, 6, 3))
    weight = hw.asarray(array, device=device)
    activate = hw.compile(hw.tanh)

    def cell(carry, x):
        calls.append("called")
        hidden, count = carry
        hidden = activate(hidden @ weight + x["row"])
        return (hidden, count + 1), [hidden, None, hw.sum(hidden)]

    run = prepare(lambda xs: hw.scan(cell, (hw.zeros_like(xs[0]), 0), {"row": xs}, reverse=reverse))
    for xs in inputs:
        calls.clear()
        (last, count), (states, nothing, sums) = run(hw.asarray(xs, device=device))
        hidden, expected = np.zeros(3), np.zeros((6, 3))
        for turn in range(6)[:: -1 if reverse else 1]:
            expected[turn] = hidden = np.tanh(hidden @ array + xs[turn])
        for result, wanted in [(last, hidden), (states, expected), (sums, expected.sum(1))]:
            np.testing.assert_allclose(result, wanted, atol=1e-4)
        assert (int(count), nothing) == (6, None) and len(calls) <= 1


@either_way
def test_a_body_may_write_its_carry_and_hold_a_branch(prepare, device):
    def collatz(pair, _):
        pair[0] = hw.cond(pair[0] % 2, lambda n: 3 * n + 1, lambda n: n // 2, pair[0])
        pair[1] += 1
        return pair, pair[0]

    start = hw.asarray([6, 0], dtype=hw.int32, device=device)
    last, path = prepare(lambda pair: hw.scan(collatz, pair, length=8))(start)
    assert path.tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert (last.tolist(), start.tolist()) == ([1, 8], [6, 0])


@either_way
def test_a_number_in_the_carry_takes_the_dtype_of_the_body(prepare):
    total = prepare(lambda xs: hw.scan(lambda carry, x: (carry + x, None), 0, xs)[0])
    result = total(hw.asarray([0.5, 0.25], dtype=hw.float16, device="cpu"))
    assert (float(result), result.dtype) == (0.75, hw.float16)


@either_way
def test_cond_chooses_on_each_call(prepare, device):
    bias = hw.asarray([10.0, 20.0], device=device)

    @prepare
    def choose(x):
        return hw.cond(hw.sum(x) > 0, lambda y: (y + bias, 1), lambda y: (x * y, 2), x)

    for numbers, expected in [([1.0, 2.0], ([11, 22], 1)), ([-3.0, 2.0], ([9, 4], 2))]:
        result, branch = choose(hw.asarray(numbers, device=device))
        assert (result.tolist(), int(branch)) == expected
    assert hw.cond(False, lambda: 1 // 0, lambda: bias) is bias


@either_way
def test_a_bad_body_is_refused_and_changes_nothing(prepare):
    total = hw.zeros(2, device="cpu")

    def writes(carry, x):
        total[0] = x
        return carry, None

    for function, exception, words in [
        (lambda x: hw.scan(writes, x, x), ValueError, "cannot write"),
        (lambda x: hw.cond(x[0], lambda: x.__iadd__(1), lambda: x), ValueError, "cannot write"),
        (lambda x: hw.scan(lambda c, _: 1 // 0, x, x), ZeroDivisionError, "by zero"),
        (lambda x: hw.scan(lambda c, _: c, x, x), TypeError, "pair"),
        (lambda x: hw.scan(lambda c, _: ([c], None), x, x), TypeError, "turns the carry"),
        (lambda x: hw.scan(lambda c, _: (c[:1], None), x, x), ValueError, "scan"),
        (lambda x: hw.scan(lambda c, y: (c + float(y), None), x, x), ValueError, "stand-in"),
        (lambda x: hw.scan(lambda c, _: (c, None), x), ValueError, "`xs` or `length`"),
        (lambda x: hw.scan(lambda c, _: (c, None), x, x, length=3), ValueError, "scan"),
        (lambda x: hw.cond(x, lambda: x, lambda: x), ValueError, "one element"),
        (lambda x: hw.cond(x[0], lambda: x, lambda: [x]), TypeError, "branches"),
        (lambda x: hw.cond(x[0], lambda: x, lambda: x[:1]), ValueError, "cond"),
    ]:
        with pytest.raises(exception, match=words):
            prepare(function)(hw.ones(2, device="cpu"))
    total += 1
    assert total.tolist() == [1, 1]
