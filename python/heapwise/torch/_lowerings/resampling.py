"""Resizing and `grid_sample`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import heapwise as hw
from heapwise import Tensor, nn

from .._dtypes import cast, is_float, require
from .._programs import pull_back
from .._resize import MODES
from .table import lower, placeholder, same_dtype

_Array = NDArray[Any]


def _weights(mode: str, distances: _Array) -> _Array:
    x = np.abs(distances)
    if mode.endswith("bilinear"):
        return np.asarray(np.maximum(1 - x, 0))
    # Keys's kernel. PyTorch takes Pillow's constant when it antialiases, and OpenCV's otherwise.
    a = -0.5 if mode.startswith("smooth") else -0.75
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _taps(
    mode: str, old: int, new: int, aligns_corners: bool, scale: float | None
) -> tuple[_Array, _Array | None]:
    """The places that each new element reads, and their weights. PyTorch finds them in f32."""
    steps, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    ratio = np.float32(1 / scale if scale else old / new)
    if mode in ("nearest", "exact"):
        if mode == "nearest" and new in (old, 2 * old):
            ratio = np.float32(old / new)
        places = (steps + half if mode == "exact" else steps) * ratio
        return np.minimum(places.astype(np.int64), old - 1), None
    if aligns_corners:
        ratio = np.float32((old - 1) / max(new - 1, 1) * (new > 1))
    reach = 1 if mode.endswith("bilinear") else 2
    if mode.startswith("smooth"):
        centres, width = ((steps + half) * ratio)[:, None], max(ratio, np.float32(1))
        places = np.floor(centres - reach * width + half) + np.arange(int(2 * reach * width) + 2)
        weights = _weights(mode, (places + half - centres) / width) * (places >= 0) * (places < old)
        return places.clip(0, old - 1).astype(np.int64), weights / weights.sum(1, keepdims=True)
    centres = (steps * ratio if aligns_corners else (steps + half) * ratio - half)[:, None]
    centres = steps[:, None] if new == old and reach == 1 else centres
    places = np.floor(centres) + np.arange(1 - reach, 1 + reach)
    return places.clip(0, old - 1).astype(np.int64), _weights(mode, places - centres)


def _resize(x: Tensor, mode: str, size: Sequence[int], *settings: Any) -> Tensor:
    rank = len(size)
    require(x.ndim == rank + 2 and all(own > 0 for own in (*size, *x.shape[2:])), "images")
    is_nearest = mode in ("nearest", "exact")
    require(is_nearest or is_float(x.dtype), "floats")
    aligns_corners, *given = (False, *settings) if is_nearest else settings
    axes = list(zip(x.shape[2:], size, [*given, *[None] * rank], strict=False))
    # The engine has exact ratios, and PyTorch's rounded ones can make another element the nearest.
    is_plain = all(
        (not scale or old * scale == new) and (not is_nearest or new in (old, 2 * old, 4 * old))
        for old, new, scale in axes
    )
    if rank == 2 and is_plain and mode in ("nearest", "bilinear", "bicubic") and is_float(x.dtype):
        name: Any = f"{mode}_align_corners" if aligns_corners else mode
        return nn.resize(x, (size[0], size[1]), mode=name)
    result = x if is_nearest else cast(x, hw.float32)
    for axis, (old, new, scale) in enumerate(axes, 2):
        places, weights = _taps(mode, int(old), int(new), aligns_corners, scale)
        result = hw.take(result, hw.asarray(places, device=x.device), axis=axis)
        if weights is not None:
            column = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
            result = hw.sum(result * hw.asarray(column, device=x.device), axis=axis + 1)
    return cast(result, x.dtype)


def _resize_backward(mode: str, g: Tensor, size: Any, shape: Any, *settings: Any) -> Any:
    return pull_back(_resize, g, [True], placeholder(shape, g), mode, size, *settings)[0]


for _mode, _names in MODES.items():
    for _name in _names.split():
        lower(_name)(lambda x, *args, mode=_mode: _resize(x, mode, *args))
        lower(f"{_name}_backward")(functools.partial(_resize_backward, _mode))


@lower("heapwise::resize")
def _whole_resize(x: Tensor, mode: str, size: Any, aligns_corners: bool, scales: Any) -> Tensor:
    corners = [] if mode in ("nearest", "exact") else [aligns_corners]
    return _resize(x, mode, size, *corners, *scales)


@lower("heapwise::resize_backward")
def _whole_resize_backward(g: Tensor, old_size: Sequence[int], *settings: Any) -> Any:
    return pull_back(
        _whole_resize, g, [True], placeholder([*g.shape[:2], *old_size], g), *settings
    )[0]


@lower("grid_sampler_2d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    same_dtype(x, grid)
    modes: Any = ("bilinear", "nearest", "bicubic")
    paddings: Any = ("zeros", "border", "reflection")
    return nn.grid_sample(
        x, grid, mode=modes[mode], padding=paddings[padding], align_corners=aligns_corners
    )


def _place(shares: Tensor, length: int, padding: int, aligns_corners: bool) -> Tensor:
    """Where a coordinate from -1 to 1 lies along an axis, after the padding has bent it."""
    start, span = (0.0, length - 1) if aligns_corners else (-0.5, length)
    place = (shares + 1) * (span / 2)
    if padding == 2:
        place = span - abs(place % (2 * span) - span) if span else place * 0
    place = place + start
    # At an edge there is no slope.
    return (
        hw.where(place <= 0, 0, hw.where(place >= length - 1, length - 1, place))
        if padding
        else place
    )


@lower("grid_sampler_3d")
def _grid_sample_3d(
    x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    same_dtype(x, grid)
    require(
        x.ndim == grid.ndim == 5 and grid.shape[::4] == (len(x), 3) and mode < 2,
        "volumes, and their grids",
    )
    points = cast(grid, hw.float32).reshape(len(x), 1, math.prod(grid.shape[1:4]), 1, 3)
    places = hw.zeros((), dtype=hw.int64, device=x.device)
    weights, is_inside = hw.ones((), device=x.device), places == 0
    for axis, length in enumerate(x.shape[2:]):
        centres = _place(points[..., 2 - axis], length, padding, aligns_corners)
        # Each axis doubles the corners.
        sides = hw.asarray([corner >> axis & 1 for corner in range(8)], device=x.device)
        taps = hw.round(centres) if mode else hw.floor(centres) + sides
        shares = hw.where(
            sides == 1, centres - hw.floor(centres), 1 - (centres - hw.floor(centres))
        )
        weights, is_inside = (
            weights if mode else shares * weights,
            (taps >= 0) & (taps < length) & is_inside,
        )
        places = places * length + hw.clip(cast(taps, hw.int64), 0, length - 1)
    lines = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    values = hw.take_along_axis(lines, places.reshape(len(x), 1, math.prod(places.shape[2:])))
    values = hw.where(is_inside, values.reshape(*x.shape[:2], *places.shape[2:]), 0)
    return cast(hw.sum(values * weights, axis=-1), x.dtype).reshape(*x.shape[:2], *grid.shape[1:4])


def _grid_sample_backward(forward: Any, g: Tensor, *args: Any) -> Any:
    return pull_back(forward, g, [args[-1][0], True], *args[:-1])


lower("grid_sampler_2d_backward")(functools.partial(_grid_sample_backward, _grid_sample))
lower("grid_sampler_3d_backward")(functools.partial(_grid_sample_backward, _grid_sample_3d))
