"""Convolutions and pools."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import heapwise as hw
from heapwise import Tensor, _native, nn

from .._dtypes import cast, is_float, require
from .._memory import Lazy
from .._programs import pull_back
from .table import IGNORING_LAST, lower, ops, placeholder, same_dtype

_Places = NDArray[np.int64]


def _each(setting: Sequence[int] | int, rank: int) -> list[int]:
    listed = list(setting) if isinstance(setting, Sequence) else [setting]
    require(len(listed) in (1, rank) and min(listed) >= 0, "a setting for each axis")
    return listed * (rank // len(listed))


@lower("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    same_dtype(x, weight, bias)
    rank = x.ndim - 2
    window: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    window |= {"output_padding": output_padding} if is_transposed else {}
    convolve = nn.conv_transpose if is_transposed else nn.conv
    settings: dict[str, Any] = {name: _each(setting, rank) for name, setting in window.items()}
    return convolve(x, weight, bias, groups=groups, **settings)


@lower("convolution_backward")
def _convolution_backward(g: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *settings, mask = rest
    bias = placeholder(g.shape[1:2], g) if mask[2] else None
    return pull_back(_convolution, g, mask, x, weight, bias, *settings)


class _Axis(NamedTuple):
    """How a pool's window slides along one axis."""

    length: int
    size: int
    stride: int
    padding: int
    dilation: int
    rounds_up: bool

    def steps(self) -> int:
        room = self.length + 2 * self.padding - self.dilation * (self.size - 1) - 1
        if not self.rounds_up:
            return room // self.stride + 1
        # The last window must start before the padding at the end.
        return min(-(-room // self.stride), (self.length + self.padding - 1) // self.stride) + 1

    def overhang(self) -> int:
        """How far the last window passes the padding."""
        end = (self.steps() - 1) * self.stride + self.dilation * (self.size - 1) + 1
        return max(end - self.length - 2 * self.padding, 0) if self.rounds_up else 0

    def taps(self) -> _Places:
        starts = np.arange(int(self.steps()))[:, None] * self.stride - self.padding
        return starts + np.arange(self.size) * self.dilation

    def counts(self, margin: int) -> _Places:
        """The elements of each window that lie within a margin of the axis."""
        inside = (self.taps() >= -margin) & (self.taps() < int(self.length) + margin)
        return np.asarray(inside.sum(1))


def _axes(
    rank: int, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool
) -> list[_Axis]:
    require(x.ndim - rank in (1, 2) and is_float(x.dtype), "floats, in channels")
    settings = [_each(own, rank) for own in (size, stride or size, padding, dilation)]
    axes = [_Axis(*own, rounds_up) for own in zip(x.shape[-rank:], *settings, strict=True)]  # type: ignore[call-arg]
    require(
        all(a.stride and 2 * a.padding <= a.size and a.steps() > 0 for a in axes),
        "a window that fits",
    )
    return axes


def _pool(x: Tensor, axes: Sequence[_Axis], is_max: bool) -> Tensor:
    images = x if x.ndim == len(axes) + 2 else x[None]
    if any(axis.overhang() for axis in axes):
        margins = [(0, axis.overhang()) for axis in axes]
        images = hw.pad(images, margins, value=-math.inf if is_max else 0)
    _, sizes, *sliding, _ = zip(*axes, strict=True)
    result = Tensor(_native.pool(images._handle, [*sizes, 1, 1][:3], sliding, is_max))
    return result if x.ndim == len(axes) + 2 else result[0]


def _average_pool(
    rank: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    require(divisor != 0, "a divisor other than 0")
    axes = _axes(rank, x, size, stride, padding, 1, rounds_up)
    means, area = _pool(x, axes, False), math.prod(axis.size for axis in axes)
    if divisor is not None:
        return means * (area / divisor)
    if not any(axis.overhang() or axis.padding and not counts_padding for axis in axes):
        return means
    counts = [axis.counts(axis.padding if counts_padding else 0) for axis in axes]
    factors = area / functools.reduce(np.multiply.outer, counts)
    return cast(means * hw.asarray(factors, device=x.device), x.dtype)


def _greatest(x: Tensor, taps: Sequence[_Places]) -> Tensor:
    """Where the first greatest of each window is in its channel, from the windows along each axis."""
    rank = len(taps)
    places = np.zeros([1] * 2 * rank, np.int64)
    for axis, (own, length) in enumerate(zip(taps, x.shape[-rank:], strict=True)):
        others = tuple(at for at in range(2 * rank) if at % rank != axis)
        places = places * int(length) + np.expand_dims(own, others)
    windows = hw.asarray(places.reshape(*places.shape[:rank], -1), device=x.device)
    lines = hw.reshape(x, [*x.shape[:-rank], math.prod(x.shape[-rank:])])
    best = hw.argmax(hw.take(lines, windows, axis=-1), axis=-1, keepdims=True)
    found = hw.take_along_axis(
        hw.broadcast_to(windows, [*best.shape[:-1], windows.shape[-1]]), best
    )
    return found[..., 0]


def _max_pool(
    rank: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    rounds_up: bool = False,
) -> tuple[Tensor, Lazy]:
    axes = _axes(rank, x, size, stride, padding, dilation, rounds_up)
    values = _pool(x, axes, True)

    def taps(axis: _Axis) -> _Places:
        # The first tap inside the axis stands for those outside it.
        own, length = axis.taps(), int(axis.length)
        inside = (own >= 0) & (own < length)
        first = np.take_along_axis(own, inside.argmax(1, keepdims=True), 1).clip(0, length - 1)
        return np.where(inside, own, first)

    return values, Lazy(values.shape, hw.int64, lambda: _greatest(x, [taps(axis) for axis in axes]))


def _maxima(x: Tensor, rank: int, *settings: Any) -> Tensor:
    return _max_pool(rank, x, *settings)[0]


def _adaptive_average(x: Tensor, size: Sequence[int]) -> Tensor:
    require(x.ndim - len(size) in (1, 2), "channels")
    return nn.adaptive_avg_pool(x, size)


def _adaptive_max_pool(x: Tensor, size: Sequence[int]) -> tuple[Tensor, Lazy]:
    require(x.ndim - len(size) in (1, 2), "channels")
    values = nn.adaptive_max_pool(x, size)

    def taps(length: int, count: int) -> _Places:
        steps = np.arange(count)[:, None]
        starts, ends = steps * length // count, -(-(steps + 1) * length // count)
        return np.asarray(np.minimum(starts + np.arange((ends - starts).max()), ends - 1))

    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    return values, Lazy(
        values.shape, hw.int64, lambda: _greatest(x, [taps(int(a), int(b)) for a, b in pairs])
    )


def _fractional_max_pool(
    x: Tensor, size: Sequence[int], counts: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Each channel has a sample for each axis, which shifts where its windows start."""
    rank = len(size)
    planes, lengths = math.prod(x.shape[:-rank]), x.shape[-rank:]
    require(x.ndim - rank in (1, 2) and is_float(x.dtype), "floats, in channels")
    shifts = cast(samples, hw.float32).reshape(planes, rank)
    # PyTorch gives an image's width its first sample, and a volume's its last.
    shifts, places = (
        shifts[:, ::-1] if rank == 2 else shifts,
        hw.zeros((), dtype=hw.int64, device=x.device),
    )
    for axis, (length, width, count) in enumerate(zip(lengths, size, counts, strict=True)):
        require(0 < count <= length - width + 1, "windows that fit")
        steps, shift = hw.arange(count, device=x.device), shifts[:, axis, None]
        stride = (length - width) / max(count - 1, 1)
        starts = cast((steps + shift) * stride, hw.int64) - cast(shift * stride, hw.int64)
        taps = hw.where(steps == count - 1, length - width, starts)[..., None] + hw.arange(
            width, device=x.device
        )
        shape = [{axis: count, axis + rank: width}.get(at, 1) for at in range(2 * rank)]
        places = places * length + taps.reshape(planes, *shape)
    windows = places.reshape(planes, math.prod(counts), math.prod(size))
    values = hw.take_along_axis(x.reshape(planes, 1, math.prod(lengths)), windows)
    best, shape = hw.argmax(values, axis=-1, keepdims=True), [*x.shape[:-rank], *counts]
    return hw.max(values, axis=-1).reshape(shape), hw.take_along_axis(windows, best).reshape(shape)


def _scatter_to_maxima(rank: int, g: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    lines = [
        hw.reshape(own, [*own.shape[:-rank], math.prod(own.shape[-rank:])])
        for own in (x, indices, g)
    ]
    return hw.reshape(hw.scatter_add(placeholder(lines[0].shape, g), *lines[1:]), x.shape)


def _register(rank: int) -> None:
    average = functools.partial(_average_pool, rank)
    lower(f"avg_pool{rank}d")(average)
    lower(f"avg_pool{rank}d_backward")(lambda g, *args: pull_back(average, g, [True], *args)[0])
    lower(f"max_pool{rank}d_with_indices")(functools.partial(_max_pool, rank))
    # The engine's rule finds the maxima again, which is faster than a scatter by their indices.
    lower(f"max_pool{rank}d_with_indices_backward")(
        lambda g, x, *args: pull_back(_maxima, g, [True], x, rank, *args[:-1])[0]
    )
    IGNORING_LAST.update(ops(f"max_pool{rank}d_with_indices_backward"))
    lower(f"_adaptive_avg_pool{rank}d")(_adaptive_average)
    lower(f"_adaptive_avg_pool{rank}d_backward")(
        lambda g, x: pull_back(_adaptive_average, g, [True], x, g.shape[-rank:])[0]
    )
    lower(f"adaptive_max_pool{rank}d")(_adaptive_max_pool)
    lower(f"adaptive_max_pool{rank}d_backward")(functools.partial(_scatter_to_maxima, rank))
    lower(f"fractional_max_pool{rank}d")(_fractional_max_pool)
    lower(f"fractional_max_pool{rank}d_backward")(
        lambda g, x, *rest: _scatter_to_maxima(rank, g, x, rest[-1])
    )


_register(2)
_register(3)
