"""Notices a write to a tensor that nothing holds, as in `x[0][1] = 5`, which would be lost."""

import sys
from typing import Any

# A tensor is a value, so `x[0]` is another tensor, and not a window on `x`.
_PROBLEM = (
    "the target is a temporary tensor, so the write would be lost; write to the whole tensor, as in "
    "`x[0, 1] = 5`, or give the part a name and write that back"
)


def _references(target: object) -> int:
    return sys.getrefcount(target)


class _Probe:
    count = 0

    def __setitem__(self, key: object, value: object, /) -> None:
        _Probe.count = _references(self)


def _probe_call(target: object, /) -> int:
    return _references(target)


# What the interpreter itself holds of a temporary differs from one version to the next.
_Probe()[0] = 0
AS_SUBSCRIPT, AS_ARGUMENT = _Probe.count, _probe_call(_Probe())


def refuse(target: Any, own_references: int) -> None:
    """Is called by the function that the user called, with how it was given its target."""
    if sys.getrefcount(target) > own_references:
        return
    # From Python 3.14, a local variable is passed with no new reference.
    if id(target) not in map(id, sys._getframe(2).f_locals.values()):
        raise ValueError(_PROBLEM)
