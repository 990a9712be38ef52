"""Ops in terms of other ops of PyTorch's: its own decompositions, and ours where it has none."""

from . import complex, layers, special, statistics
from .table import DECOMPOSITIONS, OF_COMPLEX, WRITERS

__all__ = ["DECOMPOSITIONS", "OF_COMPLEX", "WRITERS", "complex", "layers", "special", "statistics"]
