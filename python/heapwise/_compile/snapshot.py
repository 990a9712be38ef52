"""Lists the objects that a call can reach, and puts them back as they were."""

import enum
import io
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._lengths import Length
from .._tensor import Tensor
from . import parts
from .parts import Part

_MOST_OBJECTS = 1 << 22

_VALUES = (
    *(int, float, complex, str, bytes, range, frozenset),
    *(enum.Enum, np.generic, types.NoneType, types.CodeType),
)


def is_value(obj: object) -> bool:
    """Whether an object is taken whole, and never changes."""
    return isinstance(obj, _VALUES) or obj is parts.UNSET


def _has_equality(cls: Any) -> bool:
    """Whether instances are compared by a value that cannot change."""
    return cls.__hash__ not in (None, object.__hash__)


def same(old: Any, new: Any) -> bool:
    """Whether a function could not tell two values apart. 0.0 and -0.0 differ, and NaN is NaN."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, (float, complex, np.inexact)):
        return np.asarray(old).tobytes() == np.asarray(new).tobytes()
    if _has_equality(type(old)):
        return bool(old == new) and (isinstance(old, (int, str, bytes)) or repr(old) == repr(new))
    return False


class Step(NamedTuple):
    """The children in one part of the object at `parent`, which are those from `start` to `end`."""

    parent: int
    part: Part
    start: int
    end: int
    cls: type

    @property
    def read(self) -> Callable[[Any], Iterable[Any]]:
        return self.part.read


class Snapshot:
    """Follows containers, attributes, and the variables that the user's functions capture.

    An attribute counts only if some of that code names it, so a large or changing one that the
    function has no use for costs nothing.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._call = (function, args, kwargs)
        self._names: set[str] = {"__wrapped__"}
        known = 0
        while known < len(self._names):
            known = len(self._names)
            self._walk()

    def _walk(self) -> None:
        self.objects: list[Any] = [self._call]
        self.steps: list[Step] = []
        # The places of tensors, of what is compared whole, and of the first sight of all else.
        self.tensors: list[int] = []
        self.values: list[int] = []
        self.places: dict[int, int] = {}
        self.repeats: list[tuple[int, int]] = []
        self.unused: set[int] = set()
        logs: list[int] = []
        for at, obj in enumerate(self.objects):
            if at in self.unused:
                continue
            if is_value(obj) or isinstance(obj, Length):
                self.values.append(at)
            elif id(obj) in self.places:
                self.repeats.append((at, self.places[id(obj)]))
            else:
                self.places[id(obj)] = at
                for part in self._parts_of(at, obj):
                    logs += self._add(at, obj, part)
        #: The lists that the function only appends to, and their lengths.
        self.logs = {
            id(self.objects[at]): (at, len(self.objects[at]))
            for at in logs
            if id(self.objects[at]) not in self.places
        }

    def _parts_of(self, at: int, obj: Any) -> list[Part]:
        if isinstance(obj, Tensor):
            self.tensors.append(at)
            return []
        if isinstance(obj, types.FunctionType):
            # A wrapper has the `__module__` of what it wraps, but its own globals.
            if not parts.is_library(obj.__globals__.get("__name__")):
                code = parts.of_code(obj.__code__)
                self._names |= code.names
                return [
                    parts.of_function(obj),
                    *([parts.of_imports(code.imports)] if code.imports else []),
                ]
            self.values.append(at)
            return [parts.WRAPPED] if hasattr(obj, "__wrapped__") else []
        if isinstance(obj, (types.MethodType, types.BuiltinMethodType)):
            if not isinstance(obj.__self__, (types.ModuleType, types.NoneType)):
                return [parts.METHOD]
            self.values.append(at)
            return []
        if isinstance(obj, (type, types.ModuleType)):
            self.values.append(at)
            return self._members_of(obj)
        if isinstance(obj, Iterator) and not isinstance(obj, io.IOBase):
            raise TypeError(
                f"a compiled function cannot replay {obj!r}; give it a list of the items"
            )
        own = list(parts.of_instance(obj))
        if parts.is_users(type(obj)):
            return [*own, parts.CLASS]
        if not (parts.is_transparent(obj) or isinstance(obj, np.ndarray)):
            self.values.append(at)
        return [] if str(type(obj).__module__).startswith("heapwise") else own

    def _members_of(self, obj: type | types.ModuleType) -> list[Part]:
        if isinstance(obj, types.ModuleType):
            is_ours = obj.__name__.partition(".")[0] == "heapwise"
            return [] if is_ours else [parts.of_namespace(obj, self._names)]
        if not parts.is_users(obj):
            return []
        return [parts.of_namespace(obj, self._names), Part(lambda cls: cls.__bases__)]

    def _add(self, at: int, obj: Any, part: Part) -> list[int]:
        """Adds the children in a part, and gives the places of those that are logs."""
        children, start = list(part.read(obj)), len(self.objects)
        self.objects += children
        self.steps.append(Step(at, part, start, len(self.objects), type(obj)))
        if len(self.objects) > _MOST_OBJECTS:
            raise ValueError(
                f"a compiled function may reach at most {_MOST_OBJECTS} objects; hold many numbers "
                "in a tensor"
            )
        named = list(enumerate(part.names(children), start)) if part.names else []
        if isinstance(obj, types.FunctionType) and named:
            logs = parts.of_code(obj.__code__).logs
            found = [at for at, name in named if name in logs and type(self.objects[at]) is list]
            self.unused.update(found)
            return found
        if named and not parts.is_transparent(obj) and self._names.isdisjoint(parts.REFLECTION):
            self.unused.update(at for at, name in named if name and name not in self._names)
        return []

    def argument_ids(self) -> Iterator[int]:
        """The ids of the tensors that are arguments, or in containers that are."""
        pending, seen = list(self._call[1:]), set()
        while pending:
            obj = pending.pop()
            if isinstance(obj, Tensor):
                yield obj._handle.id
            elif parts.is_record(obj) and id(obj) not in seen:
                seen.add(id(obj))
                pending += (own for part in parts.of_instance(obj) for own in part.read(obj))

    def changes(self) -> Iterator[tuple[Step, list[Any]]]:
        """Each part that no longer has the children that it had, with those that it has now."""
        for step in self.steps:
            old = self.objects[step.start : step.end]
            new = list(step.part.read(self.objects[step.parent]))
            alike = (a is b or (is_value(a) and same(a, b)) for a, b in zip(old, new, strict=False))
            if len(old) != len(new) or not all(alike):
                yield step, new

    def restore(self) -> None:
        """Undoes what a trace has done to the objects, but for the plain values that it logged."""
        for step, _ in list(self.changes()):
            if step.part.write is not None:
                step.part.write(self.objects[step.parent], self.objects[step.start : step.end])
        for at, length in self.logs.values():
            if holds_tensors(self.objects[at][length:]):
                del self.objects[at][length:]

    def ignore_idle_generators(self) -> None:
        """Lets a call match whatever the state of the generators that the trace has not drawn from."""
        if not self._names.isdisjoint(parts.STATE_ACCESS):
            return
        for at, step in enumerate(self.steps):
            if step.part in parts.GENERATORS.values():
                state = self.objects[step.start : step.end]
                if list(step.read(self.objects[step.parent])) == state:
                    self.steps[at] = step._replace(part=parts.fixed(state))

    def forget_logs(self) -> None:
        for at, length in self.logs.values():
            del self.objects[at][length:]


def holds_tensors(root: object) -> bool:
    """Whether there is a tensor in containers and the user's own objects."""
    pending, seen = [root], set()
    while pending:
        obj = pending.pop()
        if isinstance(obj, Tensor):
            return True
        if is_built(obj) and id(obj) not in seen:
            seen.add(id(obj))
            pending += (own for part in parts.of_instance(obj) for own in part.read(obj))
    return False


def is_built(obj: object) -> bool:
    """Whether a replay can make another such object from its children."""
    is_plain = not is_value(obj) and not isinstance(obj, type)
    return is_plain and (parts.is_record(obj) or parts.is_users(type(obj)))
