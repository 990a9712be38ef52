"""A run of nodes that is one program."""

import collections
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

import heapwise as hw

from .. import _memory, _state
from .._dtypes import cast, ours
from .._fallback import is_ours
from .._memory import Lazy
from .._programs import Program
from .nodes import Kinds, evaluate, example_of, lowering_of, order_of

_MOST_PROGRAMS = 16
_LEAST_BOUND = 256


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(x: hw.Tensor, order: Sequence[int]) -> hw.Tensor:
    return x if list(order) == sorted(order) else hw.permute_dims(x, order)


def _symbol(length: Any) -> Any:
    is_symbolic = isinstance(length, torch.SymInt) and length.node.expr.free_symbols
    return length.node.expr if is_symbolic else None


class Segment:
    """Its program takes and gives each tensor with the axes in the order of its memory, so none is copied."""

    def __init__(self, nodes: list[Node], kinds: Kinds, wanted: set[Node]) -> None:
        inside = set(nodes)
        self.nodes, self.outputs = nodes, [node for node in nodes if node in wanted]
        self.inputs = [node for node in kinds.sources(nodes) if node not in inside]
        self._tensors = [node for node in self.inputs if isinstance(example_of(node), torch.Tensor)]
        self._orders = {node: order_of(example_of(node)) for node in self._tensors + self.outputs}
        self._device = next(x for x in map(example_of, self.outputs)).device
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in nodes
        )

        symbols = [
            [_symbol(example_of(node).shape[at]) for at in self._orders[node]]
            for node in self._tensors
        ]
        self._dynamic = [[at for at, own in enumerate(row) if own is not None] for row in symbols]
        places = {
            own: (place, at)
            for place, row in enumerate(symbols)
            for at, own in enumerate(row)
            if own is not None
        }
        numbers = [node for node in self.inputs if node not in self._orders]
        #: The numbers that are the length of some axis, and the others, which a trace takes as they are.
        self._lengths = {
            node: places[own] for node in numbers if (own := _symbol(example_of(node))) in places
        }
        self._fixed = [node for node in numbers if node not in self._lengths]
        #: `None` stands for a trace that a lowering refused.
        self._programs: collections.deque[tuple[Any, Program | None]] = collections.deque(
            maxlen=_MOST_PROGRAMS
        )
        self._choosing = threading.Lock()

    def _trace(
        self, stand_ins: list[hw.Tensor], fixed: list[Any], device: hw.Device
    ) -> list[hw.Tensor]:
        known: dict[Node, Any] = dict(zip(self._fixed, fixed, strict=True))
        for node, x in zip(self._tensors, stand_ins, strict=False):
            known[node] = _permuted(x, _inverse(self._orders[node]))
        known |= {node: stand_ins[place].shape[at] for node, (place, at) in self._lengths.items()}
        with _state.tracing(device, +stand_ins[-1] if self._draws else None):
            for node in self.nodes:
                value = evaluate(node, known, lowering_of)
                known[node] = value.compute() if isinstance(value, Lazy) else value
        results = (cast(known[node], ours(example_of(node).dtype)) for node in self.outputs)
        return [
            _permuted(x, self._orders[node]) for x, node in zip(results, self.outputs, strict=True)
        ]

    def _program(
        self, values: list[hw.Tensor], fixed: list[Any], device: hw.Device
    ) -> Program | None:
        bounds = [
            [(at, max(1 << x.shape[at].bit_length(), _LEAST_BOUND)) for at in axes]
            for x, axes in zip(values, self._dynamic, strict=False)
        ]
        key = (device, fixed, bounds)
        with self._choosing:
            for own, program in self._programs:
                if own == key and (program is None or program.accepts(values)):
                    return program
            try:
                program = Program(
                    lambda stand_ins: self._trace(stand_ins, fixed, device), values, bounds
                )
            except (ValueError, OverflowError):
                program = None
            self._programs.appendleft((key, program))
            return program

    def run(self, known: dict[Node, Any]) -> list[torch.Tensor] | None:
        """Its outputs, unless the nodes must run one by one."""
        read = (
            _memory.read
            if self._device.type == _state.NAME
            else lambda x: hw.from_dlpack(x.detach())
        )
        values = [_permuted(read(known[node]), self._orders[node]) for node in self._tensors]
        if self._device.type == _state.NAME:
            device = _state.device()
        else:
            device = (
                values[0].device
                if values
                else hw.from_dlpack(torch.empty(1, device=self._device)).device
            )
        if self._draws:
            values.append(hw.random.key(_state.seeds.next(), device=device))
        program = self._program(values, [known[node] for node in self._fixed], device)
        if program is None:
            return None
        results = []
        for x, node in zip(program(values), self.outputs, strict=True):
            order = self._orders[node]
            if is_ours(example_of(node)):
                results.append(_memory.wrap(_permuted(x, _inverse(order)), order))
            else:
                results.append(torch.from_dlpack(x).permute(_inverse(order)).detach())
        return results
