"""Functions of flat lists of tensors, traced once and replayed."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .. import _native
from .._gradients import vjp, with_only
from .._tensor import Tensor

_Function = Callable[[list[Tensor]], Sequence[Tensor]]


class Program:
    """One trace. `bounds` has the dynamic axes of each argument, each with its bound.

    If it `keeps_layouts`, it copies no view, and its results lie as the engine likes them.
    """

    def __init__(
        self,
        function: _Function,
        arguments: Sequence[Tensor],
        bounds: Sequence[list[tuple[int, int]]] = (),
        keeps_layouts: bool = True,
    ) -> None:
        # A value may be given twice, and each place needs its own stand-in.
        handles = [x._handle.alias() for x in arguments]
        places = {own.id: place for place, own in enumerate(handles)}
        dynamic = {own.id: axes for own, axes in zip(handles, bounds, strict=False) if axes}
        trace = _native.Trace(set(places), dynamic, False, keeps_layouts)
        with trace:
            results = function([Tensor(own) for own in handles])
        self._program, (inputs, _, _) = trace.finish([x._handle for x in results])
        self._places = [places[own.id] for own in inputs]

    def _inputs(self, arguments: Sequence[Tensor]) -> list[_native.Tensor]:
        return [arguments[place]._handle for place in self._places]

    def accepts(self, arguments: Sequence[Tensor]) -> bool:
        return self._program is None or self._program.accepts(self._inputs(arguments), [])

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        if self._program is None:
            return []
        return list(map(Tensor, self._program.call(self._inputs(arguments), [])))


@functools.lru_cache(maxsize=512)
def _place_of(key: Hashable) -> list[tuple[Program, list[bool]]]:
    return []


def forget() -> None:
    _place_of.cache_clear()


def _key_of(args: Sequence[Any]) -> Hashable:
    """A list holds whole numbers, flags or tuples, as those of ATen do."""
    key: list[Any] = []
    for x in args:
        if (kind := type(x)) is Tensor:
            key += (own := x._handle).shape, own.kind
        else:
            key += kind, tuple(x) if kind is list else x
    return tuple(key)


def fused(function: Callable[..., Sequence[Tensor | None]]) -> Callable[..., tuple[Any, ...]]:
    """Runs the ops of a function as one program, for each set of shapes and other arguments."""

    @functools.wraps(function)
    def call(*args: Any) -> tuple[Any, ...]:
        if _native.Trace.is_active():
            return tuple(function(*args))
        tensors = [x for x in args if type(x) is Tensor]
        place = _place_of((call, tensors[0]._handle.device, _key_of(args)))
        if not place:
            is_given: list[bool] = []

            def flat(stand_ins: list[Tensor]) -> list[Tensor]:
                rest = iter(stand_ins)
                results = function(*(next(rest) if isinstance(x, Tensor) else x for x in args))
                is_given.extend(x is not None for x in results)
                return [x for x in results if x is not None]

            place.append((Program(flat, tensors), is_given))
        program, is_given = place[0]
        results = program(tensors)
        if len(results) == len(is_given):
            return tuple(results)
        rest = iter(results)
        return tuple(next(rest) if own else None for own in is_given)

    return call


@fused
def pull_back(
    function: Callable[..., Tensor], cotangent: Tensor, wanted: Sequence[bool], *args: Any
) -> list[Tensor | None]:
    """The gradients of those of a function's first arguments that are wanted, by the engine's rules."""
    places = [place for place, is_wanted in enumerate(wanted) if is_wanted]
    of_wanted = with_only(function, args, places)
    gradients = iter(vjp(of_wanted, *(args[at] for at in places))[1](cotangent) if places else ())
    return [next(gradients) if is_wanted else None for is_wanted in wanted]
