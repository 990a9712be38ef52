"""Compiled functions.

A `Snapshot` lists all that a call can reach: its arguments, and what the function captures. A trace
runs the function on stand-ins. `Effects` says what that returned and changed, and does the same on
each later call that matches the snapshot's `Pattern`.
"""

import functools
import gc
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from .. import _native
from .dynamic import Bounds, DynamicAxes
from .effects import Effects
from .snapshot import Snapshot, same

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_Returned_co = TypeVar("_Returned_co", covariant=True)
_Dynamic: TypeAlias = Mapping[str, Mapping[int, int]]

_MOST_PROGRAMS = 16


class Compiled(Protocol[_Arguments, _Returned_co]):
    """What `compile` gives. It is a plain function, so it can be a method."""

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned_co: ...

    def __get__(self, instance: object, owner: type | None, /) -> "Compiled[..., _Returned_co]": ...

    def steps(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> list[str]: ...

    def plan(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> str: ...


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[_Arguments, _Result], /
    ) -> Compiled[_Arguments, _Result]: ...


class _Ports:
    """Finds some of a program's tensors among a call's objects."""

    def __init__(self, handles: Sequence[_native.Tensor], places: dict[int, int]) -> None:
        # One that the snapshot did not reach can only be the same tensor on every call.
        self._sources = [places.get(handle.id, handle) for handle in handles]

    def of(self, objects: list[Any]) -> list[_native.Tensor]:
        return [objects[at]._handle if type(at) is int else at for at in self._sources]  # type: ignore[misc]


class _Replay:
    """One trace of a function."""

    def __init__(
        self, snapshot: Snapshot, dynamic: Bounds, trace: _native.Trace, effects: Effects
    ) -> None:
        self._program, (inputs, state, constants) = trace.finish(effects.take_tensors())
        places = {snapshot.objects[at]._handle.id: at for at in snapshot.tensors}
        self._inputs, self._state = _Ports(inputs, places), _Ports(state, places)
        self._constants = [(places[own.id], own.id) for own in constants if own.id in places]
        self._pattern, self._effects = _native.Pattern(snapshot, dynamic, same), effects
        self._has_guards = bool(dynamic)
        if trace.has_leaked() or trace.survivors():
            gc.collect()
        if trace.has_leaked():
            raise ValueError(
                "the function leaves a tensor where a compiled call cannot put it again, such as in "
                "a generator, a new closure or a library's object; return it, or store it in a list, "
                "a dict or an attribute"
            )
        if self._program is not None:
            self._program.watch(trace.survivors())

    def is_stale(self) -> bool:
        return self._program is not None and self._program.is_stale()

    def match(self, call: object) -> list[Any] | None:
        objects = self._pattern.match(call)
        if objects is None or any(objects[at]._handle.id != own for at, own in self._constants):
            return None
        if self._has_guards and self._program is not None:
            accepts = self._program.accepts(self._inputs.of(objects), self._state.of(objects))
            return objects if accepts else None
        return objects

    def steps(self, objects: list[Any]) -> list[str]:
        if self._program is None:
            return []
        return self._program.steps(self._inputs.of(objects), self._state.of(objects))

    def plan(self, objects: list[Any]) -> str:
        if self._program is None:
            return "0 steps"
        return self._program.describe(self._inputs.of(objects), self._state.of(objects))

    def run(self, objects: list[Any]) -> Any:
        if self._program is None:
            return self._effects.apply(objects, [])
        tensors = self._program.call(self._inputs.of(objects), self._state.of(objects))
        return self._effects.apply(objects, tensors)


def _trace(
    function: Callable[..., Any], args: Any, kwargs: Any, dynamic: Bounds
) -> tuple[_Replay, list[Any]]:
    snapshot = Snapshot(function, args, kwargs)
    variables, lifts_all = {*snapshot.argument_ids(), *dynamic}, True
    while True:
        trace = _native.Trace(variables, dynamic, lifts_all, keeps_layouts=False)
        try:
            with trace:
                effects = Effects(snapshot, function(*args, **kwargs))
        except (ValueError, BufferError):
            # It may have read the value of a captured tensor, which a constant has.
            if not (lifts_all and trace.has_guessed()):
                raise
            lifts_all = False
        else:
            if not trace.missed():
                snapshot.ignore_idle_generators()
                break
        finally:
            snapshot.restore()
        variables.update(trace.missed())
        snapshot.forget_logs()
    return _Replay(snapshot, dynamic, trace, effects), snapshot.objects


@overload
def compile(
    function: Callable[_Arguments, _Result], *, dynamic: _Dynamic | None = None
) -> Compiled[_Arguments, _Result]: ...


@overload
def compile(*, dynamic: _Dynamic | None = None) -> _Decorator: ...


def compile(function: Callable[..., Any] | None = None, *, dynamic: _Dynamic | None = None) -> Any:
    """Traces a function of tensors, fuses its ops, and replays them on later calls.

    A call gives what the function would, and changes what it would: tensors that it writes are
    updated in place, whether they are arguments or captured, and lists, dicts and attributes are
    set. It is traced again when a shape, dtype or device differs, or any other value that it can
    reach. While it is traced, its arguments and what it computes from them have no values to read.

    `dynamic={"x": {1: 4096}}` makes one trace serve every length up to 4096 along axis 1 of the
    parameter `x`; see `Length`. With no function, it gives a decorator. The result's `steps` takes
    the same arguments, runs nothing, and names the steps that the call would run. Its `plan` gives
    them as text, with their operands and with what is recomputed or offloaded to fit the device.
    """
    if function is None:
        return functools.partial(compile, dynamic=dynamic)
    axes = DynamicAxes(function, {} if dynamic is None else dynamic)
    replays: list[_Replay] = []
    choosing = threading.RLock()

    def choose(args: Any, kwargs: Any) -> tuple[_Replay, list[Any]]:
        bounds = axes.of_call(args, kwargs)
        replays[:] = [replay for replay in replays if not replay.is_stale()]
        for at, replay in enumerate(replays):
            if (objects := replay.match((function, args, kwargs))) is not None:
                del replays[at]
                break
        else:
            replay, objects = _trace(function, args, kwargs, bounds)
        replays[:] = [replay, *replays[: _MOST_PROGRAMS - 1]]
        return replay, objects

    @functools.wraps(function, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        # A compiled function that another calls joins that one's trace.
        if _native.Trace.is_active():
            return function(*args, **kwargs)
        with choosing:
            replay, objects = choose(args, kwargs)
        return replay.run(objects)

    def inspect(look: Callable[[_Replay, list[Any]], Any], /, *args: Any, **kwargs: Any) -> Any:
        if _native.Trace.is_active():
            raise ValueError(f"`{look.__name__}` cannot be called while a function is traced")
        with choosing:
            replay, objects = choose(args, kwargs)
        return look(replay, objects)

    for look in (_Replay.steps, _Replay.plan):
        vars(compiled)[look.__name__] = functools.partial(inspect, look)
    return compiled
