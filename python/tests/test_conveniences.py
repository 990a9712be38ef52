"""What the package has beyond the standard, and people reach for without thinking."""

import math

import einops
import heapwise as hw
import numpy as np
import pytest
import scipy.special
import torch


def test_methods_and_formatting():
    x = hw.arange(6.0)
    assert x.reshape(2, -1).shape == x.reshape((2, 3)).shape == x.reshape(6).reshape([-1, 3]).shape
    assert (x[3].item(), f"{x[1] / 3:.2f}", f"{x}") == (3.0, "0.33", str(x))
    with pytest.raises(TypeError, match="not one number"):
        f"{x:.2f}"


@pytest.mark.parametrize("parts", [1, 3, [1, 4], [-2, 9]])
def test_split_follows_numpy(parts):
    x = np.arange(12).reshape(2, 6)
    ours = hw.split(hw.asarray(x), parts, axis=-1)
    assert [own.tolist() for own in ours] == [own.tolist() for own in np.split(x, parts, -1)]


def test_unequal_parts_are_refused():
    with pytest.raises(ValueError, match="4 equal parts"):
        hw.split(hw.ones(6), 4)


def test_the_default_device():
    best, other = hw.device(), hw.Device("cpu")
    hw.set_default_device(other)
    try:
        assert hw.ones(1).device == hw.random.normal(1, seed=0).device == other != best
    finally:
        hw.set_default_device(None)
    assert hw.ones(1).device == best


def test_a_profile_has_the_kernels_of_its_block(device):
    x = hw.ones((4, 8), device=device)
    with hw.profile(device) as kernels:
        hw.exp(x)
    hw.sum(x)
    assert [(own.step, own.duration >= 0) for own in kernels] == [("map", True)]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bik,bkj->bij", [(2, 3, 4), (2, 4, 5)]),
        ("ji", [(2, 3)]),
        ("ii", [(4, 4)]),
        ("iij->ji", [(3, 3, 2)]),
        ("i, j", [(2,), (3,)]),
        ("...ij,...jk,ki->...k", [(2, 3, 4), (1, 4, 5), (5, 3)]),
        ("a...,Za->...Z", [(2, 3, 4), (5, 1)]),
        ("ij,j->i", [(3, 0), (0,)]),
        (",i->i", [(), (2,)]),
    ],
)
def test_einsum(equation, shapes):
    for dtype in (np.float32, np.int32):
        arrays = [np.arange(math.prod(shape), dtype=dtype).reshape(shape) % 7 for shape in shapes]
        result = hw.einsum(equation, *map(hw.asarray, arrays))
        np.testing.assert_array_equal(result, np.einsum(equation, *arrays), strict=True)


def test_einsum_takes_symbolic_lengths_and_names_a_bad_equation():
    gram = hw.compile(lambda x: hw.einsum("bti,btj->ij", x, x), dynamic={"x": {1: 9}})
    for length in (3, 1, 8):
        assert gram(hw.ones((2, length, 2))).tolist() == [[2 * length] * 2] * 2
    x = hw.ones((2, 3))
    bad = {"ij": "not for 2", "i,ij": "not fit", "ij,ji": "lengths", "ij,ij->ii": "twice"}
    for equation, words in {**bad, "ij,ij->k": "no operand", "ij,i1": "letters"}.items():
        with pytest.raises(ValueError, match=words):
            hw.einsum(equation, x, x)


def test_einops():
    def run(x):
        x = einops.einsum(x, x, "a b, c b -> a b")
        y = einops.reduce(einops.rearrange(x, "a (b c) -> c a b", c=2), "c a b -> a c", "mean")
        stacked = einops.rearrange([y, y], "n a c -> a (n c)")
        return einops.pack([einops.repeat(y, "a c -> a c 3"), stacked], "a *")[0]

    x = np.arange(12, dtype="f").reshape(2, 6)
    assert run(hw.asarray(x)).tolist() == hw.compile(run)(hw.asarray(x)).tolist() == run(x).tolist()


def test_strides():
    x = hw.arange(6)
    windows = hw.as_strided(x, (2, 3), (2, 1), 1)
    hw.assign_strided(x, hw.asarray([7, 8]), [3], 2)
    assert (windows.tolist(), x.tolist()) == ([[1, 2, 3], [3, 4, 5]], [0, 1, 7, 3, 4, 8])
    for words, call in [
        ("inside", lambda: hw.as_strided(x, [2], [2**62], 1)),
        ("as many strides", lambda: hw.as_strided(x, [2], [])),
        ("twice", lambda: hw.assign_strided(x, windows, [1, 1])),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.parametrize("name", ["digamma", "erfc", "erfcx", "erfinv", "i0e", "i1e"])
def test_special_functions(name):
    x = torch.tensor([-0.9, 0.3, 0.99])
    np.testing.assert_allclose(
        getattr(hw, name)(hw.asarray(x.numpy())), getattr(torch.special, name)(x), 1e-5
    )


@pytest.mark.parametrize("name", ["j0", "j1", "k0e", "k1e", "y0", "y1"])
def test_bessel_functions(name):
    x = np.float32([0.3, 1.5, 40])
    np.testing.assert_allclose(
        getattr(hw, name)(hw.asarray(x)), getattr(scipy.special, name)(x), 1e-5
    )


@pytest.mark.parametrize(
    ("name", "theirs"), [("zeta", "zeta"), ("igamma", "gammainc"), ("igammac", "gammaincc")]
)
def test_a_function_with_no_gradient_for_its_parameter_refuses_one(name, theirs):
    function, x = getattr(hw, name), hw.asarray(2.5)
    np.testing.assert_allclose(function(3, x), getattr(scipy.special, theirs)(3, 2.5), 1e-5)
    with pytest.raises(ValueError, match="no gradient for operand 1"):
        hw.grad(lambda a: function(a, x))(x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_nextafter_steps_from_every_number_of_16_bits(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, dtype))
    x = x[~x.isnan()]
    for target in [-math.inf, 0.1, math.inf]:
        found = torch.from_dlpack(hw.nextafter(hw.from_dlpack(x), target))
        assert found.view(torch.int16).equal(x.nextafter(x.new_tensor(target)).view(torch.int16))


def test_the_derivatives_of_lgamma():
    x = hw.asarray(-2.25)
    np.testing.assert_allclose(hw.lgamma(x), math.lgamma(-2.25), 1e-5)
    np.testing.assert_allclose(hw.grad(hw.grad(hw.grad(hw.lgamma)))(x), hw.polygamma(x, 2), 1e-6)


@pytest.mark.parametrize("length", [1, 400, 4099, 1 << 16])
def test_dft_follows_numpy(length):
    pairs = np.random.default_rng(0).normal(size=(length, 2)).astype("f")
    expected = np.fft.fft(pairs.astype("d") @ [1, 1j])
    ours = np.asarray(hw.dft(hw.asarray(pairs))) @ [1, 1j]
    assert np.linalg.norm(ours - expected) <= 1e-6 * np.linalg.norm(expected)


def test_quantize_packs_a_weight_that_linear_takes():
    values = np.random.default_rng(0).standard_normal((4, 64), np.float32)
    weight, identity = hw.asarray(values, device="cpu"), hw.eye(64, device="cpu")
    for dtype, levels in [(hw.q8_0, 127), (hw.q4_0, 7)]:
        packed = hw.quantize(weight, dtype)
        error = np.abs(np.asarray(hw.nn.linear(identity, packed)).T - values).max()
        assert packed.dtype is dtype and 0 < error < np.abs(values).max() / levels
    with pytest.raises(ValueError, match="quantize"):
        hw.quantize(weight[:, :40], hw.q8_0)
