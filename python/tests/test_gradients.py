"""Gradients, eager and compiled. The conformance suite holds the rule of each op."""

import collections
import subprocess
import sys
from pathlib import Path

import heapwise as hw
import numpy as np
import pytest
import torch

either_way = pytest.mark.parametrize(
    "prepare", [lambda function: function, hw.compile], ids=["eager", "compiled"]
)


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=2e-5, atol=2e-6)


@either_way
def test_a_gradient_has_the_form_of_its_argument(prepare, device):
    Layer = collections.namedtuple("Layer", "weight bias")
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("f") for shape in [(3, 4), (3,), (5, 4)]]
    weight, bias, x = (hw.asarray(own, device=device) for own in arrays)
    targets = [0, 2, -100, 1, 2]

    def loss(model, x, *, labels):
        logits = hw.nn.linear(x, *model["layers"][0])
        return hw.sum(hw.nn.cross_entropy(logits, labels)), {"logits": logits, "name": "kept"}

    model = {"layers": [Layer(weight, bias)], "unused": bias, "absent": None}
    step = prepare(hw.value_and_grad(loss, argnums=(0, -1), has_aux=True))
    (value, aux), (of_model, of_x) = step(model, x, labels=hw.asarray(targets, device=device))

    leaves = [torch.tensor(own, requires_grad=True) for own in arrays]
    logits = torch.nn.functional.linear(leaves[2], *leaves[:2])
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="sum")
    expected.backward()
    close(value, expected.item())
    close(aux["logits"], logits.detach())
    assert (aux["name"], list(of_model), of_model["absent"]) == ("kept", list(model), None)
    layer = of_model["layers"][0]
    for actual, leaf in zip([layer.weight, layer.bias, of_x], leaves, strict=True):
        close(actual, leaf.grad)
    close(of_model["unused"], np.zeros(3))


def test_higher_orders_of_a_plain_number():
    derivative = lambda x: x**4 + hw.sin(x)
    for expected in [32 + np.cos(2), 48 - np.sin(2), 48 - np.cos(2), 24 + np.sin(2)]:
        derivative = hw.grad(derivative)
        close(derivative(2.0), expected)


def test_an_inner_gradient_holds_the_outer_argument_constant():
    outer = hw.grad(lambda x: x * hw.grad(lambda y: x + y)(x))
    close(outer(3.0), 1.0)


@either_way
def test_a_pullback_serves_several_cotangents(prepare):
    def function(a, b):
        return {"product": a * b, "order": hw.argsort(a)}, hw.sum(a)

    def run(a, b):
        value, pullback, aux = hw.vjp(function, a, b, has_aux=True)
        return value, aux, [pullback({"order": None, "product": own}) for own in (a, [1, 0])]

    value, aux, (first, second) = prepare(run)(hw.asarray([2.0, 1.0]), hw.asarray([3.0, 5.0]))
    close(value["product"], [6, 5])
    close(aux, 3)
    close(hw.stack([*first, *second]), [[6, 5], [4, 1], [3, 0], [2, 0]])


@either_way
def test_loops_and_branches(prepare, device):
    def loss(weight, xs):
        def cell(hidden, x):
            hidden = hw.cond(x > 0, lambda h: h * weight, hw.sin, hidden + x)
            return hidden, hidden

        return hw.sum(hw.scan(cell, 0.5, xs, reverse=True)[1])

    weight, xs = (torch.tensor(own, requires_grad=True) for own in (1.5, [1.0, -2.0, 3.0]))
    hidden, total = 0.5, 0
    for x in xs.flip(0):
        hidden = (hidden + x) * weight if x > 0 else torch.sin(hidden + x)
        total = total + hidden
    total.backward()
    arguments = (hw.asarray(own.detach().numpy(), device=device) for own in (weight, xs))
    for actual, leaf in zip(prepare(hw.grad(loss, (0, 1)))(*arguments), (weight, xs), strict=True):
        close(actual, leaf.grad)


@either_way
def test_checkpoint_and_stop_gradient(prepare):
    def loss(x, weight):
        layer = hw.checkpoint(lambda x, power, *, by: hw.tanh(x * weight) ** power * by)
        return hw.sum(layer(x, 2, by=hw.stop_gradient({"x": x})["x"]))

    x, inner = np.array([0.5, -1.0]), np.tanh([1.0, -2.0])
    of_x, of_weight = prepare(hw.grad(loss, (0, 1)))(hw.asarray(x), hw.asarray(2.0))
    close(of_x, 4 * inner * (1 - inner**2) * x)
    close(of_weight, np.sum(2 * inner * (1 - inner**2) * x * x))


@either_way
def test_a_custom_rule_holds_at_every_order(prepare):
    @hw.custom_vjp
    def rounded_exp(x):
        return hw.round(hw.exp(x))

    rounded_exp.defvjp(lambda x: (rounded_exp(x),) * 2, lambda y, g: (g * y,))
    close(rounded_exp(hw.asarray(2.0)), 7)
    for function in [hw.grad(rounded_exp), hw.grad(hw.grad(hw.grad(rounded_exp)))]:
        close(prepare(function)(hw.asarray(2.0)), 7)


def test_a_compiled_function_sees_what_a_custom_rule_captures():
    limit = hw.asarray(1.0)
    clipped = hw.custom_vjp(lambda name, x, unused: x, nondiff_argnums=(0,))
    clipped.defvjp(lambda _, x, y: (x, None), lambda name, _, g: (hw.minimum(g, limit), None))
    gradient = hw.compile(hw.grad(lambda x: 5 * clipped("name", x, x)))
    close(gradient(hw.asarray(0.0)), 1)
    limit = hw.asarray(3.0)
    close(gradient(hw.asarray(0.0)), 3)


def test_a_compiled_step_updates_its_parameters_at_any_length(device):
    parameters, traces = {"scale": hw.asarray(0.0, device=device)}, []

    @hw.compile(dynamic={"x": {0: 16}})
    def step(x):
        gradient = hw.grad(lambda own: hw.mean((own["scale"] * x - 3 * x) ** 2))(parameters)
        parameters["scale"] -= 0.25 * gradient["scale"]
        traces.append("traced")

    for length in [2, 9, 16, 1]:
        step(hw.ones(length, device=device))
    close(parameters["scale"], 3 - 3 / 16)


def test_a_step_says_what_it_recomputes_to_fit():
    x = hw.ones((256, 256), device=hw.Device("cpu", budget=4 << 20))

    def loss(x):
        for _ in range(30):
            x = hw.sin(x @ x)
        return hw.sum(x)

    assert "temporaries that are recomputed" in hw.compile(hw.grad(loss)).plan(x)


def test_the_example_learns_the_digits():
    script = Path(__file__).parents[2] / "examples/digits.py"
    command = [sys.executable, script, "--device", "cpu", "--epochs", "5"]
    last_word = subprocess.check_output(command, text=True).split()[-1]
    assert float(last_word.removesuffix("%")) > 95


def test_mistakes_are_named():
    x, outside = hw.ones(2), hw.zeros(2)

    def writes(x):
        outside[0] = 1.0
        return hw.sum(x)

    def captures(x):
        custom = hw.custom_vjp(lambda y: y * x)
        custom.defvjp(lambda y: (y, None), lambda _, g: (g,))
        return hw.sum(custom(x))

    for error, words, call in [
        (ValueError, r"no axes, not f32\[2\]", lambda: hw.grad(hw.exp)(x)),
        (ValueError, "only floats have gradients", lambda: hw.grad(hw.sum)(hw.arange(2))),
        (ValueError, "no values", lambda: hw.grad(lambda x: x if x else -x)(1.0)),
        (ValueError, "cannot write", lambda: hw.grad(writes)(x)),
        (ValueError, "pass that tensor as an argument", lambda: hw.grad(captures)(x)),
        (ValueError, r"cotangent 0 is f32\[3\]", lambda: hw.vjp(hw.exp, x)[1](hw.ones(3))),
        (ValueError, "twice", lambda: hw.grad(hw.sum, (0, -1))(x)),
        (TypeError, "has_aux=True", lambda: hw.grad(lambda x: (hw.sum(x), x))(x)),
        (TypeError, "pair", lambda: hw.grad(hw.sum, has_aux=True)(x)),
        (TypeError, "1 positional", lambda: hw.grad(hw.sum, 1)(x)),
        (TypeError, "form", lambda: hw.vjp(hw.exp, x)[1]((x, x))),
        (TypeError, "defvjp", lambda: hw.grad(hw.custom_vjp(hw.sum))(x)),
        (ZeroDivisionError, "zero", lambda: hw.grad(lambda x: 1 / 0)(x)),
    ]:
        with pytest.raises(error, match=words):
            call()
