"""Tensors in tuples, lists and dicts."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes
from ._creation import asarray
from ._devices import Device
from ._handles import Handle
from ._tensor import Tensor, checked


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The same tuples, lists and dicts around other leaves. `None` is no leaf."""
    if isinstance(tree, dict):
        # Two dicts that differ only in order must list their leaves alike.
        changed = {name: _mapped(tree[name], change) for name in sorted(tree, key=repr)}
        return {name: changed[name] for name in tree}
    if isinstance(tree, (tuple, list)):
        items = [_mapped(item, change) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    return None if tree is None else change(tree)


class _Leaf:
    def __repr__(self) -> str:
        return "*"


_LEAF = _Leaf()


@dataclasses.dataclass
class _Kept:
    leaf: Any


class Tree(NamedTuple):
    """Leaves, and the containers around them, in which `*` stands for each."""

    leaves: list[Any]
    outline: Any

    @staticmethod
    def of(tree: Any, only_tensors: bool = False) -> "Tree":
        """With `only_tensors`, any other leaf stays in the outline."""
        leaves: list[Any] = []

        def take(leaf: Any) -> Any:
            if only_tensors and not isinstance(leaf, Tensor):
                return _Kept(leaf)
            leaves.append(leaf)
            return _LEAF

        return Tree(leaves, _mapped(tree, take))

    def device(self) -> Device | None:
        """That of its first tensor."""
        return next((x.device for x in self.leaves if isinstance(x, Tensor)), None)

    def handles(self, device: Device | None) -> list[Handle]:
        """Numbers and NumPy's arrays become tensors on the device."""
        plain = (*_dtypes.NUMBERS, np.ndarray, np.generic)
        tensors = (asarray(x, device=device) if isinstance(x, plain) else x for x in self.leaves)
        return [checked(x)._handle for x in tensors]


def filled(outline: Any, handles: Iterable[Handle]) -> Any:
    tensors = map(Tensor, handles)
    return _mapped(outline, lambda own: own.leaf if isinstance(own, _Kept) else next(tensors))
