"""ONNX ops: the package's node cases, and against onnxruntime what those leave out."""

import heapwise as hw
import numpy as np
import onnx
import onnx_cases
import pytest
from onnx_graphs import agree, normal, parse, rng, single

MS = "com.microsoft."
i32, i64, f32 = (lambda *x, own=own: np.array(x, own) for own in (np.int32, np.int64, np.float32))


def test_the_node_cases_are_as_listed(device):
    """All of them on the CPU, and a fixed sample elsewhere."""
    is_cpu = device.id.startswith("cpu")
    outcomes, surprises = onnx_cases.check(list(onnx_cases.cases())[:: 1 if is_cpu else 60], device)
    assert not surprises
    assert sum(got == "passes" for got, _ in outcomes.values()) >= 0.7 * len(outcomes)


def tables(rows, pairs):
    angles = np.arange(rows)[:, None] * 0.3 ** np.arange(pairs)
    return [np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)]


def group_query(tokens, past, total, ends, more=(), is_packed=False, pairs=8, **attributes):
    """Four heads of width 16 share two."""
    batch = len(ends)
    qkv = [normal(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    qkv = [np.concatenate(qkv, 2), None, None] if is_packed else qkv
    # onnxruntime leaves zeros after each row's tokens.
    is_past = (np.arange(past) < i32(*ends)[:, None] - tokens)[:, None, :, None]
    caches = [normal(batch, 2, past, 16) * is_past for _ in range(2)]
    inputs = [*qkv, *caches, i32(*ends) - 1, np.int32(total), *tables(32, pairs), *more]
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **attributes}
    return single(MS + "GroupQueryAttention", inputs, 3, (7, 8), **settings)


def multi_head(*rest, k=(2, 7, 32), outputs=1, **attributes):
    inputs = [normal(2, 5, 32), normal(*k), normal(*k), *rest]
    return single(MS + "MultiHeadAttention", inputs, outputs, num_heads=4, **attributes)


def scales(*shape):
    return (0.1 * normal(*shape)).astype(np.float16).astype(np.float32)


def random_bytes(*shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


def n_bits(bits=4, block=32, columns=96, zeros=None, has_bias=False, constant=(1, 2, 3), scale=1):
    blocks = -(-columns // block)
    points = {
        None: None,
        "packed": random_bytes(6, -(-blocks * bits // 8)),
        "float": 8 + normal(6, blocks),
    }
    weight = [random_bytes(6, blocks, block * bits // 8), scales(6, blocks) * scale, points[zeros]]
    inputs = [normal(2, 3, columns) / scale, *weight, None, normal(6) if has_bias else None]
    return single(
        MS + "MatMulNBits", inputs, 1, constant, K=columns, N=6, bits=bits, block_size=block
    )


def gather_blocks(kind, block=32, has_zeros=False, axes=(0, 1), shape=(64, 96)):
    blocks = [length // block if axis == axes[1] else length for axis, length in enumerate(shape)]

    def codes(rows, columns):
        if kind == onnx.TensorProto.UINT8:
            return random_bytes(rows, -(-columns // 2))
        raw = random_bytes(rows * columns // 2).tobytes()
        return onnx.helper.make_tensor("", kind, (rows, columns), raw, raw=True)

    inputs = [
        codes(*shape),
        i64([3, -1], [0, 9]),
        scales(*blocks),
        codes(*blocks) if has_zeros else None,
    ]
    settings = {"block_size": block, "gather_axis": axes[0], "quantize_axis": axes[1]}
    return single(MS + "GatherBlockQuantized", inputs, 1, (0, 2, 3), **settings)


def recurrent(op, gates, *rest, outputs=2, **attributes):
    weights = [0.5 * normal(2, gates * 4, width) for width in (3, 4)]
    inputs = [normal(6, 3, 3), *weights, normal(2, 8 * gates), i32(6, 2, 4), normal(2, 3, 4), *rest]
    return single(op, inputs, outputs, hidden_size=4, direction="bidirectional", **attributes)


def suppression():
    corners = rng.random((2, 40, 2), np.float32)
    boxes = np.concatenate([corners, corners + 0.4], 2)
    inputs = [boxes, rng.random((2, 3, 40), np.float32), i64(2**62), f32(0.3), f32(0.2)]
    return single("NonMaxSuppression", inputs)


def resize(*inputs, opset=19, **attributes):
    return single("Resize", [normal(1, 2, 6, 10), *inputs], 1, (1, 2, 3), opset, **attributes)


U8, U4, I4 = onnx.TensorProto.UINT8, onnx.TensorProto.UINT4, onnx.TensorProto.INT4
PADDING = (np.arange(7) < i32([7], [3])).astype(np.int32)
FULL = np.full((2, 1000), 255, np.uint8)

#: The name says what a row would catch.
# fmt: off
CASES = {
    "gqa_prompt": lambda: group_query(5, 0, 5, [5, 5]),
    "gqa_growing_cache": lambda: group_query(1, 6, 7, [7, 4], is_packed=True),
    "gqa_cache_with_room": lambda: group_query(1, 12, 12, [7, 4], rotary_interleaved=1),
    "gqa_second_prompt": lambda: group_query(3, 4, 7, [7], scale=0.5, softcap=2.0),
    "gqa_window": lambda: group_query(6, 0, 6, [6], local_window_size=3),
    "gqa_no_rotary_smooth": lambda: group_query(4, 0, 4, [4], do_rotary=0, smooth_softmax=1),
    "gqa_ids_bias_sinks": lambda: group_query(1, 6, 7, [7, 7], [i64([9], [2]), normal(2, 1, 1, 7), normal(4)]),
    "mha_bias_and_padding": lambda: multi_head(normal(96), PADDING, normal(1, 4, 5, 7)),
    "mha_lengths": lambda: multi_head(None, i32(7, 2)),
    "mha_cached_keys": lambda: multi_head(normal(96), k=(2, 4, 7, 8)),
    "mha_causal_past": lambda: multi_head(None, None, None, normal(2, 4, 3, 8), normal(2, 4, 3, 8), k=(2, 5, 32), outputs=3, unidirectional=1),
    "attention_with_weights": lambda: single(MS + "Attention", [normal(2, 7, 16), normal(16, 48) / 4, normal(48), PADDING], num_heads=2),
    "attention_with_past": lambda: single(MS + "Attention", [normal(2, 2, 16), normal(16, 48) / 4, normal(48), None, normal(2, 2, 2, 3, 8)], 2, num_heads=2, unidirectional=1),
    "rotary_offset": lambda: single(MS + "RotaryEmbedding", [normal(2, 3, 32), i64(4), *tables(9, 4)]),
    "rotary_partial": lambda: single(MS + "RotaryEmbedding", [normal(1, 2, 3, 16), i64([5, 0, 2]), *tables(9, 4)], interleaved=1, rotary_embedding_dim=8, num_heads=2),
    "skip_norm": lambda: single(MS + "SkipLayerNormalization", [normal(2, 3, 8), normal(1, 3, 8), normal(8), normal(8), normal(8)], (0, 3)),
    "skip_rms_norm": lambda: single(MS + "SkipSimplifiedLayerNormalization", [normal(2, 3, 8), normal(2, 3, 8), normal(8), normal(8)], (0, 3)),
    "simplified_norm": lambda: single("SimplifiedLayerNormalization", [normal(2, 3, 8), normal(8)], epsilon=0.1),
    "embed_norm": lambda: single(MS + "EmbedLayerNormalization", [PADDING * 3, PADDING, normal(5, 8), normal(9, 8), normal(2, 8), normal(8), normal(8), PADDING], 3),
    "gelu": lambda: single(MS + "Gelu", [normal(3, 8)]),
    "bias_gelu": lambda: single(MS + "BiasGelu", [normal(3, 8), normal(8)]),
    "fast_gelu": lambda: single(MS + "FastGelu", [normal(3, 8), normal(8)]),
    "quick_gelu": lambda: single(MS + "QuickGelu", [normal(3, 8)]),
    "n_bits_q4_0": lambda: n_bits(has_bias=True),
    "n_bits_q5_0": lambda: n_bits(block=64, columns=192, zeros="packed"),
    "n_bits_q8_0": lambda: n_bits(bits=8),
    "n_bits_ragged_block": lambda: n_bits(block=16, columns=40, zeros="packed"),
    "n_bits_float_zeros": lambda: n_bits(zeros="float"),
    "n_bits_of_2": lambda: n_bits(bits=2, zeros="packed"),
    "n_bits_not_constant": lambda: n_bits(constant=()),
    "n_bits_scales_below_f16": lambda: n_bits(scale=1e-7),
    "gather_bytes": lambda: gather_blocks(U8),
    "gather_bytes_with_zeros": lambda: gather_blocks(U8, has_zeros=True),
    "gather_int4": lambda: gather_blocks(I4),
    "gather_int4_with_zeros": lambda: gather_blocks(I4, has_zeros=True),
    "gather_uint4": lambda: gather_blocks(U4),
    "gather_small_blocks": lambda: gather_blocks(U8, 16, has_zeros=True),
    "gather_uint4_small_blocks": lambda: gather_blocks(U4, 16),
    "gather_along_the_blocks": lambda: gather_blocks(I4, 16, has_zeros=True, axes=(0, 0)),
    "lstm_lengths_and_clip": lambda: recurrent("LSTM", 4, normal(2, 3, 4), normal(2, 12), outputs=3, clip=0.8),
    "lstm_coupled": lambda: recurrent("LSTM", 4, outputs=3, input_forget=1),
    "gru_lengths": lambda: recurrent("GRU", 3, linear_before_reset=1),
    "rnn_activations": lambda: recurrent("RNN", 1, activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.2, 0.3], activation_beta=[0.4]),
    "suppression_of_many": suppression,
    "integer_sum_past_f32": lambda: single("MatMulInteger", [FULL, FULL.T.copy(), np.uint8(0), np.uint8(2)]),
    "integer_convolution_groups": lambda: single("ConvInteger", [random_bytes(1, 80, 5, 5), random_bytes(4, 40, 3, 3), np.uint8(7)], group=2, pads=[1, 0, 0, 1]),
    "transposed_uneven_pads": lambda: single("ConvTranspose", [normal(1, 4, 5, 5), normal(4, 3, 3, 4), normal(6)], group=2, strides=[2, 3], pads=[0, 2, 1, 0], output_padding=[1, 2]),
    "pool_same_lower": lambda: single("MaxPool", [normal(2, 2, 7, 6)], 2, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    "average_overhang": lambda: single("AveragePool", [normal(1, 2, 8)], kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1),
    "softmax_of_opset_11": lambda: single("Softmax", [normal(2, 3, 4)], opset=11),
    "slice_of_opset_9": lambda: single("Slice", [normal(4, 5)], opset=9, starts=[1], ends=[-1], axes=[1]),
    "clip_of_opset_7": lambda: single("Clip", [normal(9)], opset=7, min=-0.5),
    "resize_of_opset_10": lambda: resize(f32(1, 1, 0.6, 1.5), opset=10),
    "resize_nearest_by_sizes": lambda: resize(None, None, i64(1, 2, 9, 7), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    "resize_inexact_scale": lambda: resize(None, f32(1, 1, 1.7, 0.7), mode="linear"),
    "reflect_and_cut": lambda: single("Pad", [normal(3, 5), i64(2, -1, 0, 3)], mode="reflect"),
    "sample_a_volume": lambda: single("GridSample", [normal(1, 2, 3, 4, 5), normal(1, 2, 3, 2, 3)], padding_mode="reflection"),
    "regions_of_two_images": lambda: single("RoiAlign", [normal(2, 2, 9, 9), f32([0, 1, 8, 5], [-3, 2, 4, 12]), i64(1, 0)], output_height=2, output_width=3),
    "einsum_of_three": lambda: single("Einsum", [normal(2, 3, 4), normal(1, 4, 5), normal(5, 3)], equation="...ij,...jk,ki->...k"),
    "scatter_a_corner": lambda: single("ScatterElements", [normal(4, 5), i64([1, 1], [-1, 1], [1, 0]), normal(3, 2)], reduction="max"),
    "determinant_with_pivots": lambda: single("Det", [normal(3, 5, 5)]),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_a_node_agrees_with_onnxruntime(name):
    agree(*CASES[name]())


@pytest.mark.parametrize("name", ["gqa_cache_with_room", "n_bits_q5_0", "integer_sum_past_f32"])
def test_a_node_agrees_on_each_device(name, device):
    agree(*CASES[name](), device=device)


def test_an_integer_product_is_exact():
    model, feed = CASES["integer_sum_past_f32"]()
    assert (agree(model).run(None, feed)[0] == 1000 * 255 * 253).all()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("n_bits_q4_0", "q4_0"),
        ("n_bits_q5_0", "q5_0"),
        ("n_bits_q8_0", "q8_0"),
        ("gather_int4", "q4_0"),
    ],
)
def test_block_quantised_weights_stay_packed(name, dtype):
    assert dtype in agree(*CASES[name]()).plans()[0]


@pytest.mark.parametrize("start", [-1, 3])
def test_a_write_outside_a_cache_is_reported(start):
    model, feed = single(
        "TensorScatter", [normal(2, 4, 3), normal(2, 2, 3), i64(2, start)], opset=24
    )
    with pytest.raises(IndexError):
        onnx_cases.backend.run_model(model, feed, "cpu")


def test_a_split_gelu_gates_its_first_half():
    x, bias = normal(1, 3, 8), normal(8)
    model, feed = single(MS + "BiasSplitGelu", [x, bias])
    gate = agree(single("Gelu", [x[..., 4:]])[0]).run(None, {"x0": (x + bias)[..., 4:]})[0]
    got = onnx_cases.backend.run_model(model, feed, "cpu")[0]
    np.testing.assert_allclose(got, gate * (x + bias)[..., :4], 1e-5, 1e-6)


MASKINGS = {
    "added": "bias = Where(seen, zero, lowest)  logits = Add(scores, bias)  weights = Softmax(logits)",
    "filled": "hidden = Not(seen)  logits = Where(hidden, filler, scores)  weights = Softmax(logits)",
    "guarded": """bias = Where(seen, zero, nothing)  logits = Add(bias, scores)  raw = Softmax(logits)
        is_nan = IsNaN(raw)  weights = Where(is_nan, zero, raw)""",
    # Neither of these is attention.
    "slightly_filled": "logits = Where(seen, scores, zero)  weights = Softmax(logits)",
    "along_queries": "logits = Where(seen, scores, filler)  weights = Softmax<axis = 2>(logits)",
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_masked_attention_is_found_and_keeps_a_query_that_sees_no_key(masking, device):
    text = f"""g (float[2,3,5,16] q, float[2,3,16,7] k, float[2,3,7,16] v, bool[2,1,5,7] seen) => (float[2,3,5,16] y) {{
        scaled = Mul(k, half)  product = MatMul(q, scaled)  scores = Div(product, two)
        {MASKINGS[masking]}  y = MatMul(weights, v) }}"""
    numbers = {
        "zero": 0,
        "half": 0.5,
        "two": 2,
        "filler": -6e4,
        "nothing": -np.inf,
        "lowest": np.finfo(np.float32).min,
    }
    model = parse(text, **{name: np.float32(own) for name, own in numbers.items()})
    seen = rng.random((2, 1, 5, 7)) < 0.5
    seen[0, 0, 1] = False
    feed = {
        "q": normal(2, 3, 5, 16),
        "k": normal(2, 3, 16, 7),
        "v": normal(2, 3, 7, 16),
        "seen": seen,
    }
    steps = agree(model, feed, device=device).steps()
    if device.id.startswith("cpu"):
        assert ("attention" in steps) == (masking in ("added", "filled", "guarded")), steps


@pytest.mark.parametrize(
    ("one", "channels", "steps"), [(1, (6, 1, 1), 1), (2, (6, 1, 1), 2), (1, (6, 1), 2)]
)
def test_an_exported_group_norm_is_one_step(one, channels, steps):
    text = """g (float[2,6,6,5] x) => (float[2,6,6,5] y) {
        grouped = Reshape(x, groups)  normed = InstanceNormalization<epsilon = 0.1>(grouped, ones, zeros)
        shape = Shape(x)  back = Reshape(normed, shape)  scaled = Mul(back, weight)  y = Add(scaled, bias) }"""
    affine = {"weight": normal(*channels), "bias": normal(*channels)}
    model = parse(text, groups=[0, 3, -1], ones=f32(1, 1, one), zeros=f32(0, 0, 0), **affine)
    assert len(agree(model, {"x": normal(2, 6, 6, 5)}).steps()) == steps


@pytest.mark.parametrize(("root", "is_gelu"), [(2**0.5, True), (1.5, False)])
@pytest.mark.parametrize(
    "product", ["p = Mul(x, sum)  y = Mul(p, half)", "p = Mul(half, sum)  y = Mul(x, p)"]
)
def test_an_exported_gelu_rounds_once(product, root, is_gelu):
    text = f"""g (float16[999] x) => (float16[999] y) {{
        scaled = Div(x, root)  erf = Erf(scaled)  sum = Add(erf, one)  {product} }}"""
    x, numbers = normal(999, dtype=np.float16), {"root": root, "one": 1, "half": 0.5}
    model = parse(text, **{name: np.float16(own) for name, own in numbers.items()})
    [y] = agree(model, {"x": x}, tolerance=2e-3).run(None, {"x": x})
    assert (y == np.asarray(hw.nn.gelu(hw.asarray(x, device="cpu")))).all() == is_gelu


def test_a_real_bin_has_the_phase_that_pytorch_gives_it():
    text = """g (float[1,40,1] x) => (float[1,2,11] phase) {
        spectra = STFT(x, twenty, "", twenty)  re = Gather<axis = 3>(spectra, first)  im = Gather<axis = 3>(spectra, second)
        ratio = Div(im, re)  angle = Atan(ratio)  up = Add(angle, pi)  down = Sub(angle, pi)
        is_up = Greater(im, zero)  turned = Where(is_up, up, down)  is_left = Less(re, zero)
        phase = Where(is_left, turned, angle) }"""
    model = parse(text, twenty=20, first=0, second=1, pi=np.float32(np.pi), zero=np.float32(0))
    x = np.repeat(f32(-1, 0), 20).reshape(1, 40, 1)
    phase = onnx_cases.backend.run_model(model, [x], "cpu")[0]
    assert phase[0, 0, 0] == pytest.approx(np.pi) and np.isfinite(phase).all()
