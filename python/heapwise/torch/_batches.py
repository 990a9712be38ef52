"""Runs a chain of `_foreach_` ops as one program, so that an optimiser's step reads each tensor once."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import heapwise as hw

from . import _state
from ._dtypes import cast
from ._memory import Deferred, Memory
from ._programs import fused

Rule = Callable[..., hw.Tensor]
#: One for all the places of a list, or one for each.
Number = float | list[float] | hw.Tensor | None

#: A program's old values live until all its new ones are made, so it makes about this much.
_MOST_BYTES = 256 << 20
_MOST_OPS = 32
_lock = threading.RLock()


class _Op(NamedTuple):
    rule: Rule
    #: An earlier op by its place, or a source by the complement of its place.
    operands: tuple[int, ...]
    #: Its number, if it has one: itself, a row of the host's numbers, or the place of one on the device.
    constant: float | None = None
    row: int | None = None
    scalar: int | None = None


#: The one number that each op of a chain has had so far, or `None` once it has had two. The first kind is
#: compiled in, which leaves a kernel room for more tensors.
_steady: dict[Any, str | None] = {}


class _Results(Deferred):
    """Those of one op, and the memories that they are for."""

    def __init__(self, batch: _Batch, holders: list[Memory]) -> None:
        self.batch, self.place, self.holders = batch, len(batch.ops), holders

    def settle(self) -> None:
        self.batch.settle()

    def hand_out(self, run: slice, values: Sequence[hw.Tensor]) -> None:
        for holder, value in zip(self.holders[run], values, strict=True):
            if holder.value is self:
                holder.value = value


@fused
def _run(
    ops: tuple[_Op, ...], wanted: tuple[int, ...], count: int, scalars: int, *values: Any
) -> list[hw.Tensor]:
    """`values` are the host's numbers, those on the device, and then the sources, each of `count`."""
    results = []
    for at in range(count):
        sources = values[1 + scalars + at :: count]
        made: list[hw.Tensor] = []
        for rule, places, constant, row, scalar in ops:
            operands = [made[own] if own >= 0 else sources[~own] for own in places]
            wide: list[Any] = [cast(x, hw.float32) for x in operands]
            wide += [] if constant is None else [constant]
            wide += [] if row is None else [values[0][row, at]]
            wide += [] if scalar is None else [cast(values[1 + scalar], hw.float32)]
            made.append(cast(rule(*wide), operands[0].dtype))
        results += [made[place] for place in wanted]
    return results


class _Batch:
    """Ops on lists whose tensors at each place have one shape and dtype."""

    def __init__(self, forms: list[Any], sizes: list[int]) -> None:
        self.forms, self.sizes, self.device = forms, sizes, _state.device()
        self.ops: list[_Op] = []
        self.results: list[_Results] = []
        self.sources: list[list[Any]] = []
        self.numbers: list[Any] = []
        self.scalars: list[hw.Tensor] = []
        #: The places that have their values. After an error it goes on from there.
        self.done = 0

    def place_of(self, memories: list[Memory]) -> int | None:
        """That of the op whose results these are, each in its own place."""
        first = memories[0].value
        if type(first) is not _Results or first.batch is not self or first.holders != memories:
            return None
        return first.place if all(own.value is first for own in memories) else None

    def takes(self, forms: list[Any], lists: Sequence[list[Memory]]) -> bool:
        is_open = not self.done and len(self.ops) < _MOST_OPS and self.device is _state.device()
        return (
            is_open
            and forms == self.forms
            and all(
                self.place_of(own) is not None or _Results not in {type(x.value) for x in own}
                for own in lists
            )
        )

    def _operand(self, memories: list[Memory]) -> int:
        if (place := self.place_of(memories)) is not None:
            return place
        values = [own.current() for own in memories]
        for place, known in enumerate(self.sources):
            if all(map(operator.is_, values, known)):
                return ~place
        self.sources.append(values)
        return -len(self.sources)

    def _with_number(self, op: _Op, number: Number) -> _Op:
        if number is None:
            return op
        if isinstance(number, hw.Tensor):
            self.scalars.append(number)
            return op._replace(scalar=len(self.scalars) - 1)
        if not isinstance(number, list):
            key, text = (len(self.ops), op), float(number).hex()
            # The key of a program would not tell the two zeros apart, and would never match a NaN.
            if 0 < abs(number) < 1e38 and _steady.setdefault(key, text) == text:
                return op._replace(constant=float(number))
            _steady[key] = None
        self.numbers.append(np.broadcast_to(np.asarray(number, np.float64), len(self.forms)))
        return op._replace(row=len(self.numbers) - 1)

    def add(
        self, rule: Rule, lists: Sequence[list[Memory]], number: Number, holders: list[Memory]
    ) -> None:
        op = self._with_number(_Op(rule, tuple(map(self._operand, lists))), number)
        self.results.append(results := _Results(self, holders))
        self.ops.append(op)
        for own in holders:
            own.value = results

    def _runs(self, most_bytes: int) -> Iterator[slice]:
        start, nbytes = self.done, 0
        for end in range(start + 1, len(self.sizes) + 1):
            nbytes += self.sizes[end - 1]
            if nbytes >= most_bytes or end == len(self.sizes):
                yield slice(start, end)
                start, nbytes = end, 0

    def settle(self) -> None:
        with _lock:
            wanted = [own for own in self.results if any(x.value is own for x in own.holders)]
            places = tuple(own.place for own in wanted)
            for run in self._runs(_MOST_BYTES // len(wanted)) if wanted else ():
                count, numbers = run.stop - run.start, None
                if self.numbers:
                    rows = np.stack(self.numbers)[:, run]
                    numbers = hw.asarray(rows, dtype=hw.float32, device=self.device)
                sources = (x for own in self.sources for x in own[run])
                settings = tuple(self.ops), places, count, len(self.scalars)
                made = _run(*settings, numbers, *self.scalars, *sources)
                for first, results in enumerate(wanted):
                    results.hand_out(run, made[first :: len(wanted)])
                for own in self.sources:
                    own[run] = [None] * count
                self.done = run.stop
            self.results, self.sources, self.done = [], [], len(self.forms)


class _Open(threading.local):
    batch: _Batch | None = None
    #: Whether an optimiser's step is under way, whose end settles the batch.
    waits: bool = False


_open = _Open()


def _close() -> None:
    batch, _open.batch = _open.batch, None
    if batch:
        batch.settle()


def apply(
    rule: Rule,
    forms: list[Any],
    lists: Sequence[list[Memory]],
    number: Number,
    holders: list[Memory],
) -> None:
    """Gives each holder the rule's result for its place of the lists, now or when it is first read."""
    with _lock:
        if _open.batch is None or not _open.batch.takes(forms, lists):
            _close()
            _open.batch = _Batch(forms, [own.nbytes for own in holders])
        _open.batch.add(rule, lists, number, holders)
        if not _open.waits:
            _close()


def _around_step(waits: bool) -> Callable[..., None]:
    def hook(*_: Any) -> None:
        if not torch.compiler.is_compiling():
            _open.waits = waits
            try:
                _close()
            except MemoryError as error:
                raise torch.OutOfMemoryError(str(error)) from None

    return hook


def register() -> None:
    register_optimizer_step_pre_hook(_around_step(True))
    register_optimizer_step_post_hook(_around_step(False))
