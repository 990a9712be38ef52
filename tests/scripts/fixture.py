#!/usr/bin/env python3
"""Makes data/oracle.safetensors: what PyTorch, NumPy and SciPy give for a row of each op.

Each entry names a row of the suite, and repeats that row's formula on small inputs of its own.
Needs torch, numpy, scipy and safetensors.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

FIXTURE: dict[str, Tensor] = {}
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 0.5, -2.0, 2.5, 3.0, -0.3, 1e-4]


def add(row: str, formula: Callable[..., Any], *inputs: Tensor, states: int = 0) -> None:
    """Computes in f64. The last `states` inputs are state, and the last results their new values."""
    results = formula(*(x.double() if x.is_floating_point() else x for x in inputs))
    split = len(inputs) - states
    outputs = results if isinstance(results, (list, tuple)) else [results]
    for role, arrays in [("input", inputs[:split]), ("state", inputs[split:]), ("output", outputs)]:
        for index, array in enumerate(arrays):
            copy = torch.tensor(np.array(np.asarray(array), order="C"))
            FIXTURE[f"{row}/{role}/{index}"] = copy


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: function(*(x.numpy() for x in inputs))


def reals(*shape: int) -> Tensor:
    return torch.randn(shape)


def integers(low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, dtype=torch.int32)


def truths(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.5


def ties(*shape: int) -> Tensor:
    x = integers(-2, 3, *shape).float()
    x.view(-1)[[1, 3]] = math.nan
    return x


def elementwise() -> None:
    x = torch.tensor(SPECIAL)
    column = x[[0, 2, 4, 6, 8, 11], None]
    functions = """reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 asin acos atan sinh cosh tanh
        asinh acosh atanh erf sigmoid sin cos tan signbit negative abs square floor ceil trunc round
        relu isnan isinf isfinite"""
    for name in functions.split():
        add(f"::{name}::edges", getattr(torch, name), x)
    add("::sign::edges", np.sign, x)
    for name in ["softplus", "silu", "gelu"]:
        add(f"::{name}::edges", getattr(F, name), x[x.isfinite()])
    add("gelu_tanh::edges", lambda x: F.gelu(x, approximate="tanh"), x[x.isfinite()])
    add("leaky_relu::edges", lambda x: F.leaky_relu(x, 0.125), x)
    add("::elu::edges", lambda x: F.elu(x, 1.5), x)
    binary = """add subtract multiply divide hypot logaddexp atan2 copysign remainder fmod pow maximum
        minimum not_equal less less_equal greater greater_equal"""
    for name in binary.split():
        add(f"::{name}::edges", getattr(torch, name), column, x)
    add("::equal::edges", torch.eq, column, x)
    add("clip::edges", lambda x, low: np.clip(x.numpy(), low.numpy(), 7), column, x)

    n, divisors = torch.tensor([[-7], [0], [7], [-(2**31)]]).int(), torch.tensor([3, -3, 5]).int()
    add("floor_divide::edges", torch.floor_divide, n, divisors)
    add("trunc_divide::edges", lambda a, b: torch.div(a, b, rounding_mode="trunc"), n, divisors)
    add("floor_divide::by_a_number", lambda x: x // 3, reals(9) * 10)
    add("remainder::by_a_number", lambda n: n % 7, n)
    add(
        "pow::small_exponents", torch.pow, integers(-3, 4, 7, 1), torch.tensor([-1, 0, 3, 40]).int()
    )
    for name in ["and", "or", "xor"]:
        add(f"bitwise_{name}::edges", getattr(torch, f"bitwise_{name}"), n, divisors)
        add(f"logical_{name}::edges", getattr(torch, f"logical_{name}"), truths(9), truths(9))
    for name in ["left", "right"]:
        shift = getattr(np, f"{name}_shift")
        add(f"bitwise_{name}_shift::edges", shift, n, torch.tensor([0, 5, 31, 32, -1]).int())
    add("bitwise_invert::edges", torch.bitwise_not, n)
    add("logical_not::edges", torch.logical_not, truths(5))
    add("where::three_shapes", torch.where, truths(2, 1, 3), reals(2, 1), reals(3))
    add("astype::narrows_to_nearest::f32_f16", lambda x: x.half(), torch.cat([x, x * 3e4]))
    add("astype::integers_wrap::i64_i32", lambda n: n.int(), n.long() * 3)
    add("astype::to_bytes::f32_bool", lambda x: x.bool(), x)


def reductions() -> None:
    add("sum::axes_apart", lambda x: x.sum((0, -2)), reals(2, 2, 3, 2))
    add("sum::columns", lambda n: n.sum(0, keepdim=True), integers(2**30, 2**31, 5, 2))
    add("::prod::columns", lambda x: x.prod(0), reals(4, 3))
    add("::max::nan_wins", lambda x: x.amax(1), ties(4, 5))
    add("::min::nan_wins", lambda x: x.amin(0), ties(4, 5))
    add("argmax::first_of_ties", lambda x: x.argmax(-1), ties(4, 9))
    add("argmin::first_of_ties", lambda x: x.argmin(0), ties(9, 4))
    add("any::rare", lambda x: x.any(1), truths(9, 2))
    add("all::rare", lambda x: x.all(0), truths(2, 9))
    add("cumulative_sum::short", lambda x: x.cumsum(1), reals(2, 4, 2))
    add("cumulative_prod::columns", lambda x: x.cumprod(0), reals(4, 2))
    add("mean::sum_past_f16", lambda x: x.mean(1), reals(2, 5))
    add("var::large_mean", lambda x: x.var((0, 2), correction=1, keepdim=True), reals(2, 2, 3))
    add("std::columns", lambda x: x.std(0, correction=0), reals(5, 2))
    norm = torch.linalg.vector_norm
    add(
        "vector_norm::other_orders",
        lambda x: [norm(x, 1, 0, True), norm(x, 3, 1), norm(x, math.inf)],
        reals(3, 4),
    )


def assigned(x: Tensor, value: Tensor) -> list[Tensor]:
    y = x.clone()
    y[::2, 1::3] = value
    return [y, x]


def rearrangements() -> None:
    add("transpose_ragged_tiles", lambda x: x.T, reals(2, 3))
    add("transpose::more_rows_than_one_dispatch", lambda x: x.T, reals(2, 3))
    add("flatten_after_transpose", lambda x: x.T.reshape(693), integers(0, 256, 21, 33).byte())
    add("permute_is_not_its_inverse", lambda x: x.permute(2, 0, -1, 1), reals(2, 3, 2, 2))
    add("last_token_at_an_odd_byte", lambda x: x[:, 49], integers(0, 256, 2, 50, 3).byte())
    add(
        "broadcast_then_reshape",
        lambda x: x.broadcast_to(2, 19, 3, 9).reshape(114, 9),
        integers(0, 256, 19, 1, 9).byte(),
    )
    add("slice::steps", lambda x: x[-2, 1:-1:3, ::2], reals(2, 6, 3))
    add("slice::backwards", lambda x: x.numpy()[-2:3:-4, ::-1], reals(13, 2))
    add("slice::past_the_ends", lambda x: [x.numpy()[-99:99:7, 99:-99:-5], x[5:2]], reals(8, 6))
    add("assign::every_third_byte", assigned, reals(3, 5), reals(2))
    add("expand_dims::at_the_end", lambda x: [x.unsqueeze(-1), x.unsqueeze(1)], reals(2, 3))
    add("squeeze::two_axes", lambda x: x.squeeze((0, -1)), reals(1, 3, 1))
    add("concat::odd_lengths", lambda *x: torch.cat(x, 1), reals(2, 1, 2), reals(2, 3, 2))
    add("stack::one_tensor_twice", lambda x: torch.stack([x, x], -1), reals(2, 3))
    add("split::with_an_empty_part", lambda x: x.split([3, 0, 28], -1), reals(31))
    add("unstack::middle_axis", lambda x: x.unbind(1), reals(2, 3, 2))
    add("repeat::middle_axis", lambda x: [x.repeat_interleave(3, 1), x[:0]], reals(2, 2, 2))
    add("tile::more_counts_than_axes", lambda x: x.tile(2, 1, 3), reals(2, 2))
    add("flip::two_axes", lambda x: x.flip(0, -1), reals(2, 2, 3))
    add("roll::both_ways", lambda x: [x.roll(-33, 1), x.roll(2, 0)], reals(3, 5))
    add("::pad::last_two_axes", lambda x: F.pad(x, (2, 3, 1, 0), value=1), reals(1, 2, 2))
    add("pad_edge::last_two_axes", lambda x: np.pad(x, [(9, 0), (2, 3)], "edge"), reals(2, 2))
    add("pad_reflect::last_two_axes", lambda x: np.pad(x, [(2, 1), (0, 3)], "reflect"), reals(3, 4))
    add("tril::hides_nan", lambda x: x.tril(-1), ties(2, 3, 4))
    add("triu::above_the_diagonal", lambda x: x.triu(2), reals(3, 5))


def indices() -> None:
    add("take::middle_axis", lambda x, i: x[:, i], reals(2, 4, 2), integers(-4, 4, 2, 3))
    add(
        "take_along_axis::both_broadcast",
        lambda x, i: np.take_along_axis(x.numpy(), i.numpy(), 2),
        reals(1, 2, 5),
        integers(-5, 5, 3, 1, 2),
    )
    places, parts = integers(0, 3, 4, 4).long(), torch.tensor([2, 0, 2])
    add("scatter::last_wins", lambda x, i, v: x.scatter(1, i, v), reals(4, 4), places, reals(4, 4))
    add("::many_to_one", lambda x, i, v: x.scatter_add(0, i, v), reals(4, 4), places, reals(4, 4))
    add("index_copy", lambda x, i, v: x.index_copy(1, i, v), reals(2, 4, 2), parts, reals(2, 3, 2))
    add("index_add", lambda x, i, v: x.index_add(0, i, v), reals(4, 2), parts, reals(3, 2))
    add("sort::nan_last", lambda x: x.sort(-1).values, ties(2, 7))
    add(
        "ties_keep_their_order",
        lambda x: x.argsort(dim=0, descending=True, stable=True),
        ties(7, 2),
    )
    add("top_k::of_many_tiles", lambda x: list(x.topk(40, -1)), reals(45))


def creation() -> None:
    like, byte = reals(1), torch.zeros(1, dtype=torch.uint8)
    add("zeros::odd_length", lambda x: x.new_zeros(3, 67), byte)
    add("ones::odd_length", lambda x: x.new_ones(3, 67), byte)
    add("full::no_axes", lambda x: x.new_full((), 1), like)
    add("eye::off_the_diagonal", lambda _: np.eye(17, 21, -2, np.uint8), byte)
    add("arange::downwards", lambda _: np.arange(120, -1, -7).astype(np.uint8), byte)
    add("arange::fractions", lambda _: np.arange(-1.5, 30.05, 0.1), like)
    add("linspace::ends_are_exact", lambda _: np.linspace(-0.3, 7.1, 301), like)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float = 0.3) -> Tensor:
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    result = F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True)
    return result.transpose(1, 2)


def rotate(x: Tensor, frequencies: Tensor, past: Tensor, interleaved: bool) -> Tensor:
    """Multiplies each pair, as a complex number, by a turn."""
    angles = (past[:, None] + torch.arange(x.shape[1]))[..., None, None] * frequencies
    pairs = x.unflatten(-1, (-1, 2)) if interleaved else x.unflatten(-1, (2, -1)).mT
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.exp(1j * angles))
    return (turned if interleaved else turned.mT).flatten(-2)


def decoder() -> None:
    sequences = reals(2, 3, 4, 2), reals(2, 5, 2, 2), reals(2, 5, 2, 2)
    past, seen = torch.tensor([2, 0]).int(), truths(2, 1, 3, 5)
    seen[0, 0, 0] = False
    after = torch.arange(5) <= (past[:, None] + torch.arange(3))[:, None, :, None]
    add("a_bias_for_each_head", attend, *sequences, reals(4, 1, 5))
    add("bools_that_may_hide_every_key", attend, *sequences, seen)
    causal = torch.ones(3, 5).tril(2).bool()
    add(
        "values_of_another_width",
        lambda q, k, v: attend(q, k, v, causal),
        *sequences[:2],
        reals(2, 5, 2, 3),
    )
    scale = float(np.float32(0.9) / np.sqrt(np.float32(128)))
    add("prefill_after_a_past", lambda q, k, v, _: attend(q, k, v, after, scale), *sequences, past)
    q, k, frequencies = reals(2, 2, 2, 4), reals(2, 2, 1, 4), torch.tensor([1.0, 0.125])
    for row, interleaved in [("rope::half_split", False), ("rope::interleaved", True)]:
        turned = [rotate(x.double(), frequencies.double(), past, interleaved) for x in (q, k)]
        add(row, lambda *_, both=turned: both, q, k, k, frequencies, reals(4), reals(4), past)
    add(
        "write_cache::one_token",
        lambda rows, past, cache: cache.index_put((torch.arange(2), past), rows[:, 0]),
        reals(2, 1, 1, 2),
        past,
        reals(2, 3, 1, 2),
        states=1,
    )
    add(
        "scattered_slots",
        lambda rows, slots, cache: cache.index_put((slots // 2, slots % 2), rows),
        torch.arange(8.0).reshape(2, 2, 1, 2),
        torch.tensor([[5, 0], [2, 3]], dtype=torch.int32),
        -torch.arange(12.0).reshape(3, 2, 1, 2),
        states=1,
    )
    add("follows_the_last_id_only", lambda p: [p[:, -1:] + 1, p], integers(0, 9, 2, 3), states=1)
    add(
        "greedy_over_a_vocabulary",
        lambda x, _: [x.argmax(1).int(), x.log_softmax(1).amax(1)],
        reals(2, 7),
        past,
    )
    add(
        "batch_of_tokens", lambda table, i: F.embedding(i, table), reals(4, 2), integers(0, 4, 2, 3)
    )
    add("gated::silu", lambda gate, up: F.silu(gate) * up, reals(7), reals(7))
    add(
        "gated::gelu_in_its_tanh_form", lambda g, u: F.gelu(g, approximate="tanh") * u, *reals(2, 7)
    )


def layers() -> None:
    add("matmul::both_batches_broadcast", torch.matmul, reals(2, 1, 2, 3), reals(3, 3, 2))
    add("matmul::integers_wrap", torch.matmul, integers(0, 2**30, 2, 3), integers(-9, 9, 2, 3, 2))
    add("matmul::vectors", lambda v, m: [v @ m, m @ v, v @ v], reals(3), reals(2, 3, 3))
    add("linear::matvec", F.linear, reals(1, 2, 3), reals(4, 3))
    add("linear_with_bias::tiles", F.linear, reals(2, 2, 3), reals(4, 3), reals(4))
    add("linear_to_f32::a_batch", F.linear, reals(2, 2, 3), reals(4, 3))
    add("softmax::middle_axis", lambda x: x.softmax(1), reals(2, 3, 2))
    add("log_softmax::stays_finite", lambda x: x.log_softmax(1), reals(2, 4))
    add("rms_norm::odd_width", lambda x, w: F.rms_norm(x, [4], w, 1e-5), reals(2, 4), reals(4))
    add("layer_norm::large_mean", lambda x, *w: F.layer_norm(x, [4], *w), reals(2, 4), *reals(2, 4))
    add("group_norm", lambda x, *w: F.group_norm(x, 3, *w, 0.01), reals(2, 6, 2), *reals(2, 6))
    add("batch_norm", lambda *x: F.batch_norm(*x, eps=0.01), reals(2, 3, 2), *reals(4, 3).abs())


def images() -> None:
    uneven: dict[str, Any] = {"stride": (2, 3), "padding": (0, 1), "dilation": (3, 2)}
    image, line = reals(1, 1, 7, 6), reals(1, 4, 9)
    add("three_by_three", lambda *x: F.conv2d(*x, padding=1), image, reals(2, 1, 3, 3), reals(2))
    add(
        "groups_and_uneven_window",
        lambda *x: F.conv2d(*x, groups=3, **uneven),
        reals(1, 6, 6, 6),
        reals(6, 2, 2, 3),
    )
    add(
        "conv1d::stride_of_two", lambda *x: F.conv1d(*x, 2, 2, 1, 2), line, reals(2, 2, 5), reals(2)
    )
    add("max_pool2d::nan_wins", lambda x: F.max_pool2d(x, (2, 3), **uneven), ties(1, 1, 7, 6) - 5)
    add("max_pool1d::overlapping", lambda x: F.max_pool1d(x, 4, 3), line)
    add("avg_pool2d::padding_counts", lambda x: F.avg_pool2d(x, (3, 2), 2, 1), image)
    add("avg_pool1d::sum_past_f16", lambda x: F.avg_pool1d(x, 5, 2), line)
    add("resize::nearest", lambda x: F.interpolate(x, (16, 11)), image)
    add(
        "resize::bilinear",
        lambda x: F.interpolate(x, (16, 11), mode="bilinear"),
        reals(1, 1, 3, 19),
    )
    add("resize::corners", lambda x: F.interpolate(x, (1, 40), None, "bilinear", True), image)
    add(
        "resize::bicubic",
        lambda x: [
            F.interpolate(x, (16, 44), mode="bicubic"),
            F.interpolate(x, (3, 11), mode="bicubic", align_corners=True),
        ],
        image,
    )
    add(
        "adaptive_avg_pool::overlapping",
        lambda x: [F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool3d(x, (5, 4, 7))],
        reals(1, 2, 8, 9),
    )
    add(
        "adaptive_max_pool::nan_wins",
        lambda x: [F.adaptive_max_pool2d(x, size) for size in [(3, 7), (5, 30)]],
        ties(1, 1, 6, 9),
    )
    ties_of_eight = torch.tensor([-1.25, 0.0, 0.25, -1.0, 1.0, 1.5, -3.5, 0.5, 0.75, 0.0])
    for name, mode, source, grid in [
        ("bilinear", "bilinear", image, 1.5 * reals(1, 3, 4, 2)),
        ("bicubic", "bicubic", image, 1.5 * reals(1, 3, 4, 2)),
        ("nearest_at_ties", "nearest", reals(1, 1, 1, 8), ties_of_eight.view(1, 1, 5, 2)),
    ]:
        add(f"grid_sample::{name}", functools.partial(grids, mode), source, grid)


def grids(mode: str, x: Tensor, grid: Tensor) -> list[Tensor]:
    paddings = ["zeros", "border", "reflection"]
    return [F.grid_sample(x, grid, mode, own, align) for own in paddings for align in [False, True]]


def volumes_and_transposes() -> None:
    uneven: dict[str, Any] = {"stride": (2, 1, 4), "padding": (1, 2, 0), "dilation": (1, 3, 2)}
    volume = reals(1, 2, 3, 3, 7)
    add(
        "conv3d::uneven_volume",
        lambda *x: F.conv3d(*x, groups=2, **uneven),
        volume,
        reals(2, 1, 3, 2, 2),
        reals(2),
    )
    add("max_pool3d::uneven", lambda x: F.max_pool3d(x, (3, 2, 2), 2, 1), volume)
    add("avg_pool3d::uneven", lambda x: F.avg_pool3d(x, (3, 2, 2), 2, 1), volume)
    add(
        "conv_transpose1d::vocoder",
        lambda *x: F.conv_transpose1d(*x, 4, 2),
        reals(1, 2, 3),
        reals(2, 2, 8),
        reals(2),
    )
    add(
        "conv_transpose2d::uneven_phases",
        lambda *x: F.conv_transpose2d(*x, None, (2, 3), (0, 1), (2, 1), 3, (3, 2)),
        reals(1, 3, 2, 2),
        reals(3, 1, 3, 4),
    )
    add(
        "conv_transpose3d::shared_factor",
        lambda *x: F.conv_transpose3d(*x, output_padding=(1, 0, 3), groups=2, **uneven),
        reals(1, 2, 2, 3, 2),
        reals(2, 1, 2, 2, 3),
    )


def losses() -> None:
    targets = torch.tensor([[2, -100, 0], [4, 4, 1]], dtype=torch.int32)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.movedim(-1, 1), targets.long(), reduction="none")

    add("cross_entropy::rows", loss, reals(2, 3, 5), targets)
    add(
        "linear_cross_entropy::one_part",
        lambda x, weight, targets: loss(F.linear(x, weight), targets),
        reals(2, 3, 4),
        reals(5, 4),
        targets,
    )


def assigned_by_strides(x: Tensor, values: Tensor) -> list[Tensor]:
    return [x.as_strided_scatter(values, values.shape, (3, 50), 7), x]


def strides_and_statistics() -> None:
    for name in ["erfc", "erfinv", "lgamma", "digamma"]:
        add(f"::{name}::edges", getattr(torch, name), torch.tensor([*SPECIAL, -2.5, 0.99]))
    line = integers(0, 256, 240).byte()
    sides: list[Any] = ["left", "right"]
    add(
        "as_strided::overlapping_windows",
        lambda x: [x.as_strided((20, 2, 7), (3, 0, 29), 5), x.new_zeros(0, 4)],
        line,
    )
    add("assign_strided::across_the_rows", assigned_by_strides, line, line[:6].view(2, 3))
    add(
        "searchsorted::ties_and_nan",
        lambda x, values: [
            np.sort(x[0].numpy()).searchsorted(values.numpy(), side) for side in sides
        ],
        ties(1, 7),
        ties(1, 9),
    )


def signals() -> None:
    left, right = torch.arange(12.0).view(2, 3, 2), torch.arange(24.0).view(2, 3, 4)
    add("einsum::batch_in_the_middle", lambda *x: torch.einsum("ibk,kbj->jbi", *x), left, right)
    x = torch.tensor([0.0, 1e-4, -0.3, 0.5, 2.5, -7.75, 9.0, 40.5, -50.25, math.nan])
    for name in ["erfcx", "i0e", "i1e"]:
        add(f"::{name}::edges", getattr(torch.special, name), x[x != -50.25])
    add("polygamma::edges", lambda x: [x.polygamma(1), x.polygamma(4)], x)
    for name in ["j0", "j1", "y0", "y1", "k0e", "k1e"]:
        add(f"::{name}::edges", on_arrays(getattr(scipy.special, name)), x)
    shapes = torch.tensor([[0.0], [1e-6], [0.3], [1.0], [2.0], [3.5], [38.0]])
    for name, function in [
        ("igamma", scipy.special.gammainc),
        ("igammac", scipy.special.gammaincc),
    ]:
        add(f"::{name}::edges", on_arrays(function), shapes, x)
    add("zeta::edges", on_arrays(scipy.special.zeta), shapes, x)
    ends = torch.tensor([*SPECIAL, torch.finfo().max, torch.finfo().tiny])
    add("nextafter::edges", lambda a, b: a.float().nextafter(b.float()), ends[:, None], ends)

    def transforms(pairs: Tensor) -> list[Tensor]:
        x = torch.view_as_complex(pairs)
        results = torch.fft.fft(x, dim=0), torch.fft.ifft(x, norm="forward")
        return [torch.view_as_real(own) for own in results]

    add("dft::one_matmul", transforms, reals(3, 4, 2))


def delta_rule(*operands: Tensor) -> list[Tensor]:
    q, k, v, decay, beta, _, state = operands
    q, k = (own.repeat_interleave(v.shape[2] // own.shape[2], 2) for own in (q, k))
    results = []
    for token in range(q.shape[1]):
        state = state * decay[:, token, :, None, None].exp()
        error = v[:, token] - torch.einsum("bhvk,bhk->bhv", state, k[:, token])
        state = state + torch.einsum("bh,bhv,bhk->bhvk", beta[:, token], error, k[:, token])
        results.append(0.25 * torch.einsum("bhvk,bhk->bhv", state, q[:, token]))
    return [torch.stack(results, 1), state]


def experts_and_recurrences() -> None:
    def routed(logits: Tensor, k: int, normalize: bool) -> list[Tensor]:
        weights, ids = logits.softmax(-1).topk(k)
        return [weights / weights.sum(-1, keepdim=True) if normalize else weights, ids.int()]

    def grouped(x: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
        return (weight[ids] @ x[..., None])[..., 0]

    def convolved(x: Tensor, weight: Tensor, _: Tensor, state: Tensor) -> list[Tensor]:
        joined = torch.cat([state, x], 1)
        return [F.conv1d(joined.mT, weight[:, None], groups=len(weight)).mT, joined[:, -2:]]

    add("route::over_the_chosen", lambda logits: routed(logits, 3, True), reals(2, 5))
    add("route::over_all", lambda logits: routed(logits, 2, False), reals(2, 5))
    ids, up, gate = integers(0, 3, 2, 2), reals(3, 2, 3), reals(3, 2, 3)
    add("grouped_linear::one_token", grouped, reals(2, 2, 3), ids, up)
    add(
        "grouped_gated::one_token",
        lambda x, ids, up, gate: F.silu(grouped(x, ids, gate)) * grouped(x, ids, up),
        *(reals(2, 1, 3), ids, up, gate),
    )
    past = torch.tensor([3]).int()
    sequences = reals(1, 3, 2, 2), reals(1, 3, 2, 2), reals(1, 3, 4, 3)
    gates, state = (-reals(1, 3, 4).abs(), reals(1, 3, 4).sigmoid()), reals(1, 4, 3, 2)
    add("gated_delta_rule::one_token", delta_rule, *sequences, *gates, past, state, states=1)
    operands = reals(1, 3, 2), reals(2, 3), past, reals(1, 2, 2)
    add("causal_conv1d::one_token", convolved, *operands, states=1)
    q, frequencies, past = reals(2, 2, 1, 6), torch.tensor([1.0, 0.125]), past.repeat(2)
    part = rotate(q[..., :4].double(), frequencies.double(), past, False)
    turned = [torch.cat([part, q[..., 4:]], -1)] * 2
    add(
        "partial_rope::a_quarter", lambda *_: turned, q, q, q, frequencies, reals(6), reals(6), past
    )


def main() -> None:
    torch.manual_seed(0)
    for family in [
        elementwise,
        reductions,
        rearrangements,
        indices,
        creation,
        decoder,
        layers,
        images,
        volumes_and_transposes,
        losses,
        strides_and_statistics,
        signals,
        experts_and_recurrences,
    ]:
        family()
    versions = {
        "made_with": ", ".join(f"{own.__name__} {own.__version__}" for own in (torch, np, scipy))
    }
    save_file(FIXTURE, Path(__file__).parents[1] / "data" / "oracle.safetensors", versions)


if __name__ == "__main__":
    main()
