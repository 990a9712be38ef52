"""complex64 by its real and imaginary parts, and the Fourier transforms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import heapwise as hw

from .. import _memory
from .._dtypes import is_complex, require
from .._lowerings.table import ops
from .table import OF_COMPLEX, decompose, of_complex, writer

aten = torch.ops.aten

#: These treat each part as they would a real tensor.
_PART_BY_PART = """cumsum flip gather index.Tensor index_select mean mean.dim neg repeat roll sum
    sum.dim_IntList tril triu"""


def parts(x: Any) -> tuple[Any, Any]:
    if not isinstance(x, Tensor):
        return complex(x).real, complex(x).imag
    if not x.is_complex():
        return x.float(), x.new_zeros((), dtype=torch.float32).expand(x.shape)
    require(x.dtype is torch.complex64, "complex64")
    real, imaginary = torch.view_as_real(x.conj() if x.is_conj() else x).unbind(-1)
    return real, -imaginary if x.is_conj() else imaginary


@decompose("complex")
def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    require(real.dtype is imaginary.dtype is torch.float32, "parts in f32")
    pairs = torch.stack(torch.broadcast_tensors(real, imaginary), -1)
    return torch.view_as_complex(pairs).detach()


def _by_parts(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    require(kwargs.pop("dtype", None) in (None, x.dtype), "the dtype of its operand")
    return _joined(*(op(own, *args, **kwargs) for own in parts(x)))


for _op in ops(_PART_BY_PART):
    OF_COMPLEX[_op] = functools.partial(_by_parts, _op)


def _pairs(*operands: Any) -> list[tuple[Any, ...]]:
    """The real parts of all the operands, and then the imaginary ones."""
    first = next(x for x in operands if isinstance(x, Tensor))
    dtypes = {torch.result_type(first, x) for x in operands}
    require(torch.complex64 in dtypes and torch.complex128 not in dtypes, "a result in complex64")
    return list(zip(*map(parts, operands), strict=True))


def _product(times: Any, first: Any, second: Any) -> Tensor:
    (a, c), (b, d) = _pairs(first, second)
    return _joined(times(a, c) - times(b, d), times(a, d) + times(b, c))


of_complex("mul.Tensor mul.Scalar")(functools.partial(_product, lambda a, b: a * b))
of_complex("mm")(functools.partial(_product, torch.mm))
of_complex("bmm")(functools.partial(_product, torch.bmm))


@of_complex("add.Tensor add.Scalar")
def _add(first: Any, second: Any, alpha: Any = 1) -> Tensor:
    return _joined(*(a + b for a, b in _pairs(first, second if alpha == 1 else second * alpha)))


of_complex("sub.Tensor sub.Scalar")(lambda first, second, alpha=1: _add(first, second, -alpha))


@of_complex("div.Tensor div.Scalar")
def _divide(first: Any, second: Any) -> Tensor:
    (a, c), (b, d) = _pairs(first, second)
    if not is_complex(second):
        return _joined(a / c, b / c)
    # Scaled first, so that no square overflows.
    size = torch.hypot(c, d) if isinstance(second, Tensor) else abs(second)
    require(isinstance(second, Tensor) or size, "a divisor other than 0")
    c, d = c / size, d / size
    return _joined((a * c + b * d) / size, (b * c - a * d) / size)


@decompose("polar")
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return _joined(size * angle.cos(), size * angle.sin())


of_complex("abs")(lambda x: torch.hypot(*parts(x)))
of_complex("angle")(lambda x: torch.atan2(*parts(x)[::-1]))
of_complex("exp")(lambda x: _polar(parts(x)[0].exp(), parts(x)[1]))
of_complex("sgn")(lambda x: x / x.abs().masked_fill(x == 0, 1))
of_complex("linalg_vector_norm")(
    lambda x, *args, dtype=None: torch.linalg.vector_norm(
        x.abs(), *args, dtype=dtype and dtype.to_real()
    )
)
writer("_conj_physical")(lambda x: x.conj().clone())
writer("conj_physical_")(lambda x: x.copy_(x.conj().clone()))
writer("conj_physical.out")(lambda x, *, out: out.resize_(x.shape).copy_(x.conj().clone()))
of_complex("eq.Tensor eq.Scalar")(
    lambda *both: torch.logical_and(*(a == b for a, b in _pairs(*both)))
)
of_complex("ne.Tensor ne.Scalar")(lambda first, second: ~(first == second))
of_complex("where.self")(
    lambda mask, *both: _joined(*(torch.where(mask, *own) for own in _pairs(*both)))
)
of_complex("cat")(
    lambda tensors, dim=0: _joined(*(torch.cat(own, dim) for own in _pairs(*tensors)))
)
of_complex("constant_pad_nd")(
    lambda x, pads, value=0: _joined(
        *(aten.constant_pad_nd(own, pads, fill) for own, fill in _pairs(x, value))
    )
)


@of_complex("fill.Scalar zero")
def _fill(x: Tensor, value: Any = 0) -> Tensor:
    require(x.is_complex(), "a real number for a real tensor")
    return _joined(*(torch.full_like(own, fill) for own, fill in _pairs(x, value)))


@of_complex("_fft_c2c")
def _fft(x: Tensor, dims: Sequence[int], scaling: int, is_forward: bool) -> Tensor:
    """`scaling` is twice the power of the length that the result is divided by."""
    require(x.ndim < _memory.MAX_RANK, f"fewer than {_memory.MAX_RANK} axes")
    pairs = _memory.read(torch.view_as_real(x.resolve_conj()))
    for dim in dims:
        pairs = hw.dft(pairs, axis=dim, inverse=not is_forward)
    if scaling:
        pairs = pairs * math.prod(x.size(dim) for dim in dims) ** (-scaling / 2)
    return torch.view_as_complex(_memory.wrap(pairs)).detach()


@decompose("_fft_r2c")
def _real_fft(x: Tensor, dims: Sequence[int], scaling: int, is_one_sided: bool) -> Tensor:
    require(x.dtype is torch.float32, "f32")
    spectrum = _fft(_joined(*parts(x)), dims[-1:], scaling, True)
    if is_one_sided:
        spectrum = spectrum.narrow(dims[-1], 0, x.size(dims[-1]) // 2 + 1)
    return _fft(spectrum, dims[:-1], scaling, True)


@of_complex("_fft_c2r")
def _inverse_real_fft(x: Tensor, dims: Sequence[int], scaling: int, length: int) -> Tensor:
    half = _fft(x, dims[:-1], scaling, False).narrow(dims[-1], 0, length // 2 + 1)
    mirrored = half.narrow(dims[-1], 1, (length - 1) // 2).flip(dims[-1]).conj()
    return parts(_fft(torch.cat([half, mirrored], dims[-1]), dims[-1:], scaling, False))[0].clone()
