"""Gradients, with the meanings that JAX gives them."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from . import _native
from ._creation import asarray, zeros_like
from ._handles import Handle
from ._tensor import Tensor
from ._trees import Tree, filled

_Function = Callable[..., Any]


class _Body:
    """A function of trees as one of lists, which remembers what it returned."""

    def __init__(
        self, function: _Function, arguments: Tree, split: _Function | None = None
    ) -> None:
        self._function, self._outline, self._split = function, arguments.outline, split
        self.outline: Any = None

    def __call__(self, handles: list[Handle]) -> list[Handle]:
        returned = self._function(*filled(self._outline, handles))
        if self._split is not None:
            returned = self._split(returned, handles[0].device)
        results = Tree.of(returned, only_tensors=True)
        self.outline = results.outline
        return results.handles(None)


def _with_aux(has_aux: bool, is_loss: bool) -> _Function:
    """Makes a pair of what a function returned, whose first member has only tensors."""

    def split(returned: Any, device: Any) -> tuple[Any, Any]:
        if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise TypeError("with `has_aux`, the function must return a pair, `(result, aux)`")
        value, aux = returned if has_aux else (returned, None)
        if is_loss and (value is None or isinstance(value, (tuple, list, dict))):
            raise TypeError(
                f"the function must return one number, not a {type(value).__name__}; for more "
                "results, pass `has_aux=True` or use `vjp`"
            )
        results = Tree.of(value)
        return filled(results.outline, results.handles(device)), aux

    return split


def _places(argnums: int | Sequence[int], count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if any(not -count <= number < count for number in numbers):
        raise TypeError(f"`argnums` is {argnums}, and the call has {count} positional arguments")
    places = [number % count for number in numbers]
    if len(set(places)) < len(places):
        raise ValueError(f"`argnums` is {argnums}, which names an argument twice")
    return places


def with_only(function: _Function, args: Sequence[Any], places: Sequence[int]) -> _Function:
    """The function of the arguments at these places alone."""

    def bound(*chosen: Any) -> Any:
        new = dict(zip(places, chosen, strict=True))
        return function(*(new.get(place, own) for place, own in enumerate(args)))

    return bound


def value_and_grad(
    function: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> _Function:
    """As `grad`, but the result gives `(value, gradient)`, or `((value, aux), gradient)`."""

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        places = _places(argnums, len(args))
        chosen = Tree.of([args[place] for place in places])
        bound = with_only(functools.partial(function, **kwargs), args, places)
        body = _Body(bound, chosen, _with_aux(has_aux, is_loss=True))
        device = chosen.device() or Tree.of((args, kwargs)).device()
        results, handles = _native.value_and_grad(chosen.handles(device), body)
        (value, aux), gradients = filled(body.outline, results), filled(chosen.outline, handles)
        gradient = gradients[0] if isinstance(argnums, int) else tuple(gradients)
        return ((value, aux) if has_aux else value), gradient

    return differentiated


def grad(function: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> _Function:
    """The gradient of a function that returns one float, as a function of the same arguments.

    `argnums` names the positional argument to differentiate, or several for a tuple of gradients.
    Each is floats in any tuples, lists and dicts, and its gradient has the same form. With `has_aux`,
    the function returns `(loss, aux)`, and the result gives `(gradient, aux)`.

    The function is called once, on stand-ins for those arguments, which have no values to read. It may
    read other tensors but not write them. The result can be compiled, and differentiated again.
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return gradient_of


def _like(tree: Any, pattern: Any, what: str) -> list[Handle]:
    """The tensors of a tree that must have the form of another. `None` stands for zeros."""
    if tree is None:
        return [zeros_like(x)._handle for x in Tree.of(pattern, only_tensors=True).leaves]
    if isinstance(pattern, dict) and isinstance(tree, dict) and tree.keys() == pattern.keys():
        pairs = [(tree[name], pattern[name]) for name in sorted(pattern, key=repr)]
    elif all(isinstance(own, (tuple, list)) for own in (tree, pattern)) and len(tree) == len(
        pattern
    ):
        pairs = list(zip(tree, pattern, strict=True))
    elif isinstance(pattern, Tensor) and (isinstance(tree, Tensor) or not Tree.of(tree).device()):
        own = (
            tree
            if isinstance(tree, Tensor)
            else asarray(tree, dtype=pattern.dtype, device=pattern.device)
        )
        return [own._handle]
    else:
        found, wanted = (Tree.of(own).outline for own in (tree, pattern))
        raise TypeError(f"{what} must have the form {wanted}, not {found}")
    return [handle for own, like in pairs for handle in _like(own, like, what)]


def vjp(function: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(function(*primals), pullback)`, and then `aux` with `has_aux`.

    `pullback` takes a cotangent like the result, and gives a tuple with the gradient of each primal.
    Outside a compiled function, each of its calls computes the forward pass again.
    """
    given = Tree.of(primals)
    body = _Body(function, given, _with_aux(has_aux, is_loss=False))
    results, native = _native.vjp(given.handles(given.device()), body)
    value, aux = filled(body.outline, results)
    form, outline = filled(body.outline[0], [own.alias() for own in results]), given.outline

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        handles = _like(cotangent, form, "the cotangent")
        return tuple(filled(outline, native.apply(handles)))

    return (value, pullback, aux) if has_aux else (value, pullback)


def checkpoint(function: _Function) -> _Function:
    """The same function, whose intermediate values a backward pass computes again and does not keep."""

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        given = Tree.of((args, kwargs), only_tensors=True)
        if not (given.leaves and _native.Trace.is_active()):
            return function(*args, **kwargs)
        body = _Body(lambda args, kwargs: function(*args, **kwargs), given)
        results = _native.checkpoint(given.handles(None), body)
        return filled(body.outline, results)

    return checkpointed


def stop_gradient(x: Any, /) -> Any:
    """The same tensors, in the same containers, which gradients treat as constants."""
    given = Tree.of(x, only_tensors=True)
    return filled(given.outline, _native.stop_gradient(given.handles(None)))


class CustomVjp(Protocol):
    """What `custom_vjp` gives."""

    def __call__(self, *args: Any) -> Any: ...

    def defvjp(self, fwd: _Function, bwd: _Function) -> None: ...


def custom_vjp(function: _Function, nondiff_argnums: Sequence[int] = ()) -> CustomVjp:
    """The same function, with a backward pass that its `defvjp(fwd, bwd)` gives it.

    `fwd` takes the function's arguments and returns `(result, residuals)`. `bwd` takes the arguments at
    `nondiff_argnums`, the residuals and the result's cotangent. It returns a tuple with the gradient of
    each other argument, or `None` for zeros. A tensor that needs a gradient must be an argument.
    """
    rules: list[_Function] = []
    tracing = threading.local()

    @functools.wraps(function, updated=())
    def custom(*args: Any) -> Any:
        fixed = sorted(_places(nondiff_argnums, len(args)))
        places = [place for place in range(len(args)) if place not in fixed]
        given = Tree.of([args[place] for place in places])
        if outer := getattr(tracing, "call", None):
            # `fwd` calls the function. Its result so far has this rule too, for higher orders.
            is_same = [id(own) for own in given.leaves] == [id(own) for own in outer[0]]
            return outer[1] if is_same else function(*args)
        if not (given.device() and _native.Trace.is_active()):
            return function(*args)
        if not rules:
            raise TypeError(f"{function!r} has no rule yet; call its `defvjp`")
        body, count = _Body(with_only(function, args, places), given), len(given.leaves)

        def rule(handles: list[Handle]) -> list[Handle]:
            middle = (count + len(handles)) // 2
            chosen = filled(given.outline, handles[:count])
            result, cotangent = (
                filled(body.outline, own) for own in (handles[count:middle], handles[middle:])
            )
            tracing.call = (Tree.of(chosen).leaves, result)
            try:
                _, residuals = with_only(rules[0], args, places)(*chosen)
                gradients = rules[1](*(args[place] for place in fixed), residuals, cotangent)
            finally:
                tracing.call = None
            return _like(gradients, tuple(chosen), "the result of `bwd`")

        results = _native.custom_vjp(given.handles(given.device()), body, rule)
        return filled(body.outline, results)

    def defvjp(fwd: _Function, bwd: _Function) -> None:
        rules[:] = fwd, bwd

    vars(custom).update(defvjp=defvjp, _vjp_rules=rules)
    return cast(CustomVjp, custom)
