#!/usr/bin/env python3
"""Writes the tiny models beside it, with seeded weights. Needs the package onnx."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike

#: One layer of a BERT, with its arithmetic on shapes and its padding mask.
ENCODER = """
encoder (int64[batch_size, sequence_length] input_ids, int64[batch_size, sequence_length] attention_mask)
    => (float[batch_size, sequence_length, 16] last_hidden_state) {
    rows = Mod(input_ids, vocabulary)
    x = Gather(table, rows)
    shape = Shape(input_ids)
    by_heads = Concat<axis = 0>(shape, heads)
    projected = MatMul(x, weight)
    split = Reshape(projected, by_heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    mask = Unsqueeze(attention_mask, middle)
    seen = Cast<to = 9>(mask)
    logits = Where(seen, scores, lowest)
    weights = Softmax(logits)
    mixed = MatMul(weights, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    whole = Shape(x)
    merged = Reshape(back, whole)
    sum = Add(x, merged)
    last_hidden_state = LayerNormalization(sum, gain)
}"""

#: One layer in the form that onnxruntime-genai's builder gives.
DECODER = """
decoder (
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, total_sequence_length] attention_mask,
    float[batch_size, 1, past_sequence_length, 8] "past_key_values.0.key",
    float[batch_size, 1, past_sequence_length, 8] "past_key_values.0.value"
) => (
    float[batch_size, sequence_length, 32] logits,
    float[batch_size, 1, total_sequence_length, 8] "present.0.key",
    float[batch_size, 1, total_sequence_length, 8] "present.0.value"
) {
    count = ReduceSum(attention_mask, one)
    last = Sub(count, one)
    ends = Cast<to = 6>(last)
    length = Shape<start = 1>(attention_mask)
    total = Cast<to = 6>(length)
    x = Gather(table, input_ids)
    qkv = MatMul(x, weight)
    mixed, "present.0.key", "present.0.value" =
        com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
        (qkv, "", "", "past_key_values.0.key", "past_key_values.0.value", ends, total)
    normed = com.microsoft.SkipSimplifiedLayerNormalization(x, mixed, gain)
    head = Transpose(table)
    logits = MatMul(normed, head)
}"""


def save(name: str, text: str, **constants: ArrayLike) -> None:
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for key, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
    onnx.save(model, Path(__file__).with_name(name))


rng = np.random.default_rng(0)
table, gain = rng.standard_normal((32, 16), np.float32), 1 + rng.random(16, np.float32)
save(
    "encoder.onnx",
    ENCODER,
    vocabulary=32,
    table=table,
    weight=rng.standard_normal((16, 16), np.float32) / 8,
    gain=gain,
    heads=[2, 8],
    middle=[1, 2],
    lowest=np.finfo(np.float32).min,
)
weight = rng.standard_normal((16, 32), np.float32) / 4
save("decoder.onnx", DECODER, table=table, weight=weight, gain=gain, one=[1])
