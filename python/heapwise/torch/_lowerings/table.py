"""The tables of lowerings, and what their entries share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

import heapwise as hw

from .._dtypes import require

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: Those for compiled graphs alone. The eager device has views, and PyTorch's own factories.
IN_GRAPHS: dict[Any, Callable[..., Any]] = {}
#: The ops that wait for the device to know the shape of their result, so that no program holds them.
WAITING: set[Any] = set()
#: The ops whose lowering does not read their last argument, which is then never computed.
IGNORING_LAST: set[Any] = set()


def ops(names: str) -> list[Any]:
    """The overloads with names such as `abs`, `add.Tensor` and `prims::iota`."""
    found = []
    for name in names.split():
        space, _, rest = name.rpartition("::")
        packet, _, overload = rest.partition(".")
        found.append(
            getattr(getattr(getattr(torch.ops, space or "aten"), packet), overload or "default")
        )
    return found


def lower(
    names: str, table: dict[Any, Callable[..., Any]] = LOWERINGS
) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        table.update(dict.fromkeys(ops(names), lowering))
        return lowering

    return register


def axis_of(x: hw.Tensor, dim: int) -> int:
    """PyTorch lets a tensor with no axes pass for one with an axis."""
    rank = max(x.ndim, 1)
    require(-rank <= dim < rank, f"an axis under {rank}, not {dim}")
    return dim % rank


def axes_of(x: hw.Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """None, or an empty list, is all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return [axis_of(x, dim) for dim in listed][: None if x.ndim else 0]


def with_an_axis(x: hw.Tensor) -> hw.Tensor:
    return x if x.ndim else x[None]


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key of a part of one axis."""
    return (*[slice(None)] * axis, part)


def same_dtype(*tensors: hw.Tensor | None) -> None:
    require(len({x.dtype for x in tensors if x is not None}) == 1, "operands of one dtype")


def placeholder(shape: Sequence[int], like: hw.Tensor, value: float = 0) -> hw.Tensor:
    """One number in a shape, which takes no memory."""
    return hw.broadcast_to(hw.full((), value, dtype=like.dtype, device=like.device), shape)
