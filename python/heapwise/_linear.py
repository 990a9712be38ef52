"""Products."""

import math
from collections.abc import Sequence

from . import _dtypes, _native
from ._shapes import axes_of, moveaxis, permute_dims, reshape
from ._tensor import Tensor, checked


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """`x1 @ x2`. Floats are summed in float32."""
    return checked(x1) @ x2


def einsum(equation: str, /, *operands: Tensor) -> Tensor:
    """An Einstein sum, as in NumPy. Operands are multiplied from the left, each pair as one matmul."""
    dtype = _dtypes.result_type(*map(checked, operands))
    return Tensor(_native.einsum(equation, [x._as(dtype) for x in operands]))


def dft(x: Tensor, /, *, axis: int = -2, inverse: bool = False) -> Tensor:
    """The Fourier transform, unscaled, of complex numbers whose two parts are the last axis."""
    return Tensor(checked(x)._handle.dft(axis, inverse))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Exchanges the last two axes."""
    return checked(x).mT


def tensordot(
    x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    """Sums products over some axes of each: by default the last two of `x1` and the first of `x2`."""
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed1, summed2 = axes_of(x1, pairs[0]), axes_of(x2, pairs[1])
    inner = [x1.shape[axis] for axis in summed1]
    if inner != [x2.shape[axis] for axis in summed2]:
        raise ValueError(f"the shapes {x1.shape} and {x2.shape} differ along the axes {axes}")

    def rows(x: Tensor, summed: list[int]) -> tuple[Tensor, list[int]]:
        kept = [axis for axis in range(x.ndim) if axis not in summed]
        shape = [x.shape[axis] for axis in kept]
        return reshape(permute_dims(x, kept + summed), [math.prod(shape), math.prod(inner)]), shape

    (left, shape1), (right, shape2) = rows(x1, summed1), rows(x2, summed2)
    return reshape(left @ right.mT, shape1 + shape2)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products along an axis. The others broadcast."""
    return (moveaxis(x1, axis, -1)[..., None, :] @ moveaxis(x2, axis, -1)[..., None])[..., 0, 0]
