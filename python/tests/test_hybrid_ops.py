"""The ops of mixtures of experts and of hybrid models, against PyTorch."""

import heapwise as hw
import numpy as np
import pytest
import torch
import torch.nn.functional as F


def draw(*shapes):
    generator = torch.Generator().manual_seed(0)
    theirs = [torch.randn(shape, generator=generator) for shape in shapes]
    return theirs, [hw.asarray(own.numpy(), device="cpu") for own in theirs]


def assert_close(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), theirs.numpy(), atol=1e-5)


def test_tokens_go_through_the_experts_that_they_choose():
    (logits, x, gate, up), ours = draw((3, 5), (3, 1, 4), (5, 6, 4), (5, 6, 4))
    weights, experts = hw.nn.route(ours[0], 2, normalize=False)
    expected, chosen = logits.softmax(-1).topk(2)
    assert experts.tolist() == chosen.tolist()
    assert_close(weights, expected)
    gated, plain = ((own[chosen] @ x[..., None])[..., 0] for own in (gate, up))
    assert_close(hw.nn.grouped_linear(ours[1], ours[3], experts), plain)
    assert_close(hw.nn.grouped_gated(*ours[1:], experts), F.silu(gated) * plain)


def test_a_cache_follows_the_chosen_experts_eagerly_and_compiled():
    (x, weight), (our_x, our_weight) = draw((1, 1, 4), (5, 6, 4))

    def product(directory, cache, experts):
        routes = hw.nn.route_through_cache(directory, 2, experts)
        return hw.nn.cached_linear(our_x, our_weight, cache, routes)

    for function in (product, hw.compile(product)):
        directory = hw.zeros((5, 5), dtype=hw.int32, device="cpu")
        cache = hw.asarray(weight[:2].numpy().copy(), device="cpu")
        for chosen in ([[4, 1]], [[1, 4]]):
            result = function(directory, cache, hw.asarray(chosen, dtype=hw.int32, device="cpu"))
            assert_close(result, (weight[torch.tensor(chosen)] @ x[..., None])[..., 0])
        assert_close(cache, weight[[4, 1]])
        assert directory[3:].tolist() == [[0, 2, 0, 0, 1], [0, 0, 0, 0, 1]]


def test_a_gate_goes_through_two_caches():
    (x, gate, up), (our_x, *weights) = draw((1, 1, 4), (5, 6, 4), (5, 6, 4))
    experts = hw.asarray([[4, 1]], dtype=hw.int32, device="cpu")

    def product(directory, caches):
        routes = hw.nn.route_through_cache(directory, 2, experts)
        return hw.nn.cached_gated(our_x, weights, caches, routes)

    gated, plain = ((own[torch.tensor([[4, 1]])] @ x[..., None])[..., 0] for own in (gate, up))
    for function in (product, hw.compile(product)):
        directory = hw.zeros((5, 5), dtype=hw.int32, device="cpu")
        # The second is the older.
        caches = [hw.asarray(own[:2].numpy().copy(), device="cpu") for own in (up, gate)][::-1]
        assert_close(function(directory, caches), F.silu(gated) * plain)
        assert_close(caches[0], gate[[4, 1]])
        assert_close(caches[1], up[[4, 1]])
    with pytest.raises(ValueError, match="one tensor is given for two"):
        product(directory, [caches[0]] * 2)


def test_recurrent_ops_move_their_states_on():
    past = hw.asarray([4], dtype=hw.int32, device="cpu")
    (state, x, weight), ours = draw((1, 2, 3), (1, 5, 3), (3, 3))
    expected = F.conv1d(torch.cat([state, x], 1).mT, weight[:, None], groups=3).mT
    assert_close(hw.nn.causal_conv1d(*ours, past=past), expected)
    assert_close(ours[0], x[:, -2:])

    (state, q, k, v, decay, beta), ours = draw((1, 1, 4, 4), *[(1, 1, 1, 4)] * 3, *[(1, 1, 1)] * 2)
    result = hw.nn.gated_delta_rule(*ours[:4], decay=ours[4], beta=ours[5], past=past, scale=0.5)
    state = decay.exp() * state
    state = state + beta * (v.mT - state @ k.mT) @ k
    assert_close(result, 0.5 * q @ state.mT)
    assert_close(ours[0], state)


def test_partial_rope_turns_the_start_of_each_head():
    (q, _), (ours, frequencies) = draw((1, 2, 1, 6), (2,))
    positions = hw.asarray([[3, 4]], dtype=hw.int32, device="cpu")
    turned, _ = hw.nn.partial_rope(ours, ours, frequencies, positions)
    start, _ = hw.nn.rope(ours[..., :4], ours[..., :4], frequencies, positions)
    assert_close(turned, torch.cat([torch.from_numpy(np.array(start)), q[..., 4:]], -1))
