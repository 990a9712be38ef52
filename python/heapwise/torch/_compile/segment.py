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
from .._memory import Lazy
from .._programs import Program
from .nodes import Kinds, evaluate, example_of, hints, is_only_written, lowering_of

_MOST_PROGRAMS = 16
_LEAST_BOUND = 256


def _turn_of(example: torch.Tensor) -> tuple[int, ...] | None:
    """Its axes in the order of its memory, unless that is their own."""
    return _memory.turn_of(tuple(hints(example.stride())))


def _permuted(x: hw.Tensor, order: Sequence[int] | None) -> hw.Tensor:
    return x if order is None else hw.permute_dims(x, order)


def _restored(x: hw.Tensor, order: Sequence[int] | None) -> hw.Tensor:
    return x if order is None else hw.permute_dims(x, _memory.inverse(order))


def _symbol(length: Any) -> Any:
    is_symbolic = isinstance(length, torch.SymInt) and length.node.expr.free_symbols
    return length.node.expr if is_symbolic else None


class Segment:
    """On our device, values lie as the engine likes. PyTorch's own tensors must lie as they were traced, so
    for those a program takes and gives the axes in the order of the memory.
    """

    def __init__(self, nodes: list[Node], kinds: Kinds, wanted: set[Node]) -> None:
        inside = set(nodes)
        self.nodes, self.outputs = nodes, [node for node in nodes if node in wanted]
        self.inputs = [node for node in kinds.sources(nodes) if node not in inside]
        self._tensors = [node for node in self.inputs if isinstance(example_of(node), torch.Tensor)]
        self._device = next(x for x in map(example_of, self.outputs)).device
        self._is_here = self._device.type == _state.NAME
        self._output_orders = [_turn_of(example_of(node)) for node in self.outputs]
        #: For each output, whether it is only written to an input, and so needs no tensor of PyTorch's.
        self._are_written = [self._is_here and is_only_written(node) for node in self.outputs]
        #: The order in which the program sees the axes of each tensor.
        self._orders = {
            node: None if self._is_here else _turn_of(example_of(node))
            for node in self._tensors + self.outputs
        }
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in nodes
        )

        shapes = [(example_of(node).shape, self._orders[node]) for node in self._tensors]
        symbols = [
            [_symbol(shape[at]) for at in order or range(len(shape))] for shape, order in shapes
        ]
        self._dynamic = [[at for at, own in enumerate(row) if own is not None] for row in symbols]
        self._is_static = not any(self._dynamic)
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
            known[node] = _restored(x, self._orders[node])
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
            for x, axes in zip(values, () if self._is_static else self._dynamic, strict=False)
        ]
        key = (device, fixed, bounds)
        with self._choosing:
            for own, program in self._programs:
                if own == key and (program is None or self._is_static or program.accepts(values)):
                    return program
            try:
                program = Program(
                    lambda stand_ins: self._trace(stand_ins, fixed, device),
                    values,
                    bounds,
                    self._is_here,
                )
            except (ValueError, OverflowError):
                program = None
            self._programs.appendleft((key, program))
            return program

    def run(self, known: dict[Node, Any]) -> list[Any] | None:
        """Its outputs, unless the nodes must run one by one."""
        operands = [known[node] for node in self._tensors]
        if self._is_here:
            values, device = [x.untyped_storage().memory.read(x) for x in operands], _state.device()
        else:
            pairs = zip(operands, map(self._orders.get, self._tensors), strict=True)
            values = [_permuted(hw.from_dlpack(x.detach()), order) for x, order in pairs]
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
        if self._is_here:
            made = zip(program(values), self._output_orders, self._are_written, strict=True)
            return [x if is_written else _memory.wrap(x, order) for x, order, is_written in made]
        results = zip(program(values), self._output_orders, strict=True)
        shared = ((torch.from_dlpack(x), order) for x, order in results)
        return [
            (x if order is None else x.permute(_memory.inverse(order))).detach()
            for x, order in shared
        ]
