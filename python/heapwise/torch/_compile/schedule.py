"""A graph as a list of stages, each a program or one eager op."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ..._tensor import Tensor
from .. import _memory
from .._fallback import is_ours
from .nodes import (
    Kinds,
    evaluate,
    example_of,
    has_known_layout,
    is_view,
    is_write,
    order_of,
    tensors_of,
)
from .segment import Segment


def _target(node: Node) -> Any:
    return node.target


def _laid_out(result: Any, example: Any) -> Any:
    """Later views count on the strides that were traced, and a lowering may have given others."""
    if not (has_known_layout(example) and is_ours(result) and _memory.covers_memory(result)):
        return result
    order = order_of(example)
    if result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(
        result.shape, order, dtype=result.dtype, device=result.device
    ).copy_(result)


def _joins(node: Node, first: Node, kinds: Kinds) -> bool:
    if is_write(node) and is_write(first):
        return True
    if not {node, first} <= kinds.lowered:
        return False
    return bool(tensors_of(node)[0].device == tensors_of(first)[0].device)


def _runs(graph: torch.fx.Graph, kinds: Kinds) -> list[list[Node]]:
    """A run is lowered nodes on one device, or writes to the inputs, or one other node."""
    runs: list[list[Node]] = []
    run_of: dict[Any, list[Node]] = {}
    for node in graph.nodes:
        if node.op != "call_function" or node in kinds.free:
            continue
        if node in kinds.lowered and node.target is operator.getitem:
            run = run_of[node.args[0]]
        elif runs and _joins(node, runs[-1][0], kinds):
            run = runs[-1]
        else:
            runs.append(run := [])
        run.append(node)
        run_of[node] = run
    return runs


def _run_eagerly(nodes: list[Node], known: dict[Any, Any]) -> None:
    for node in nodes:
        if is_write(node) and type(value := known.get(node.args[1])) is Tensor:
            known[node] = target = known[node.args[0]]
            _memory.write(target, value)
        else:
            result, is_alias = evaluate(node, known, _target), is_view(node) or is_write(node)
            known[node] = result if is_alias else _laid_out(result, example_of(node))


class Schedule:
    def __init__(self, module: torch.fx.GraphModule) -> None:
        # AOTAutograd then hands over its list of arguments, so that each can be freed after its last use.
        self._boxed_call = True
        graph, kinds = module.graph, Kinds(module.graph)
        self._placeholders = graph.find_nodes(op="placeholder")
        self._constants = {
            node: operator.attrgetter(node.target)(module)
            for node in graph.find_nodes(op="get_attr")
        }
        self._output = graph.output_node()
        #: Each has its nodes, its program if it has one, and what nothing after it reads.
        self.stages: list[tuple[list[Node], Segment | None, list[Node]]] = []
        wanted = set(kinds.sources([self._output]))
        for run in reversed(_runs(graph, kinds)):
            if run[0] in kinds.lowered and wanted.isdisjoint(run):
                continue
            segment = Segment(run, kinds, wanted) if run[0] in kinds.lowered else None
            sources = kinds.sources(run)
            self.stages.append(
                (run, segment, [own for own in {*sources, *run} if own not in wanted])
            )
            wanted.update(sources)
        self.stages.reverse()

    def __call__(self, arguments: list[Any]) -> Any:
        known = self._constants | dict(zip(self._placeholders, arguments, strict=True))
        arguments.clear()
        for nodes, segment, finished in self.stages:
            try:
                if segment and (results := segment.run(known)):
                    known.update(zip(segment.outputs, results, strict=True))
                else:
                    _run_eagerly(nodes, known)
            except MemoryError as error:
                raise torch.OutOfMemoryError(str(error)) from None
            for node in finished if nodes is not self.stages[-1][0] else ():
                known.pop(node, None)
        return map_arg(
            self._output.args[0],
            lambda node: known[node] if node in known else evaluate(node, known, _target),
        )
