"""PyTorch's dtypes beside ours, and its rules of promotion."""

import functools
from typing import Any

import torch

from .. import _dtypes
from .._dtypes import DType
from .._tensor import Tensor

OURS: dict[torch.dtype, DType] = {getattr(torch, own.name): own for own in _dtypes.ALL}
THEIRS: dict[DType, torch.dtype] = {own: theirs for theirs, own in OURS.items()}
#: The device holds complex64 as pairs of f32.
ON_DEVICE = {*OURS, torch.complex64}


class Unsupported(ValueError):
    """PyTorch may take these arguments, but a lowering does not."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise Unsupported(f"it needs {what}")


def ours(dtype: torch.dtype) -> DType:
    if dtype not in OURS:
        raise Unsupported(f"the engine has no {dtype}")
    return OURS[dtype]


def is_float(dtype: DType) -> bool:
    return dtype._kind == _dtypes.FLOAT


def is_complex(x: Any) -> bool:
    """Of a tensor of PyTorch's, or a number."""
    return bool(x.is_complex()) if isinstance(x, torch.Tensor) else isinstance(x, complex)


def floating(dtype: DType) -> DType:
    return dtype if is_float(dtype) else ours(torch.get_default_dtype())


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else int(dtype is not _dtypes.bool)


@functools.cache
def _promote(first: DType, second: DType) -> DType:
    return ours(torch.promote_types(THEIRS[first], THEIRS[second]))


def result_type(*operands: Any) -> DType:
    """Tensors with axes decide, then those with none, then numbers, each only if it is of a higher kind."""
    groups: list[list[DType]] = [[], [], []]
    for x in operands:
        if isinstance(x, Tensor):
            groups[x.ndim == 0].append(x.dtype)
        elif x is not None:
            require(not isinstance(x, complex), "real numbers")
            groups[2].append(_dtypes.of_scalar(x))
    result, *others = (functools.reduce(_promote, group) for group in groups if group)
    for place, other in enumerate(others, 1):
        if _category(other) > _category(result):
            is_number = bool(groups[2]) and place == len(others)
            result = floating(result) if is_number and is_float(other) else other
    return result


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    # PyTorch wraps a float that is too large for a narrow integer, where the engine saturates.
    is_narrowed = is_float(x.dtype) and _category(dtype) == 1 and dtype._bits < 32
    return Tensor((cast(x, _dtypes.int32) if is_narrowed else x)._as(dtype))
