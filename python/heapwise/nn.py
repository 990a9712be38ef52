"""Layers and activations."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from . import _native, _temporaries
from ._creation import lengths
from ._dtypes import DType, float32
from ._elementwise import float_function
from ._tensor import Tensor, binary, checked, handle, of_float, unary

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "attention",
    "attention_backward",
    "attention_with_lse",
    "avg_pool",
    "batch_norm",
    "cached_gated",
    "cached_linear",
    "causal_conv1d",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gated",
    "gated_delta_rule",
    "gelu",
    "grid_sample",
    "group_norm",
    "grouped_gated",
    "grouped_linear",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "max_pool",
    "partial_rope",
    "relu",
    "resize",
    "rms_norm",
    "rope",
    "route",
    "route_through_cache",
    "sample",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "write_cache",
    "write_paged_cache",
]

_Sizes: TypeAlias = int | Sequence[int]
_Activation: TypeAlias = Literal["silu", "gelu_tanh"]

sigmoid = float_function("sigmoid", "`1 / (1 + e**-x)`.")
silu = float_function("silu", "`x * sigmoid(x)`.")
softplus = float_function("softplus", "`log(1 + e**x)`.")


def _optional(x: Tensor | None) -> _native.Tensor | None:
    return None if x is None else handle(x)


def relu(x: Tensor, /) -> Tensor:
    """`maximum(x, 0)`."""
    return unary("relu", x)


def leaky_relu(x: Tensor, /, slope: float = 0.01) -> Tensor:
    """`x` from 0 up, and `x * slope` below."""
    return binary("leaky_relu", x, slope)


def elu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """`x` from 0 up, and `alpha * (e**x - 1)` below."""
    return binary("elu", x, alpha)


def gelu(x: Tensor, /, *, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution's share below it, or that by a hyperbolic tangent."""
    return of_float("gelu_tanh" if approximate else "gelu", x)


def gated(gate: Tensor, up: Tensor, /, activation: _Activation = "silu") -> Tensor:
    """`activation(gate) * up`, which `compile` fuses into the two `linear` layers that make them."""
    return Tensor(_native.gated(handle(gate), handle(up), activation))


def route(logits: Tensor, k: int, /, *, normalize: bool = True) -> tuple[Tensor, Tensor]:
    """Top-k routing: the float32 weights and the int32 experts of the `k` greatest logits.

    The weights are the softmax of those logits, or without `normalize` their part of that of all.
    """
    weights, experts = _native.route(handle(logits), k, normalize)
    return Tensor(weights), Tensor(experts)


def grouped_linear(x: Tensor, weight: Tensor, experts: Tensor, /) -> Tensor:
    """Each row of `x` times the transpose of its own expert of `[all experts, n, k]`.

    `x` has the axes of the int32 `experts`, or 1 in place of some, and then `k`. Only the chosen
    experts are read, and an id that names none gives zeros. The weight may be quantised.
    """
    return Tensor(_native.grouped_linear(handle(x), handle(weight), handle(experts), None))


def grouped_gated(
    x: Tensor, gate: Tensor, up: Tensor, experts: Tensor, /, activation: _Activation = "silu"
) -> Tensor:
    """`gated` of the `grouped_linear`s with `gate` and with `up`, in one kernel."""
    gating = handle(gate), activation
    return Tensor(_native.grouped_linear(handle(x), handle(up), handle(experts), gating))


def route_through_cache(directory: Tensor, slots: int, experts: Tensor, /) -> tuple[Tensor, Tensor]:
    """Looks up the chosen `experts` in a cache of `slots`, which keeps those chosen most of late.

    Give the result to `cached_linear` once for each of their matrices. `directory` is int32
    `[5, all experts]`, starts as zeros, and changes in place. Its last two rows count each
    expert's hits and misses.
    """
    _temporaries.refuse(directory, _temporaries.AS_ARGUMENT)
    places, moves = _native.route_through_cache(handle(directory), slots, handle(experts))
    return Tensor(places), Tensor(moves)


def cached_linear(
    x: Tensor, weight: Tensor, cache: Tensor, routes: tuple[Tensor, Tensor], /
) -> Tensor:
    """`grouped_linear` that reads of `weight` only the chosen experts which are not in `cache`.

    `cache` is `[slots, n, k]`, starts as a copy of the first experts of `weight`, and changes in
    place. After an error, start it and the directory afresh.
    """
    _temporaries.refuse(cache, _temporaries.AS_ARGUMENT)
    operands = [handle(own) for own in (x, weight, *routes)]
    return Tensor(_native.cached_linear(handle(cache), operands))


def cached_gated(
    x: Tensor,
    weights: tuple[Tensor, Tensor],
    caches: tuple[Tensor, Tensor],
    routes: tuple[Tensor, Tensor],
    /,
    activation: _Activation = "silu",
) -> Tensor:
    """`gated` of two `cached_linear`s in one kernel. The gate's weight and cache come first."""
    for cache in caches:
        _temporaries.refuse(cache, _temporaries.AS_ARGUMENT)
    operands = [handle(own) for own in (x, *weights, *routes)]
    return Tensor(_native.cached_gated([handle(own) for own in caches], operands, activation))


def gated_delta_rule(
    state: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    decay: Tensor,
    beta: Tensor,
    past: Tensor,
    scale: float,
    tiles_heads: bool = False,
) -> Tensor:
    """For each token: `S = exp(decay) S`, `S += beta (v - S k) k.T`, and the result `scale S q`.

    `q`, `k` and `v` are `[batch, tokens, heads, width]`, and `decay` and `beta` have the first three
    axes of `v`. `state` is float32 `[batch, heads of v, width of v, width of k]`, and changes in
    place. It starts from zeros at position 0, and a token with `past[b] + t < 0` is skipped.
    Neighbouring heads of `v` share one of `k`, or with `tiles_heads` head `h` uses `h % heads of k`.
    """
    _temporaries.refuse(state, _temporaries.AS_ARGUMENT)
    operands = [handle(own) for own in (q, k, v, decay, beta, past)]
    return Tensor(_native.gated_delta_rule(handle(state), operands, scale, tiles_heads))


def causal_conv1d(state: Tensor, x: Tensor, weight: Tensor, /, *, past: Tensor) -> Tensor:
    """Convolves each channel of `[batch, tokens, channels]` with its row of `[channels, taps]`.

    `state` holds the `taps - 1` tokens before these, and changes in place. Positions count as in
    `gated_delta_rule`.
    """
    _temporaries.refuse(state, _temporaries.AS_ARGUMENT)
    return Tensor(_native.causal_conv1d(handle(state), [handle(x), handle(weight), handle(past)]))


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """Exponentials that add up to 1 along an axis."""
    return Tensor(_native.softmax(handle(x), axis, False))


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that would be 0."""
    return Tensor(_native.softmax(handle(x), axis, True))


def rms_norm(x: Tensor, weight: Tensor, /, *, eps: float = 1e-6) -> Tensor:
    """`x * weight / sqrt(mean(x**2) + eps)` along the last axis."""
    return Tensor(_native.normalize("rms", handle(x), handle(weight), None, eps))


def layer_norm(
    x: Tensor, /, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Brings the last axis to mean 0 and variance 1, then scales and shifts it."""
    return Tensor(_native.normalize("layer", handle(x), _optional(weight), _optional(bias), eps))


def group_norm(
    x: Tensor,
    groups: int,
    /,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """As `layer_norm`, over each group of the channels of `[batch, channels, ...]`."""
    return Tensor(_native.normalize(groups, handle(x), _optional(weight), _optional(bias), eps))


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    /,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the channels of `[batch, channels, ...]` by stored statistics."""
    norm = handle(mean), handle(variance)
    return Tensor(_native.normalize(norm, handle(x), _optional(weight), _optional(bias), eps))


def dropout(x: Tensor, probability: float, /, key: Tensor) -> Tensor:
    """Zeroes each element with this probability, and scales the others so that the mean stays.

    One key always drops the same elements, so give it `random.next_key(key)`.
    """
    return Tensor(_native.dropout(handle(x), probability, handle(key)))


def embedding(table: Tensor, ids: Tensor, /) -> Tensor:
    """The rows of a table, which may be quantised."""
    return Tensor(_native.embedding(handle(table), handle(ids)))


def linear(
    x: Tensor, weight: Tensor, /, bias: Tensor | None = None, *, dtype: DType | None = None
) -> Tensor:
    """`x @ weight.T + bias`, in the dtype of `x`. The weight may be quantised.

    With no bias, `dtype` may be float32, which keeps the sums as they are, as logits need.
    """
    widens = dtype is not None and dtype is not checked(x).dtype
    if widens and (dtype is not float32 or bias is not None):
        raise ValueError(f"`dtype` may be that of `x`, or float32 with no bias, but not {dtype}")
    return Tensor(_native.linear(handle(x), handle(weight), _optional(bias), widens))


def cross_entropy(logits: Tensor, targets: Tensor, /) -> Tensor:
    """`-log_softmax(logits)[target]` for each row along the last axis, in float32.

    A negative target marks a row to ignore, whose loss is 0. Logits of 16 bits are never copied.
    """
    return Tensor(_native.cross_entropy(handle(logits), None, handle(targets)))


def linear_cross_entropy(x: Tensor, weight: Tensor, targets: Tensor, /) -> Tensor:
    """The `cross_entropy` of `x @ weight.T`, with the logits of at most 8,192 classes at a time."""
    return Tensor(_native.cross_entropy(handle(x), handle(weight), handle(targets)))


def write_cache(cache: Tensor, rows: Tensor, past: Tensor, /) -> None:
    """Sets `cache[b, past[b] + t] = rows[b, t]` in place, and skips rows outside the KV cache.

    `cache` is `[batch, capacity, heads, width]`, and `past` an int32 `[batch]`. A cache of `zeros`
    in q8_0 packs its rows, and `attention` reads it so.
    """
    _temporaries.refuse(cache, _temporaries.AS_ARGUMENT)
    _native.write_cache(handle(cache), handle(rows), handle(past), False)


def write_paged_cache(cache: Tensor, rows: Tensor, slots: Tensor, /) -> None:
    """Writes `rows[b, t]` in place to a paged KV cache, `[blocks, block_len, heads, width]`.

    `slots` is an int32 `[batch, tokens]`. Slot `s` is row `s % block_len` of block `s // block_len`,
    and one outside the cache, such as -1, is skipped. No two tokens may have one slot.
    """
    _temporaries.refuse(cache, _temporaries.AS_ARGUMENT)
    _native.write_cache(handle(cache), handle(rows), handle(slots), True)


def sample(
    logits: Tensor,
    counter: Tensor,
    /,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    temperature_last: bool = False,
    seed: int | None = None,
    key: Tensor | None = None,
    streams: Tensor | None = None,
    repetition_penalty: float | None = None,
    repetition_window: int | None = None,
    last_seen: Tensor | None = None,
    presence_penalty: float | None = None,
    frequency_penalty: float | None = None,
    counts: Tensor | None = None,
    per_row: Sequence[Mapping[str, Any]] | None = None,
) -> tuple[Tensor, Tensor]:
    """Draws an int32 token from each row of `[rows, columns]` logits, and gives its logprob too.

    It is greedy unless it has a temperature or a cut. `counter` is an int32 `[rows]`, such as the
    past length, that tells one draw from the next. Each row has its own noise, or that of its
    number in `streams`. The repetition penalty needs `last_seen`, each token's latest position or
    -1, and the other two need `counts`, how often each was drawn: both int32 `[rows, columns]`.
    The noise follows from `seed`, which is 0 by default, or from a `key` of `random`.

    `per_row` has a dict for each row, with the settings and the seed in which it differs.
    """
    if seed is not None and key is not None:
        raise TypeError("give either `seed` or `key`")
    choices = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repetition_penalty": repetition_penalty,
        "presence_penalty": presence_penalty,
        "frequency_penalty": frequency_penalty,
        "seed": 0 if seed is None else seed,
    }
    shared = {"repetition_window": repetition_window, "temperature_last": temperature_last}
    settings: list[Any] = []
    for own in [{}] if per_row is None else per_row:
        if unknown := own.keys() - choices.keys() - shared.keys():
            raise TypeError(f"a row has no setting {min(unknown)!r}")
        settings.append(({**choices, **own}, *(own.get(name, shared[name]) for name in shared)))
    tables = [_optional(table) for table in (streams, last_seen, counts, key)]
    tokens, logprobs = _native.sample(
        [handle(logits), handle(counter)], settings, per_row is not None, tables
    )
    return Tensor(tokens), Tensor(logprobs)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    causal: bool = False,
    past: Tensor | None = None,
    mask: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
    key_lengths: Tensor | None = None,
    soft_cap: float | None = None,
    sinks: Tensor | None = None,
    block_table: Tensor | None = None,
) -> Tensor:
    """Attention on `[batch, tokens, heads, width]`, where `k` and `v` may have fewer heads.

    If it is `causal`, the queries are the last of the keys. With `past`, an int32 `[batch]`, they
    follow so many keys of a cache. `mask` broadcasts to `[batch, heads, tokens, keys]`: bools that
    are true where a key is seen, or floats to add to the scores.

    With a `window`, a query sees only the keys fewer than so many places from its own. `key_lengths`,
    an int32 `[batch]`, hides each row's padding. `soft_cap` turns a scaled score into
    `cap * tanh(score / cap)` before the mask. `sinks`, floats `[heads]`, add a score with no value to
    each softmax. With a `block_table`, an int32 `[batch, columns]` that lists each row's blocks, `k`
    and `v` are a paged KV cache, `[blocks, block_len, heads, width]`. Any of these go together.
    """
    operands = [handle(q), handle(k), handle(v)]
    tensors = [_optional(tensor) for tensor in (past, key_lengths, mask, sinks, block_table)]
    return Tensor(_native.attention(operands, tensors, *_sight(q, causal, window, scale), soft_cap))


def _sight(
    q: Tensor, causal: bool, window: int | None, scale: float | None
) -> tuple[bool, int | None, float]:
    if window is not None and window < 1:
        raise ValueError(f"`window` must be at least 1, which is a query's own key, not {window}")
    return bool(causal), window, max(q.shape[-1:] + (1,)) ** -0.5 if scale is None else scale


def attention_with_lse(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention`, and the float32 `[batch, tokens, heads]` log-sum-exp of each query's scores.

    `mask` is bools, `v` has the shape of `k`, and nothing is empty.
    """
    operands = [handle(q), handle(k), handle(v)]
    options = _optional(mask), *_sight(q, causal, window, scale)
    result, lse = _native.attention_with_lse(operands, options)
    return Tensor(result), Tensor(lse)


def attention_backward(
    cotangent: Tensor,
    results: tuple[Tensor, Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `q`, `k` and `v`, from what `attention_with_lse` gave with these options."""
    operands = [handle(own) for own in (cotangent, *results, q, k, v)]
    options = _optional(mask), *_sight(q, causal, window, scale)
    return tuple(map(Tensor, _native.attention_backward(operands, options)))


def rope(
    q: Tensor, k: Tensor, frequencies: Tensor, positions: Tensor, /, *, interleaved: bool = False
) -> tuple[Tensor, Tensor]:
    """Turns pair `i` of each head of `[batch, tokens, heads, width]` by `position * frequencies[i]`.

    `positions` is `[batch, tokens]`, or an int32 `[batch]` with that of each row's first token.
    """
    return _rotated((q, k, frequencies, positions), interleaved, is_partial=False)


def partial_rope(
    q: Tensor, k: Tensor, frequencies: Tensor, positions: Tensor, /, *, interleaved: bool = False
) -> tuple[Tensor, Tensor]:
    """`rope` of the first `2 * len(frequencies)` elements of each head. The others stay."""
    return _rotated((q, k, frequencies, positions), interleaved, is_partial=True)


def _rotated(
    operands: Sequence[Tensor], interleaved: bool, is_partial: bool
) -> tuple[Tensor, Tensor]:
    q, k, frequencies, positions = map(handle, operands)
    turned = _native.rope(q, k, frequencies, positions, interleaved, is_partial)
    return Tensor(turned[0]), Tensor(turned[1])


def _each_axis(x: Tensor, *settings: _Sizes) -> list[list[int]]:
    axes = checked(x).ndim - 2
    listed = [lengths(own if isinstance(own, Sequence) else [own] * axes) for own in settings]
    if axes not in (1, 2, 3) or any(len(own) != axes for own in listed):
        raise ValueError(
            f"it takes [batch, channels] and 1 to 3 axes with a setting each, not {x.shape}"
        )
    return listed


def conv(
    x: Tensor,
    weight: Tensor,
    /,
    bias: Tensor | None = None,
    *,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves `[batch, channels, ...]` along 1 to 3 axes with `[out, channels / groups, ...]`."""
    sliding = _each_axis(x, stride, padding, dilation)
    return Tensor(_native.convolve(handle(x), handle(weight), _optional(bias), sliding, groups))


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    /,
    bias: Tensor | None = None,
    *,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    output_padding: _Sizes = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv`, by `[channels, out / groups, ...]`, as in PyTorch."""
    extra, *sliding = _each_axis(x, output_padding, stride, padding, dilation)
    operands = handle(x), handle(weight), _optional(bias)
    return Tensor(_native.convolve_transposed(*operands, sliding, [*extra, 0, 0][:3], groups))


def _pool(is_max: bool, x: Tensor, size: _Sizes, stride: _Sizes | None, padding: _Sizes) -> Tensor:
    sizes, *sliding = _each_axis(x, size, size if stride is None else stride, padding, 1)
    return Tensor(_native.pool(handle(x), [*sizes, 1, 1][:3], sliding, is_max))


def max_pool(
    x: Tensor, size: _Sizes, /, *, stride: _Sizes | None = None, padding: _Sizes = 0
) -> Tensor:
    """The greatest of each window. The stride is by default the size."""
    return _pool(True, x, size, stride, padding)


def avg_pool(
    x: Tensor, size: _Sizes, /, *, stride: _Sizes | None = None, padding: _Sizes = 0
) -> Tensor:
    """The mean of each window, in which padding counts as zeros."""
    return _pool(False, x, size, stride, padding)


def _adaptive_pool(is_max: bool, x: Tensor, size: _Sizes) -> Tensor:
    sizes = size if isinstance(size, Sequence) else [size] * max(1, checked(x).ndim - 2)
    return Tensor(_native.adaptive_pool(handle(x), lengths(sizes), is_max))


def adaptive_avg_pool(x: Tensor, size: _Sizes, /) -> Tensor:
    """Gives the last axes these lengths, by the mean of each window, as PyTorch does.

    One number is the length of every axis after `[batch, channels]`.
    """
    return _adaptive_pool(False, x, size)


def adaptive_max_pool(x: Tensor, size: _Sizes, /) -> Tensor:
    """As `adaptive_avg_pool`, by the greatest of each window."""
    return _adaptive_pool(True, x, size)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    /,
    *,
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Reads each image at the places in `[batch, rows, columns, 2]`: an x and a y, from -1 to 1."""
    return Tensor(_native.grid_sample(handle(x), handle(grid), mode, padding, align_corners))


def resize(
    x: Tensor,
    size: tuple[int, int],
    /,
    *,
    mode: Literal[
        "nearest", "bilinear", "bilinear_align_corners", "bicubic", "bicubic_align_corners"
    ] = "nearest",
) -> Tensor:
    """Gives the last two axes another size."""
    return Tensor(_native.resize(handle(x), lengths(size), mode))
