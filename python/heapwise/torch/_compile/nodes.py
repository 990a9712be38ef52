"""What can be done with each node of a graph."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .. import _memory, _state
from .._dtypes import OURS
from .._lowerings import IN_GRAPHS, LOWERINGS, WAITING

aten = torch.ops.aten

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: The functions of lengths that would not take ours.
_OF_LENGTHS: dict[Any, Callable[..., Any]] = {
    aten.sym_size.int: lambda x, axis: x.shape[axis],
    aten.sym_numel.default: lambda x: x.size,
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_float: float,
    torch.sym_int: int,
    torch.sym_not: operator.not_,
    torch.sym_sum: sum,
}


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def hints(numbers: Iterable[Any]) -> list[Any]:
    """The numbers that were traced, with no guard. One that depends on data is `None`."""
    return [x.node.hint if isinstance(x, _SYMBOLIC) else x for x in numbers]


def order_of(example: torch.Tensor) -> list[int]:
    return _memory.order_of(hints(example.stride()))


def has_known_layout(example: Any) -> bool:
    is_strided = isinstance(example, torch.Tensor) and example.layout is torch.strided
    return is_strided and None not in hints([*example.shape, *example.stride()])


def tensors_of(node: Node) -> list[torch.Tensor]:
    """Its operands and its results."""
    examples = tree_leaves([example_of(own) for own in (*node.all_input_nodes, node)])
    return [x for x in examples if isinstance(x, torch.Tensor)]


def lowering_of(node: Node) -> Callable[..., Any] | None:
    target: Any = node.target
    if getattr(target, "__module__", None) in ("_operator", "math"):
        return target  # type: ignore[no-any-return]
    return _OF_LENGTHS.get(target) or IN_GRAPHS.get(target) or LOWERINGS.get(target)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def is_write(node: Node) -> bool:
    """Whether it gives one of the graph's inputs its new value."""
    return node.target is aten.copy_.default


def is_only_written(node: Node) -> bool:
    user, *others = node.users
    if others or not is_write(user) or user.all_input_nodes[0].op != "placeholder":
        return False
    own, target = example_of(node), example_of(user.all_input_nodes[0])
    forms = [(hints(x.shape), x.dtype, x.device) for x in (own, target)]
    return forms[0] == forms[1] and 0 not in hints(target.stride())


class Kinds:
    """Sorts the nodes of a graph."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        self.lowered: set[Node] = set()
        #: Views, and arithmetic on lengths. They are made wherever they are used, so a view stays one.
        self.free: set[Node] = set()
        reads_strides = any("as_strided" in str(node.target) for node in graph.nodes)
        for node in graph.nodes:
            if node.op == "call_function" and self._is_lowered(node, reads_strides):
                self.lowered.add(node)
                if self._is_free(node):
                    self.free.add(node)
        self.free -= set(filter(self._is_sole_view, graph.output_node().all_input_nodes))

    def _is_sole_view(self, node: Node) -> bool:
        """Whether nothing else could see the memory that it covers, so that it may as well be a result."""
        is_whole_view = node.target is not operator.getitem and is_view(node)
        if not (node in self.free and is_whole_view and has_known_layout(example_of(node))):
            return False
        source = node
        while source in self.free and len(source.users) == 1:
            source = source.all_input_nodes[0]
        is_alone = source in self.lowered and source not in self.free and len(source.users) == 1
        sizes = (math.prod(hints(example_of(own).shape)) for own in (node, source))
        return is_alone and self._is_dense(example_of(node)) and operator.eq(*sizes)

    def _is_lowered(self, node: Node, reads_strides: bool) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self.lowered
        tensors = tensors_of(node)
        numbers = [own for own in node.all_input_nodes if isinstance(example_of(own), _SYMBOLIC)]
        return (
            lowering_of(node) is not None
            and node.target not in WAITING
            and all(x.dtype in OURS and x.ndim <= _memory.MAX_RANK for x in tensors)
            and all(has_known_layout(x) and x.device == tensors[0].device for x in tensors)
            and all(x.device.type in (_state.NAME, "cpu", "cuda") for x in tensors)
            # A program would be traced again for each value of any other number.
            and all(own in self.free or own.op == "placeholder" for own in numbers)
            # A program's results are dense.
            and not (
                reads_strides and not self._is_free(node) and not self._is_dense(example_of(node))
            )
        )

    @staticmethod
    def _is_dense(results: Any) -> bool:
        return all(
            _memory.is_dense(hints(x.shape), hints(x.stride()))
            and hints([x.storage_offset()]) == [0]
            for x in tree_leaves(results)
            if isinstance(x, torch.Tensor)
        )

    def _is_free(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self.free
        return (
            is_view(node)
            or not tree_leaves(example_of(node))
            or isinstance(example_of(node), (*_SYMBOLIC, int, float))
        )

    def sources(self, nodes: Iterable[Node]) -> list[Node]:
        """What some nodes read, seen through those that are free."""
        seen: dict[Node, None] = {}
        pending = [own for node in nodes for own in node.all_input_nodes]
        while pending:
            if (node := pending.pop()) not in seen:
                seen[node] = None
                pending += node.all_input_nodes if node in self.free else []
        return [node for node in seen if node not in self.free]


def evaluate(node: Node, known: dict[Node, Any], function_of: Callable[[Node], Any]) -> Any:
    """Calls a node's function, after those of the free nodes that it reads."""

    def value_of(own: Node) -> Any:
        return known[own] if own in known else evaluate(own, known, function_of)

    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    return function_of(node)(*args, **kwargs)
