"""The `_foreach_` ops that optimisers are made of."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import heapwise as hw

from . import _batches, _memory
from ._batches import Rule
from ._dtypes import OURS
from ._fallback import is_ours

aten = torch.ops.aten

_FLOATS = {dtype for dtype in OURS if dtype.is_floating_point}


def _lerp(start: hw.Tensor, end: hw.Tensor, weight: Any) -> hw.Tensor:
    gap, is_near = end - start, abs(weight) < 0.5
    from_start: hw.Tensor = start + gap * weight
    from_end: hw.Tensor = end - gap * (1 - weight)
    if isinstance(is_near, bool):
        return from_start if is_near else from_end
    return hw.where(is_near, from_start, from_end)


#: Each takes an element of every list, and then any number.
_RULES: dict[str, Rule] = {
    "add": lambda x, y, alpha=None: x + (y if alpha is None else y * alpha),
    "sub": lambda x, y, alpha=None: x - (y if alpha is None else y * alpha),
    "mul": hw.multiply,
    "div": hw.divide,
    "maximum": hw.maximum,
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * (y / z),
    "lerp": _lerp,
    "neg": hw.negative,
    "sqrt": hw.sqrt,
}


def _memories(lists: Sequence[Sequence[torch.Tensor]]) -> list[list[_memory.Memory]] | None:
    """Those of the tensors, if each is all of its memory."""
    found = [list(map(_memory.whole_memory, own)) for own in lists]
    if not all(map(all, found)):
        # A gradient is often another view of all that its op made.
        for x in itertools.chain(*lists):
            if is_ours(x) and x.dtype in _FLOATS and not _memory.whole_memory(x):
                _memory.hold_as(x)
        found = [list(map(_memory.whole_memory, own)) for own in lists]
    return found if all(map(all, found)) else None  # type: ignore[return-value]


def _forms(lists: list[list[_memory.Memory]]) -> list[Any] | None:
    """The shape and the dtype at each place, if the lists agree and hold floats."""
    first, *others = ([x.form[::2] for x in own] for own in lists)  # type: ignore[index]
    is_alike = all(own == first for own in others) and {x[1] for x in first} <= _FLOATS
    return first if is_alike else None


def _are_independent(targets: list[_memory.Memory], *others: list[_memory.Memory]) -> bool:
    """Whether no place of the lists reads what another writes."""
    places = {x: at for at, x in enumerate(targets)}
    met = (own for own in others if not places.keys().isdisjoint(own))
    return len(places) == len(targets) and all(
        places.get(x, at) == at for own in met for at, x in enumerate(own)
    )


def _is_real(number: Any) -> bool:
    if isinstance(number, torch.Tensor):
        is_whole = number.ndim == 0 and _memory.whole_memory(number) is not None
        return is_whole and number.dtype in _FLOATS
    return all(type(own) in (int, float) for own in (number if type(number) is list else [number]))


def _kernel(op: Any, rule: Rule, list_count: int, /, *args: Any, **kwargs: Any) -> Any:
    lists, numbers = args[:list_count], [*args[list_count:], *kwargs.values()]
    memories, is_in_place = _memories(lists), op._schema.is_mutable
    if not (
        memories
        and (forms := _forms(memories))
        and len(numbers) <= 1
        and all(map(_is_real, numbers))
        and all(len(own) == len(lists[0]) for own in numbers if type(own) is list)
        and (not is_in_place or _are_independent(*memories))
    ):
        return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    number = numbers[0] if numbers else None
    number = _memory.read(number) if isinstance(number, torch.Tensor) else number
    results = [] if is_in_place else [_memory.wrap_as(None, own.form) for own in memories[0]]
    holders = memories[0] if is_in_place else [x.untyped_storage().memory for x in results]
    _batches.apply(rule, forms, memories, number, holders)
    if not is_in_place:
        return results
    # PyTorch leaves this to the kernels of these ops.
    torch.autograd.graph.increment_version(lists[0])
    return None


def _kernels() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name, rule in _RULES.items():
        for packet in (getattr(aten, f"_foreach_{name}{end}") for end in ("", "_")):
            for form in {"default", "List", "Scalar", "ScalarList", "Tensor"} & {
                *packet.overloads()
            }:
                op = getattr(packet, form)
                list_count = sum(str(own.type) == "List[Tensor]" for own in op._schema.arguments)
                yield op, functools.partial(_kernel, op, rule, list_count)


KERNELS = dict(_kernels())
