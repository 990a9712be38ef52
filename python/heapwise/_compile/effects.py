"""What a traced call returned and changed, as a recipe that a replay follows."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import _native
from .._lengths import Length
from .._tensor import Tensor
from . import parts
from .snapshot import Snapshot, holds_tensors, is_built, is_value

# Gives an object from those of the call, and those that the replay has made so far.
_Find: TypeAlias = Callable[[list[Any], list[Any]], Any]


def _blank(cls: type, bound: int | None) -> Any:
    """An empty instance, made with none of the user's code."""
    base: Any = next(own for own in cls.__mro__ if not parts.is_users(own))
    blank = base.__new__(cls)
    if isinstance(blank, deque):
        deque.__init__(blank, maxlen=bound)
    return blank


def _constant(obj: object) -> _Find:
    return lambda objects, made: obj


def _append(log: list[Any], items: list[Any]) -> None:
    log += items


class Effects:
    """Every object in it is one of the call's own, a tensor of the program's, or made anew."""

    def __init__(self, snapshot: Snapshot, returned: object) -> None:
        self._known = {id(snapshot.objects[at]): at for at in snapshot.unused} | snapshot.places
        self._found: dict[int, tuple[object, _Find]] = {}
        self._tensors: list[_native.Tensor] = []
        # A replay makes new objects empty, and then fills them, since they may hold each other.
        self._writes: list[tuple[_Find, Callable[[Any, list[Any]], None], list[_Find]]] = []
        self._makers: list[Callable[[list[Any], list[Any], list[_native.Tensor]], Any]] = []
        for step, children in snapshot.changes():
            parent = snapshot.objects[step.parent]
            if step.part.write is None:
                raise TypeError(
                    f"a compiled function cannot change a {type(parent).__name__} that it did not "
                    "make; use a tensor or a list, or change it outside"
                )
            self._write(parent, step.part.write, children)
        for at, length in snapshot.logs.values():
            if holds_tensors(added := snapshot.objects[at][length:]):
                self._write(snapshot.objects[at], _append, added)
        self._result = self._find(returned)
        self._found.clear()

    def _write(
        self, obj: Any, write: Callable[[Any, list[Any]], None], children: list[Any]
    ) -> None:
        self._writes.append((self._find(obj), write, [self._find(own) for own in children]))

    def _find(self, obj: Any) -> _Find:
        if is_value(obj):
            return _constant(obj)
        if isinstance(obj, Length):
            # A replay has only tensors to give, so the program holds at this one length.
            return _constant(int(obj))
        if (place := self._known.get(id(obj))) is not None:
            return lambda objects, made: objects[place]
        if id(obj) in self._found:
            return self._found[id(obj)][1]
        if isinstance(obj, Tensor):
            number = len(self._tensors)
            self._tensors.append(obj._handle)
            return self._make(obj, lambda objects, made, tensors: Tensor(tensors[number]))
        if isinstance(obj, (np.ndarray, bytearray)):
            kept = copy.copy(obj)
            return self._make(obj, lambda *_: copy.copy(kept))
        if not is_built(obj) or isinstance(obj, slice):
            return _constant(obj)
        cls: Any = type(obj)
        if isinstance(obj, tuple):
            items = [self._find(item) for item in obj]
            find = self._make(
                obj,
                lambda objects, made, _: tuple.__new__(cls, [own(objects, made) for own in items]),
            )
        else:
            bound = obj.maxlen if isinstance(obj, deque) else None
            find = self._make(obj, lambda *_: _blank(cls, bound))
        for part in parts.of_instance(obj):
            if part.write is not None:
                self._write(obj, part.write, list(part.read(obj)))
        return find

    def _make(self, obj: object, maker: Callable[[list[Any], list[Any], Any], Any]) -> _Find:
        number = len(self._makers)
        self._makers.append(maker)
        self._found[id(obj)] = obj, lambda objects, made: made[number]
        return self._found[id(obj)][1]

    def take_tensors(self) -> list[_native.Tensor]:
        """The tensors that the program must return."""
        tensors, self._tensors = self._tensors, []
        return tensors

    def apply(self, objects: list[Any], tensors: list[_native.Tensor]) -> Any:
        """Makes the changes to a call's objects, and gives its result."""
        made: list[Any] = []
        for maker in self._makers:
            made.append(maker(objects, made, tensors))
        for find, write, children in self._writes:
            write(find(objects, made), [own(objects, made) for own in children])
        return self._result(objects, made)
