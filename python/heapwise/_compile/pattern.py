"""Tells whether a call reaches objects like those of a snapshot, and holds none of its tensors."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, starmap
from operator import attrgetter, is_, is_not, itemgetter
from typing import Any

from .. import _native
from .dynamic import Bounds
from .snapshot import Snapshot, same

_handle = attrgetter("_handle")


def _picker(places: Iterable[int]) -> Callable[[list[Any]], Sequence[Any]]:
    listed = list(places)
    return (
        itemgetter(*listed) if len(listed) > 1 else lambda objects: [objects[at] for at in listed]
    )


class Pattern:
    """It runs on every call, so each check is one pass of a builtin over a flat list."""

    def __init__(self, snapshot: Snapshot, dynamic: Bounds) -> None:
        objects = snapshot.objects
        self._steps = [
            (step.parent, type(objects[step.parent]), step.part.read, step.end)
            for step in snapshot.steps
        ]
        self._pick_values = _picker(snapshot.values)
        self._values = self._pick_values(objects)
        self._pick_tensors = _picker(snapshot.tensors)
        self._forms = _native.Forms(list(map(_handle, self._pick_tensors(objects))), dynamic)
        # A write shows wherever the same object is, so the same places must be aliases.
        self._pick_distinct = _picker(snapshot.places.values())
        self._pick_repeats = _picker(at for at, _ in snapshot.repeats)
        self._pick_firsts = _picker(first for _, first in snapshot.repeats)

    def match(self, call: object) -> list[Any] | None:
        """The objects of a call, at the places that the snapshot gave them."""
        objects: list[Any] = [call]
        try:
            for parent, cls, read, end in self._steps:
                if type(objects[parent]) is not cls:
                    return None
                objects += read(objects[parent])
                if len(objects) != end:
                    return None
            handles = list(map(_handle, self._pick_tensors(objects)))
            if not self._forms.fit(handles):
                return None
        except (AttributeError, TypeError):
            return None
        values, distinct = self._pick_values(objects), self._pick_distinct(objects)
        changed = compress(
            zip(self._values, values, strict=True), map(is_not, self._values, values)
        )
        is_alike = (
            all(starmap(same, changed))
            and all(map(is_, self._pick_repeats(objects), self._pick_firsts(objects)))
            and len(set(map(id, distinct))) == len(distinct)
        )
        return objects if is_alike else None
