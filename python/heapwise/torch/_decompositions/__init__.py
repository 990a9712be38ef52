"""Ops in terms of other ops of PyTorch's: its own decompositions, and ours where it has none."""

from . import layers, special, statistics
from .table import DECOMPOSITIONS, WRITERS

__all__ = ["DECOMPOSITIONS", "WRITERS", "layers", "special", "statistics"]
