"""Keys, and what is drawn with them."""

import functools

import heapwise as hw
import numpy as np
import pytest


def test_a_key_draws_what_its_seed_does(device):
    key = hw.random.key(2**40 + 5, device=device)
    for draw in (
        hw.random.uniform,
        hw.random.normal,
        functools.partial(hw.random.integers, -3, 99),
    ):
        assert draw(50, key=key).tolist() == draw(50, seed=2**40 + 5, device=device).tolist()
    logits = hw.zeros((8, 100), device=device)
    counter = hw.zeros(8, dtype=hw.int32, device=device)
    by_key, by_seed, by_default = (
        hw.nn.sample(logits, counter, temperature=1, **source)[0].tolist()
        for source in ({"key": key}, {"seed": 2**40 + 5}, {})
    )
    assert by_key == by_seed != by_default


def test_split_and_next_key_give_other_keys(device):
    key = hw.random.key(1, device=device)
    keys = [+key, *hw.random.split(key, 3), hw.random.next_key(key), hw.random.next_key(key)]
    draws = [tuple(hw.random.uniform(4, key=own).tolist()) for own in keys]
    assert len(set(draws[:4])) == 4 and len({draws[0], *draws[4:]}) == 3


def test_dropout_draws_anew_on_each_compiled_call(device):
    key, twin, traces = hw.random.key(3, device=device), hw.random.key(3, device=device), []

    @hw.compile
    def layer(x):
        traces.append("traced")
        return hw.nn.dropout(x, 0.25, hw.random.next_key(key))

    x = hw.full(4000, 3.0, device=device)
    results = [np.asarray(layer(x)) for _ in range(4)]
    for result in results:
        np.testing.assert_array_equal(result, hw.nn.dropout(x, 0.25, hw.random.next_key(twin)))
        np.testing.assert_allclose(result[result != 0], 4, rtol=1e-6)
        assert abs(np.mean(result == 0) - 0.25) < 0.03
    assert len({result.tobytes() for result in results}) == 4 and len(traces) == 1


def test_a_bad_source_is_refused():
    key = hw.random.key(1, device="cpu")
    keys = hw.random.split(key)
    for exception, words, call in [
        (TypeError, "either", lambda: hw.random.uniform(2)),
        (TypeError, "either", lambda: hw.random.uniform(2, seed=1, key=key)),
        (TypeError, "tensor", lambda: hw.random.uniform(2, key=1)),
        (ValueError, "key", lambda: hw.random.uniform(2, key=keys)),
        (
            ValueError,
            "another device",
            lambda: hw.random.normal(2, key=key, device=hw.Device("cpu")),
        ),
        (ValueError, "temporary", lambda: hw.random.next_key(keys[0])),
        (ValueError, "probability", lambda: hw.nn.dropout(hw.ones(2, device="cpu"), 2, key)),
    ]:
        with pytest.raises(exception, match=words):
            call()
