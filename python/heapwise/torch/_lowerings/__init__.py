"""ATen's ops in the engine's, for the eager device and the compile backend alike.

A lowering takes its op's arguments, with values in place of tensors. It raises `ValueError` for
those that it does not take, valid or not, and the op is then decomposed or left to PyTorch.
"""

from . import creation, indexing, layers, pointwise, reductions, resampling, shapes, windows
from .table import IGNORING_LAST, IN_GRAPHS, LOWERINGS, WAITING

__all__ = [
    "IGNORING_LAST",
    "IN_GRAPHS",
    "LOWERINGS",
    "WAITING",
    "creation",
    "indexing",
    "layers",
    "pointwise",
    "reductions",
    "resampling",
    "shapes",
    "windows",
]
