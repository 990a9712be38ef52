"""Compiled functions."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._tensor import Tensor

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Each program holds its temporaries, so shapes that keep changing must not keep them all.
_MOST_PROGRAMS = 16

# A compiled function that another calls joins that one's trace.
_inside = threading.local()


def _map(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Changes each leaf of nested lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)(_map(item, change) for item in tree)
    if type(tree) is dict:
        return {key: _map(item, change) for key, item in tree.items()}
    return change(tree)


def _handles(tree: Any) -> list[_native.Tensor]:
    leaves: list[Any] = []
    _map(tree, leaves.append)
    return [leaf._handle for leaf in leaves if isinstance(leaf, Tensor)]


def _filled(tree: Any, handles: list[_native.Tensor]) -> Any:
    left = iter(handles)
    return _map(
        tree,
        lambda leaf: Tensor(next(left)) if isinstance(leaf, Tensor) or leaf is Tensor else leaf,
    )


def _form(tree: Any) -> Any:
    """What a program depends on."""
    if type(tree) in (list, tuple, dict):
        return type(tree), tuple(map(_form, tree.items() if type(tree) is dict else tree))
    return (tree.shape, tree.dtype, tree.device) if isinstance(tree, Tensor) else (type(tree), tree)


def compile(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Traces a function of tensors, fuses its ops, and replays them on later calls.

    Arguments and results may be nested in lists, tuples and dicts. It is traced again for other
    shapes, dtypes or devices, and for other values of the arguments that are not tensors. While it
    is traced its tensors have no values to read, and those that it captures are kept as they are.
    """
    programs: dict[Any, tuple[_native.Program, Any]] = {}
    tracing = threading.RLock()

    def trace(arguments: Any) -> tuple[_native.Program, Any]:
        results = []

        def traced(stand_ins: list[_native.Tensor]) -> list[_native.Tensor]:
            args, kwargs = _filled(arguments, stand_ins)
            returned = function(*args, **kwargs)
            results.append(
                _map(returned, lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf)
            )
            return _handles(returned)

        _inside.depth = getattr(_inside, "depth", 0) + 1
        try:
            return _native.Program(_handles(arguments), traced), results[0]
        finally:
            _inside.depth -= 1

    @functools.wraps(function)
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if getattr(_inside, "depth", 0):
            return function(*args, **kwargs)
        arguments, form = (args, kwargs), _form((args, kwargs))
        with tracing:
            program, results = programs.pop(form) if form in programs else trace(arguments)
            programs[form] = program, results
            if len(programs) > _MOST_PROGRAMS:
                del programs[next(iter(programs))]
        filled: _Result = _filled(results, program.run(_handles(arguments)))
        return filled

    return compiled
