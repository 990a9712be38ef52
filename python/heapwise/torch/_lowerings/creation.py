"""Fills, ranges and random numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import heapwise as hw
from heapwise import Tensor

from .. import _state
from .._dtypes import THEIRS, cast, is_float, ours, require
from .pointwise import number_in
from .table import IN_GRAPHS, lower


def _dtype_for(dtype: Any, *numbers: Any) -> hw.DType:
    if dtype is None and any(isinstance(number, float) for number in numbers):
        return ours(torch.get_default_dtype())
    is_bool = all(isinstance(number, bool) for number in numbers)
    return ours(dtype or (torch.bool if is_bool else torch.int64))


@lower("fill.Scalar fill.Tensor")
def _fill(x: Tensor, value: Any) -> Tensor:
    value = number_in(x.dtype, value)
    if isinstance(value, Tensor):
        return hw.asarray(hw.broadcast_to(value, x.shape), copy=True)
    return hw.full_like(x, value)


lower("zero")(hw.zeros_like)


@lower("full", IN_GRAPHS)
def _full(shape: Sequence[int], value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    own = _dtype_for(dtype, value)
    one = hw.full((), number_in(own, value), dtype=own, device=_state.device())
    return hw.broadcast_to(one, shape)


@lower("full_like", IN_GRAPHS)
def _full_like(x: Tensor, value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return _full(x.shape, value, dtype=dtype or THEIRS[x.dtype])


@lower("scalar_tensor", IN_GRAPHS)
def _scalar_tensor(value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return _full((), value, dtype=dtype or torch.get_default_dtype())


lower("empty.memory_format empty_permuted empty_strided", IN_GRAPHS)(
    lambda shape, *_, **options: _full(shape, 0.0, **options)
)


@lower("arange arange.start arange.start_step")
def _arange(*numbers: Any, dtype: Any = None, **_: Any) -> Tensor:
    start, end, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    require(step > 0 and end >= start or step < 0 and end <= start, "a step towards the end")
    own = _dtype_for(dtype, start, end, step)
    require(
        is_float(own) or not any(isinstance(x, float) and x % 1 for x in numbers), "whole numbers"
    )
    start, end, step = (number_in(own, x) for x in (start, end, step))
    return hw.arange(start, end, step, dtype=own, device=_state.device())


@lower("prims::iota", IN_GRAPHS)
def _iota(length: int, *, start: int, step: int, dtype: Any, **_: Any) -> Tensor:
    return _arange(start, start + length * step, step, dtype=dtype)


def _shares(shape: Sequence[int], generator: Any, dtype: hw.DType = hw.float32) -> Tensor:
    return hw.random.uniform(shape, dtype=dtype, **_state.randomness(generator))


@lower("uniform")
def _uniform(x: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Any = None) -> Tensor:
    require(is_float(x.dtype) and low <= high, "floats, and bounds in order")
    if (low, high) == (0, 1):
        return _shares(x.shape, generator, x.dtype)
    return cast(_shares(x.shape, generator) * (high - low) + low, x.dtype)


@lower("normal_functional")
def normal(x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Tensor:
    require(is_float(x.dtype) and std >= 0, "floats, and a deviation from 0 up")
    noise = hw.random.normal(x.shape, **_state.randomness(generator))
    return cast(noise if (mean, std) == (0, 1) else noise * std + mean, x.dtype)


lower("rand", IN_GRAPHS)(lambda shape, **options: _uniform(_full(shape, 0.0, **options)))
lower("randn", IN_GRAPHS)(lambda shape, **options: normal(_full(shape, 0.0, **options)))
lower("rand_like", IN_GRAPHS)(lambda x, **options: _uniform(_full_like(x, 0, **options)))
lower("randn_like", IN_GRAPHS)(lambda x, **options: normal(_full_like(x, 0, **options)))


@lower("bernoulli.p bernoulli.Tensor")
def _bernoulli(x: Tensor, chance: Any = 0.5, *, generator: Any = None) -> Tensor:
    require(isinstance(chance, Tensor) or 0 <= chance <= 1, "a probability")
    return cast(_shares(x.shape, generator) < chance, x.dtype)


lower("bernoulli")(lambda x, *, generator=None: _bernoulli(x, x, generator=generator))


@lower("exponential")
def _exponential(x: Tensor, rate: float = 1.0, *, generator: Any = None) -> Tensor:
    require(is_float(x.dtype) and rate > 0, "floats, and a rate above 0")
    # A draw of 0 would make a sampler divide by it.
    shares = hw.maximum(_shares(x.shape, generator), 2.0**-25)
    return cast(hw.log1p(-shares) / -rate, x.dtype)


@lower("random.from")
def _random(x: Tensor, low: int, high: int | None, *, generator: Any = None) -> Tensor:
    if high is None and is_float(x.dtype):
        high = int(2 / hw.finfo(x.dtype).eps) + 1
    elif high is None:
        high = 2 if x.dtype is hw.bool else min(hw.iinfo(x.dtype).max + 1, 2**63 - 1)
    return cast(hw.random.integers(low, high, x.shape, **_state.randomness(generator)), x.dtype)


lower("random.to")(lambda x, high, **options: _random(x, 0, high, **options))
lower("random")(lambda x, **options: _random(x, 0, None, **options))


@lower("randperm randperm.generator")
def _randperm(count: int, *, generator: Any = None, dtype: Any = None, **_: Any) -> Tensor:
    keys = hw.random.integers(0, 2**62, [count], **_state.randomness(generator))
    return cast(hw.argsort(keys), ours(dtype or torch.int64))


@lower("native_dropout")
def _dropout(x: Tensor, chance: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x, hw.ones_like(x, dtype=hw.bool)
    require(is_float(x.dtype) and math.isfinite(chance), "floats")
    kept = _shares(x.shape, None) >= chance
    return x * cast(kept, x.dtype) * (1 / (1 - chance) if chance < 1 else 0.0), kept
