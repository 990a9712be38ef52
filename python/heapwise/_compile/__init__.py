"""Compiled functions.

A `Snapshot` lists all that a call can reach: its arguments, and what the function captures. A trace
runs the function on stand-ins. `Effects` says what that returned and changed, and does the same on
each later call that matches the snapshot's `Pattern`.
"""

import functools
import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from .. import _native
from .effects import Effects
from .pattern import Pattern
from .snapshot import Snapshot

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_PROGRAMS = 16


class _Ports:
    """Finds some of a program's tensors among a call's objects."""

    def __init__(self, handles: Sequence[_native.Tensor], places: dict[int, int]) -> None:
        # One that the snapshot did not reach can only be the same tensor on every call.
        self._sources = [places.get(handle.id, handle) for handle in handles]

    def of(self, objects: list[Any]) -> list[_native.Tensor]:
        return [objects[at]._handle if type(at) is int else at for at in self._sources]  # type: ignore[misc]


class _Replay:
    """One trace of a function."""

    def __init__(self, snapshot: Snapshot, trace: _native.Trace, effects: Effects) -> None:
        self._program, (inputs, state, constants) = trace.finish(effects.take_tensors())
        places = {snapshot.objects[at]._handle.id: at for at in snapshot.tensors}
        self._inputs, self._state = _Ports(inputs, places), _Ports(state, places)
        self._constants = [(places[own.id], own.id) for own in constants if own.id in places]
        self._pattern, self._effects = Pattern(snapshot), effects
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
        return objects

    def run(self, objects: list[Any]) -> Any:
        if self._program is None:
            return self._effects.apply(objects, [])
        tensors = self._program.call(self._inputs.of(objects), self._state.of(objects))
        return self._effects.apply(objects, tensors)


def _trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[_Replay, list[Any]]:
    snapshot = Snapshot(function, args, kwargs)
    variables, lifts_all = set(snapshot.argument_ids()), True
    while True:
        trace = _native.Trace(variables, lifts_all)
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
                break
        finally:
            snapshot.restore()
        variables.update(trace.missed())
        snapshot.forget_logs()
    return _Replay(snapshot, trace, effects), snapshot.objects


def compile(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Traces a function of tensors, fuses its ops, and replays them on later calls.

    A call gives what the function would, and changes what it would: tensors that it writes are
    updated in place, whether they are arguments or captured, and lists, dicts and attributes are
    set. It is traced again when a shape, dtype or device differs, or any other value that it can
    reach. While it is traced, its arguments and what it computes from them have no values to read.
    """
    replays: list[_Replay] = []
    choosing = threading.RLock()

    def choose(args: Any, kwargs: Any) -> tuple[_Replay, list[Any]]:
        replays[:] = [replay for replay in replays if not replay.is_stale()]
        for at, replay in enumerate(replays):
            if (objects := replay.match((function, args, kwargs))) is not None:
                del replays[at]
                break
        else:
            replay, objects = _trace(function, args, kwargs)
        replays[:] = [replay, *replays[: _MOST_PROGRAMS - 1]]
        return replay, objects

    @functools.wraps(function, updated=())
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        # A compiled function that another calls joins that one's trace.
        if _native.Trace.is_active():
            return function(*args, **kwargs)
        with choosing:
            replay, objects = choose(args, kwargs)
        result: _Result = replay.run(objects)
        return result

    return compiled
