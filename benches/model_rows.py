"""The rows of `model_kinds.py`: models that are no decoders, and large ops, each written once for both engines."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import heapwise as hw
import numpy as np
import torch
from heapwise import nn
from numpy.typing import NDArray
from torch.nn import functional as F

Function = Callable[..., Any]
Work = tuple[Function, list[Any]]
WIDTH, HEAD, MATRIX = 768, 64, (8192, 4096)


@dataclass(frozen=True)
class Api:
    """The calls that the engines spell differently. Heads are `[batch, tokens, heads, width]`."""

    xp: Any
    nn: Any
    layer_norm: Function
    batch_norm: Function
    group_norm: Function
    attention: Function
    conv: Function
    max_pool: Function
    upsample: Function
    cumulative_sum: Function
    sort: Function
    top_k: Function
    index_add: Function


def torch_attention(q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).swapaxes(1, 2)


OURS = Api(
    xp=hw,
    nn=nn,
    layer_norm=nn.layer_norm,
    batch_norm=nn.batch_norm,
    group_norm=nn.group_norm,
    attention=nn.attention,
    conv=nn.conv,
    max_pool=nn.max_pool,
    upsample=lambda x, side: nn.resize(x, (side, side)),
    cumulative_sum=partial(hw.cumulative_sum, axis=-1),
    sort=hw.sort,
    top_k=hw.top_k,
    index_add=partial(hw.index_add, axis=0),
)
THEIRS = Api(
    xp=torch,
    nn=F,
    layer_norm=lambda x, gain, bias: F.layer_norm(x, (WIDTH,), gain, bias),
    batch_norm=F.batch_norm,
    group_norm=F.group_norm,
    attention=torch_attention,
    conv=F.conv2d,
    max_pool=F.max_pool2d,
    upsample=F.interpolate,
    cumulative_sum=partial(torch.cumsum, dim=-1),
    sort=lambda x: x.sort(stable=True)[0],
    top_k=torch.topk,
    index_add=lambda table, ids, rows: torch.index_add(table, 0, ids, rows),
)


class Operands:
    """Draws the same f16 numbers for every engine, and has `upload` make tensors of them."""

    POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)

    def __init__(self, upload: Callable[[NDArray[Any]], Any]) -> None:
        self.upload, self.random = upload, np.random.default_rng(1)

    def floats(self, *shape: int, mean: float = 0, spread: float = 1, dtype: Any = np.half) -> Any:
        count = min(math.prod(shape), len(self.POOL))
        some = self.POOL[self.random.integers(len(self.POOL) - count + 1) :][:count]
        return self.upload(np.resize((mean + spread * some).astype(dtype), shape))

    def weight(self, outputs: int, *terms: int) -> Any:
        return self.floats(outputs, *terms, spread=1 / math.sqrt(math.prod(terms)))

    def bias(self, width: int) -> Any:
        return self.floats(width, spread=0.1)

    def gain(self, width: int) -> Any:
        return self.floats(width, mean=1, spread=0.1)

    def ids(self, count: int, rows: int) -> Any:
        return self.upload(self.random.integers(rows, size=count))


def in_turn(stages: list[Function]) -> Function:
    def apply(x: Any, *others: Any) -> Any:
        for stage in stages:
            x = stage(x, *others)
        return x

    return apply


def encoder(
    api: Api, draw: Operands, batch: int, tokens: int, is_padded: bool, layers: int = 12
) -> Work:
    def dense(inputs: int, outputs: int) -> Function:
        weight, bias = draw.weight(outputs, inputs), draw.bias(outputs)
        return lambda x: api.nn.linear(x, weight, bias)

    def layer() -> Function:
        *projections, merge = (dense(WIDTH, WIDTH) for _ in range(4))
        widen, narrow = dense(WIDTH, 4 * WIDTH), dense(4 * WIDTH, WIDTH)
        gain, bias = draw.gain(WIDTH), draw.bias(WIDTH)

        def apply(x: Any, mask: Any = None) -> Any:
            normed = api.layer_norm(x, gain, bias)
            q, k, v = [
                api.xp.reshape(own(normed), (batch, tokens, -1, HEAD)) for own in projections
            ]
            x = x + merge(api.xp.reshape(api.attention(q, k, v, mask=mask), x.shape))
            return x + narrow(api.nn.gelu(widen(api.layer_norm(x, gain, bias))))

        return apply

    inputs = [draw.floats(batch, tokens, WIDTH)]
    if is_padded:
        lengths = draw.random.integers(tokens // 2, tokens, batch).reshape(-1, 1, 1, 1)
        inputs.append(draw.upload(lengths > np.arange(tokens)))
    return in_turn([layer() for _ in range(layers)]), inputs


def normed_convolution(api: Api, draw: Operands, *shape: int, **settings: int) -> Function:
    outputs, inputs, side = shape
    weight, gain, bias = (
        draw.weight(outputs, inputs, side, side),
        draw.gain(outputs),
        draw.bias(outputs),
    )
    return lambda x: api.batch_norm(
        api.conv(x, weight, padding=side // 2, **settings), bias, gain, gain, bias
    )


def resnet(api: Api, draw: Operands, batch: int) -> Work:
    layer, relu = partial(normed_convolution, api, draw), api.nn.relu

    def bottleneck(inputs: int, middle: int, stride: int) -> Function:
        outputs = 4 * middle
        layers = [layer(middle, inputs, 1), layer(middle, middle, 3, stride=stride)]
        main = in_turn([layers[0], relu, layers[1], relu, layer(outputs, middle, 1)])
        shortcut = in_turn([] if inputs == outputs else [layer(outputs, inputs, 1, stride=stride)])
        return lambda x: relu(main(x) + shortcut(x))

    stages = [layer(64, 3, 7, stride=2), relu, lambda x: api.max_pool(x, 3, stride=2, padding=1)]
    for level, depth in enumerate([3, 4, 6, 3]):
        middle = 64 << level
        stages.append(bottleneck(2 * middle, middle, 2) if level else bottleneck(64, middle, 1))
        stages += [bottleneck(4 * middle, middle, 1) for _ in range(1, depth)]
    return in_turn(stages), [draw.floats(batch, 3, 224, 224)]


def inverted_residuals(api: Api, draw: Operands) -> Work:
    layer, relu = partial(normed_convolution, api, draw), api.nn.relu

    def block() -> Function:
        main = in_turn(
            [layer(192, 32, 1), relu, layer(192, 1, 3, groups=192), relu, layer(32, 192, 1)]
        )
        return lambda x: x + main(x)

    return in_turn([block() for _ in range(4)]), [draw.floats(64, 32, 56, 56)]


def image_decoder(api: Api, draw: Operands) -> Work:
    def stage(side: int, inputs: int, outputs: int) -> Function:
        gain, shift = draw.gain(inputs), draw.bias(inputs)
        weight, bias = draw.weight(outputs, inputs, 3, 3), draw.bias(outputs)

        def apply(x: Any) -> Any:
            x = x if x.shape[-1] == side else api.upsample(x, side)
            return api.conv(
                api.nn.silu(api.group_norm(x, 32, gain, shift)), weight, bias, padding=1
            )

        return apply

    stages = [stage(64, 512, 512), stage(128, 512, 512), stage(256, 512, 256), stage(512, 256, 128)]
    return in_turn(stages), [draw.floats(1, 512, 64, 64)]


def banded_attention(api: Api, draw: Operands) -> Work:
    band = np.tri(4096, dtype=bool) & ~np.tri(4096, k=-512, dtype=bool)
    heads = [draw.floats(1, 4096, 16, 128) for _ in range(3)]
    return lambda q, k, v, mask: api.attention(q, k, v, mask=mask), [*heads, draw.upload(band)]


Row = Callable[[Api, Operands], Work]

MODELS: dict[str, Row] = {
    "BERT-base, 32 x 128, padded": partial(encoder, batch=32, tokens=128, is_padded=True),
    "BERT-base, 1 x 128, padded": partial(encoder, batch=1, tokens=128, is_padded=True),
    "ViT-B/16, 32 x 197": partial(encoder, batch=32, tokens=197, is_padded=False),
    "Whisper-small's encoder": partial(encoder, batch=1, tokens=1500, is_padded=False),
    "ResNet-50, 32 pictures": partial(resnet, batch=32),
    "ResNet-50, one picture": partial(resnet, batch=1),
    "Inverted residuals": inverted_residuals,
    "An image decoder": image_decoder,
}
OPS: dict[str, Row] = {
    "Attention under a banded mask": banded_attention,
    "GELU": lambda api, draw: (api.nn.gelu, [draw.floats(*MATRIX)]),
    "Transposed add": lambda _, draw: (
        lambda x, y: x + y.T,
        [draw.floats(*MATRIX), draw.floats(*MATRIX[::-1])],
    ),
    "Softmax of columns": lambda api, draw: (
        lambda x: api.nn.softmax(x, 0),
        [draw.floats(*MATRIX)],
    ),
    "Argmax, f32": lambda api, draw: (
        lambda x: api.xp.argmax(x, axis=-1),
        [draw.floats(*MATRIX, dtype=np.single)],
    ),
    "Cumulative sum, f32": lambda api, draw: (
        api.cumulative_sum,
        [draw.floats(*MATRIX, dtype=np.single)],
    ),
    "Sort of rows": lambda api, draw: (api.sort, [draw.floats(*MATRIX)]),
    "Sort of one long line, f32": lambda api, draw: (
        api.sort,
        [draw.floats(2**24, dtype=np.single)],
    ),
    "Top 50": lambda api, draw: (lambda x: api.top_k(x, 50)[0], [draw.floats(64, 151936)]),
    "Gather of rows": lambda _, draw: (
        lambda table, ids: table[ids],
        [draw.floats(50000, WIDTH), draw.ids(65536, 50000)],
    ),
    "Index add": lambda api, draw: (
        api.index_add,
        [draw.floats(50000, 256), draw.ids(65536, 50000), draw.floats(65536, 256)],
    ),
    "Small matmuls": lambda _, draw: (
        lambda a, b: a @ b,
        [draw.floats(4096, HEAD, HEAD), draw.floats(4096, HEAD, HEAD)],
    ),
}
