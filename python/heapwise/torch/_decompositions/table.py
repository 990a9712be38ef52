"""The tables of decompositions."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch._refs.linalg
import torch._refs.nn.functional
import torch._refs.special
from torch._decomp import decomposition_table

from .._lowerings.table import lower

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: These would only lead to the host by a longer way, or they write to an argument that is not marked.
_LEFT_OUT = [
    "i0",
    "igamma",
    "igammac",
    "special_bessel_j0",
    "special_bessel_j1",
    "special_i0e",
    "special_i1",
    "special_i1e",
    "special_spherical_bessel_j0",
    "special_zeta",
    "complex",
    "polar",
    "frexp",
    "nextafter",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_fft_c2c",
    "_fft_c2r",
    "_fft_r2c",
    "empty_strided",
]

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    op: function
    for op, function in decomposition_table.items()
    if isinstance(op, torch._ops.OpOverload)
    and op.namespace == "aten"
    and not (op._schema.is_mutable or op.is_view or op.overloadpacket.__name__ in _LEFT_OUT)
}
#: The kernels of the ops that write to their arguments, and have no form that does not.
WRITERS: dict[Any, Callable[..., Any]] = {}


def decompose(names: str) -> Callable[[_Function], _Function]:
    return lower(names, DECOMPOSITIONS)


def writer(names: str) -> Callable[[_Function], _Function]:
    return lower(names, WRITERS)
