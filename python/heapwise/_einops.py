"""A backend for einops, which finds it among the subclasses of its own."""

from collections.abc import Sequence
from typing import Any

from einops._backends import AbstractBackend

from . import _dtypes, _linear, _reductions, _shapes
from ._tensor import Tensor


class Backend(AbstractBackend):  # type: ignore[misc, unused-ignore]
    framework_name = "heapwise"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return _dtypes.isdtype(x.dtype, "real floating")

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return _shapes.permute_dims(x, axes)

    def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Any:
        return getattr(_reductions, operation)(x, axis=axes)

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return _shapes.stack(tensors)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return _shapes.expand_dims(x, new_position)

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return _shapes.tile(x, repeats)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return _linear.einsum(pattern, *x)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return _shapes.concat(tensors, axis=axis)
