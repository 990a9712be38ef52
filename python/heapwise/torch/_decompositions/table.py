"""The tables of decompositions."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch._refs.linalg
import torch._refs.nn.functional
import torch._refs.special
from torch._decomp import decomposition_table

from .._lowerings.table import lower

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Those that would reach the host by a longer way, write to an argument, or round otherwise than the CPU.
_LEFT_OUT = re.compile(
    r"i0|igammac?|special_(.*bessel.*|i[01]e?|zeta)|complex|polar|frexp|nextafter|_fft_.*|empty_strided"
    r"|l(in|og)space|native_batch_norm|_native_batch_norm_legit|_?upsample_.*"
)

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    op: function
    for op, function in decomposition_table.items()
    if isinstance(op, torch._ops.OpOverload)
    and op.namespace == "aten"
    and not (op._schema.is_mutable or op.is_view or _LEFT_OUT.fullmatch(op.overloadpacket.__name__))
}
#: Those for complex operands or numbers.
OF_COMPLEX: dict[Any, Callable[..., Any]] = {}
#: The kernels of the ops that write to their arguments, and have no form that does not.
WRITERS: dict[Any, Callable[..., Any]] = {}


def decompose(names: str) -> Callable[[_Function], _Function]:
    return lower(names, DECOMPOSITIONS)


def of_complex(names: str) -> Callable[[_Function], _Function]:
    return lower(names, OF_COMPLEX)


def writer(names: str) -> Callable[[_Function], _Function]:
    return lower(names, WRITERS)
