"""Loops and branches that a compiled function can hold, with the meanings that JAX gives them."""

import contextlib
from collections.abc import Callable
from typing import Any

from . import _dtypes, _native
from ._creation import asarray, lengths
from ._handles import Handle, dtype_of
from ._tensor import Tensor
from ._trees import Tree, filled


class _Promotion(Exception):
    """The body gives a number of the carry another dtype, so it must start in that one."""


def _promote_numbers(leaves: list[Any], old: list[Handle], new: list[Handle]) -> None:
    """As in JAX, `init=0` may become a float. It changes the leaves, and raises if it has."""
    is_changed = False
    for at, (leaf, before, after) in enumerate(zip(leaves, old, new, strict=False)):
        dtype = dtype_of(after)
        is_other = isinstance(leaf, (int, float)) and before.kind != after.kind
        if is_other and _dtypes.with_scalar(dtype, leaf) is dtype:
            leaves[at], is_changed = asarray(leaf, dtype=dtype, device=before.device), True
    if is_changed:
        raise _Promotion


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = body(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    It gives the last carry, and each `y` stacked. Any of these may be tuples, lists or dicts of
    tensors, or `None`. With no `xs`, it runs `length` times. `body` is called once, on stand-ins: it
    must keep the carry's shapes and dtypes, and may read tensors from outside but not write them.
    A Python number in `init` takes the dtype that the body gives it, at the cost of another call.
    """
    carry, items = Tree.of(init), Tree.of(xs)
    if not items.leaves and length is None:
        raise ValueError("scan needs `xs` or `length`")
    device = carry.device() or items.device()
    outlines = []

    def turn(handles: list[Handle]) -> list[Handle]:
        returned = body(*filled((carry.outline, items.outline), handles))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError("the body of `scan` must return a pair, `(carry, y)`; `y` may be None")
        new, results = map(Tree.of, returned)
        if new.outline != carry.outline:
            raise TypeError(
                f"the body of `scan` turns the carry {carry.outline} into {new.outline}"
            )
        state = new.handles(device)
        _promote_numbers(carry.leaves, handles, state)
        outlines.append(results.outline)
        return state + results.handles(device)

    def in_order(handles: list[Handle]) -> list[Handle]:
        return [x.flip([0]) for x in handles] if reverse else handles

    turns = None if length is None else lengths(length)[0]
    sequences, results = in_order(items.handles(device)), None
    while results is None:
        with contextlib.suppress(_Promotion):
            results = _native.scan(carry.handles(device), sequences, turns, turn)
    count = len(carry.leaves)
    return filled(carry.outline, results), filled(outlines[0], in_order(results[count:]))


def cond(
    predicate: Tensor | bool,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    /,
    *operands: Any,
) -> Any:
    """`if_true(*operands)` if the predicate's one element is not zero, else `if_false(*operands)`.

    Each is called once, on stand-ins, and may read tensors from outside but not write them. Both
    must give the same shapes and dtypes, in the same tuples, lists or dicts.
    """
    if not isinstance(predicate, Tensor):
        return (if_true if predicate else if_false)(*operands)
    if predicate.size != 1:
        raise ValueError(
            f"the predicate of `cond` has the shape {predicate.shape}, not one element"
        )
    given, device = Tree.of(operands), predicate.device
    outlines: list[Any] = []

    def branch(function: Callable[..., Any]) -> Callable[[list[Handle]], list[Handle]]:
        def body(handles: list[Handle]) -> list[Handle]:
            results = Tree.of(function(*filled(given.outline, handles)))
            outlines.append(results.outline)
            if outlines[0] != results.outline:
                raise TypeError(f"the branches of `cond` give {outlines[0]} and {results.outline}")
            return results.handles(device)

        return body

    condition = predicate._as(_dtypes.bool).reshape([])
    results = _native.cond(condition, given.handles(device), branch(if_true), branch(if_false))
    return filled(outlines[0], results)
