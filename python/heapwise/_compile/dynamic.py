"""The axes of a compiled function's arguments whose lengths may change from call to call."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from .._tensor import Tensor

#: For the id of each tensor, its dynamic axes and their bounds.
Bounds: TypeAlias = dict[int, list[tuple[int, int]]]

_LARGEST_BOUND = 1 << 40


class _Parameter(NamedTuple):
    name: str
    #: `None` if it is given only by keyword.
    position: int | None
    has_keyword: bool
    default: Any
    bounds: dict[int, int]

    def given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.position is not None and self.position < len(args):
            return args[self.position]
        return kwargs.get(self.name, self.default) if self.has_keyword else self.default


def _checked_bounds(name: str, axes: Mapping[int, int]) -> dict[int, int]:
    try:
        bounds = {operator.index(axis): operator.index(bound) for axis, bound in axes.items()}
    except (AttributeError, TypeError):
        raise TypeError(
            f"`dynamic` must map each axis of `{name}` to its bound, as in {{1: 512}}, not {axes!r}"
        ) from None
    for axis, bound in bounds.items():
        if not 0 < bound <= _LARGEST_BOUND:
            raise ValueError(f"the bound of axis {axis} of `{name}` is {bound}, not 1 to 2**40")
    return bounds


class DynamicAxes:
    """The `dynamic` keyword of `compile`, checked against the function's parameters."""

    def __init__(
        self, function: Callable[..., Any], dynamic: Mapping[str, Mapping[int, int]]
    ) -> None:
        if not isinstance(dynamic, Mapping):
            raise TypeError(
                f"`dynamic` must be a dict such as {{'x': {{1: 512}}}}, not {dynamic!r}"
            )
        listed = inspect.signature(function).parameters.values() if dynamic else ()
        named = {
            own.name: (position, own)
            for position, own in enumerate(listed)
            if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
        }
        self._parameters = []
        for name, axes in dynamic.items():
            if name not in named:
                raise ValueError(
                    f"`dynamic` names {name!r}, but the function's parameters are {list(named)}"
                )
            position, own = named[name]
            parameter = _Parameter(
                name,
                None if own.kind is own.KEYWORD_ONLY else position,
                own.kind is not own.POSITIONAL_ONLY,
                None if own.default is own.empty else own.default,
                _checked_bounds(name, axes),
            )
            self._parameters.append(parameter)

    def of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bounds:
        """It raises if a length is past its bound. An argument that is `None` has no axes."""
        found: dict[int, dict[int, int]] = {}
        for parameter in self._parameters:
            x, name = parameter.given(args, kwargs), parameter.name
            if x is None:
                continue
            if not isinstance(x, Tensor):
                raise TypeError(
                    f"`dynamic` names `{name}`, which is a {type(x).__name__}, not a tensor"
                )
            shape = x.shape
            for axis, bound in parameter.bounds.items():
                if not -len(shape) <= axis < len(shape):
                    raise ValueError(
                        f"`dynamic` names axis {axis} of `{name}`, whose shape is {shape}"
                    )
                if shape[axis] > bound:
                    raise ValueError(
                        f"`{name}` has length {shape[axis]} along axis {axis}, past its bound of "
                        f"{bound}; raise the bound in `dynamic`"
                    )
                own, index = found.setdefault(x._handle.id, {}), axis % len(shape)
                own[index] = min(bound, own.get(index, bound))
        return {tensor: sorted(own.items()) for tensor, own in found.items()}
