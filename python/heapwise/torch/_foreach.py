"""The `_foreach_` ops that optimisers are made of, each as one program over many tensors."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import heapwise as hw

from . import _memory, _state
from ._dtypes import OURS, cast
from ._fallback import is_ours
from ._programs import fused

aten = torch.ops.aten

_Rule = Callable[..., hw.Tensor]
#: A program's old values live until all its new ones are made, so it takes about this much of a list.
_MOST_BYTES = 256 << 20
_FLOATS = {dtype for dtype in OURS if dtype.is_floating_point}


def _lerp(start: hw.Tensor, end: hw.Tensor, weight: hw.Tensor) -> hw.Tensor:
    gap = end - start
    return hw.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


#: Each takes an element of every list, and then any number.
_RULES: dict[str, _Rule] = {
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


@fused
def _on_each(
    rule: _Rule, count: int, numbers: hw.Tensor | None, *values: hw.Tensor
) -> list[hw.Tensor]:
    """`values` are lists of `count`, one after another. `numbers` has one for each place, or for all."""
    results = []
    for at in range(count):
        operands = [cast(x, hw.float32) for x in values[at::count]]
        if numbers is not None:
            operands.append(cast(numbers[at] if numbers.ndim else numbers, hw.float32))
        results.append(cast(rule(*operands), values[at].dtype))
    return results


def _memories(lists: Sequence[Sequence[torch.Tensor]]) -> list[list[_memory.Memory]] | None:
    """Those of the tensors, if each is all of its memory, and those at one place are floats alike."""
    found = [[_memory.whole_memory(x) for x in own] for own in lists]
    if not all(map(all, found)):
        # A gradient is often another view of all that its op made.
        for x in itertools.chain(*lists):
            if is_ours(x) and x.dtype in _FLOATS and not _memory.whole_memory(x):
                _memory.hold_as(x)
        found = [[_memory.whole_memory(x) for x in own] for own in lists]
    if len(set(map(len, found))) > 1 or not all(map(all, found)):
        return None
    forms = [[(x.form[0], x.form[2]) for x in own] for own in found]  # type: ignore[union-attr,index]
    is_alike = all(own == forms[0] for own in forms) and all(x[1] in _FLOATS for x in forms[0])
    return found if is_alike else None  # type: ignore[return-value]


def _are_independent(targets: list[_memory.Memory], *others: list[_memory.Memory]) -> bool:
    """Whether no place of the lists reads what another writes."""
    places = {id(x): at for at, x in enumerate(targets)}
    return all(
        places.get(id(x), at) == at for own in (targets, *others) for at, x in enumerate(own)
    )


def _is_real(number: Any) -> bool:
    if isinstance(number, torch.Tensor):
        is_whole = number.ndim == 0 and _memory.whole_memory(number) is not None
        return is_whole and number.dtype in _FLOATS
    return all(type(own) in (int, float) for own in (number if type(number) is list else [number]))


def _runs(memories: Sequence[_memory.Memory]) -> Iterator[slice]:
    start = nbytes = 0
    for end, memory in enumerate(memories, 1):
        nbytes += memory.nbytes
        if nbytes >= _MOST_BYTES or end == len(memories):
            yield slice(start, end)
            start, nbytes = end, 0


def _numbers(number: Any, run: slice) -> hw.Tensor:
    if isinstance(number, torch.Tensor):
        return _memory.read(number)
    own = number[run] if type(number) is list else number
    return hw.asarray(own, dtype=hw.float32, device=_state.device())


def _kernel(op: Any, rule: _Rule, list_count: int, /, *args: Any, **kwargs: Any) -> Any:
    lists, numbers = args[:list_count], [*args[list_count:], *kwargs.values()]
    memories, is_in_place = _memories(lists), op._schema.is_mutable
    if not (
        memories
        and memories[0]
        and len(numbers) <= 1
        and all(map(_is_real, numbers))
        and all(len(own) == len(lists[0]) for own in numbers if type(own) is list)
        and (not is_in_place or _are_independent(*memories))
    ):
        return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    results = []
    for run in _runs(memories[0]):
        values = [x.current() for own in memories for x in own[run]]
        number = _numbers(numbers[0], run) if numbers else None
        news = _on_each(rule, run.stop - run.start, number, *values)
        for memory, new in zip(memories[0][run], news, strict=True):
            if is_in_place:
                memory.value = new
            else:
                results.append(_memory.wrap_as(new, memory.form))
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
