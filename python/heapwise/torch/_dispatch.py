"""Gives PyTorch's dispatcher a kernel for each op.

A kernel tries the op's lowering, then its decomposition, and then the host. The op's in-place and
`out=` forms compute the same, and write the result.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.utils._pytree import tree_leaves, tree_map_only

from .._creation import full
from .._tensor import Tensor
from . import _fallback, _memory, _state
from ._decompositions import DECOMPOSITIONS, OF_COMPLEX, WRITERS
from ._dtypes import ON_DEVICE, THEIRS, Unsupported, cast, is_complex, ours, require
from ._lowerings import IGNORING_LAST, LOWERINGS
from ._memory import Lazy

aten = torch.ops.aten

_Kernel = Callable[..., Any]
_COMPOSITE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_PLAIN = frozenset([int, float, bool, type(None)])
_TAKE_HOST_INDICES = (aten.index, aten.index_put, aten._unsafe_index, aten._unsafe_index_put)


class _Decomposing(threading.local):
    """Some decompositions end in their own op, by way of a prim."""

    ops: tuple[Any, ...] = ()


_decomposing = _Decomposing()


def _tensors(arguments: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]


def _value(x: Any, op: Any, args: tuple[Any, ...]) -> Any:
    """An argument as a lowering takes it."""
    if not isinstance(x, torch.Tensor):
        has_tensors = type(x) is list and x and type(x[0]) is not int
        return [_value(own, op, args) for own in x] if has_tensors else x
    if memory := getattr(x.untyped_storage(), "memory", None):
        return memory.read(x)
    if x.is_cpu and x.ndim == 0:
        # Such a number leaves the dtype to any floats that have axes.
        if x.dtype is torch.float64 and any(
            own.ndim and own.is_floating_point() for own in _tensors(args)
        ):
            return x.item()
        return full((), x.item(), dtype=ours(x.dtype), device=_state.device())
    if x.is_cpu and op.overloadpacket in _TAKE_HOST_INDICES and not x.is_floating_point():
        return _memory.from_host(x)
    raise RuntimeError(
        f"Expected all tensors to be on the same device, but {op} found {_state.NAME} and {x.device}"
    )


def _lowered(op: Any, lowering: _Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = {name: _value(x, op, args) for name, x in kwargs.items()} if kwargs else kwargs
    return lowering(*[x if type(x) in _PLAIN else _value(x, op, args) for x in args], **options)


def _wrapped(result: Any) -> Any:
    if isinstance(result, (Tensor, Lazy)):
        return _memory.wrap(result)
    return type(result)(map(_wrapped, result)) if isinstance(result, (tuple, list)) else result


def _order_of(args: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The result of a pointwise op lies in memory as its first operand does."""
    for x in args:
        if isinstance(x, torch.Tensor) and x.shape == shape and 0 not in (strides := x.stride()):
            return None if x.is_contiguous() else _memory.turn_of(strides)
    return None


def _decomposed(op: Any, function: _Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands, outer = _tensors((args, kwargs)), _decomposing.ops
    for x in operands:
        if _fallback.is_ours(x):
            require(x.dtype in ON_DEVICE, f"a dtype that the engine has, not {x.dtype}")
            require(x.ndim <= _memory.MAX_RANK, f"at most {_memory.MAX_RANK} axes")
    _decomposing.ops = (*outer, op)
    try:
        results = function(*args, **kwargs)
    finally:
        _decomposing.ops = outer
    if results is NotImplemented:
        raise Unsupported("its decomposition does not take these arguments")

    def apart(x: torch.Tensor) -> torch.Tensor:
        is_alias = any(torch._C._is_alias_of(x, own) for own in operands)
        return x.clone() if is_alias or not _memory.is_dense(x.shape, x.stride()) else x

    return tree_map_only(torch.Tensor, apart, results)


def _otherwise(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: Exception | None
) -> Any:
    if any(map(is_complex, tree_leaves((args, kwargs)))):
        function = OF_COMPLEX.get(op)
    else:
        function = None if op in _decomposing.ops else DECOMPOSITIONS.get(op)
    if function is not None:
        try:
            return _decomposed(op, function, args, kwargs)
        except (Unsupported, NotImplementedError) as refusal:
            reason = refusal
    return _fallback.run(op, args, kwargs, reason)


def _functional(op: Any) -> _Kernel:
    lowering, is_pointwise = LOWERINGS.get(op), torch.Tag.pointwise in op.tags
    ignores_last = op in IGNORING_LAST

    def kernel(*args: Any, **kwargs: Any) -> Any:
        reason = None
        if lowering is not None:
            try:
                result = _lowered(
                    op, lowering, (*args[:-1], None) if ignores_last else args, kwargs
                )
            except (ValueError, OverflowError) as refusal:
                reason = refusal
            else:
                if is_pointwise and type(result) is Tensor:
                    return _memory.wrap(result, _order_of(args, result._handle.shape))
                return _wrapped(result)
        return _otherwise(op, args, kwargs, reason)

    return kernel


def _require_cast(result: torch.dtype, target: torch.dtype) -> None:
    if result is not target and not torch.can_cast(result, target):
        raise RuntimeError(
            f"result type {result} can't be cast to the desired output type {target}"
        )


def _store(target: torch.Tensor, result: torch.Tensor) -> None:
    _require_cast(result.dtype, target.dtype)
    if target.shape != result.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape "
            f"{list(result.shape)}"
        )
    target.copy_(result)


def _in_place(op: Any, functional: _Kernel) -> _Kernel:
    lowering, is_fill = LOWERINGS.get(op), op.overloadpacket in (aten.fill, aten.zero)

    def kernel(target: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if is_fill and any(repeats := _memory.repeats_of(target)):
            kernel(target[tuple(slice(1 if own else None) for own in repeats)], *args, **kwargs)
            return target
        if lowering is not None and hasattr(target.untyped_storage(), "memory"):
            try:
                value = _lowered(op, lowering, (target, *args), kwargs)
                if value.shape == target.shape:
                    _require_cast(THEIRS[value.dtype], target.dtype)
                    _memory.write(target, cast(value, ours(target.dtype)))
                    return target
            except (ValueError, OverflowError):
                pass
        _store(target, functional(target, *args, **kwargs))
        return target

    return kernel


def _with_out(op: Any, functional: _Kernel, form: Any) -> _Kernel:
    names = [own.name for own in form._schema.arguments if own.is_out]
    takes_dtype = any(own.name == "dtype" and own.kwarg_only for own in op._schema.arguments)
    # Its dtype is that of its operand, which may be complex.
    is_norm = op.overloadpacket in (aten.norm, aten.linalg_vector_norm)
    is_factory = any(own.name == "device" for own in op._schema.arguments)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in names]
        if takes_dtype and kwargs.get("dtype") is None and not is_norm:
            kwargs["dtype"] = targets[0].dtype
        if is_factory:
            kwargs["device"] = targets[0].device
        results = functional(*args, **kwargs)
        for target, result in zip(targets, _tensors(results), strict=True):
            _store(target.resize_(result.shape), result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    return kernel


def _has_kernel(op: Any, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _takes_kernel(op: Any) -> bool:
    """Some overloads are only TorchScript's. Autograd sees through others only while they have no kernel."""
    is_known = torch._C._dispatch_has_kernel(op.name())
    return bool(is_known and not _has_kernel(op, "CompositeImplicitAutograd"))


def _forms(op: Any, functional: _Kernel) -> Iterator[tuple[Any, _Kernel]]:
    """The op, and its forms that write their result, each with its kernel."""

    def signature(own: Any) -> list[str]:
        options = ("dtype", "layout", "device", "pin_memory")
        given = (x for x in own._schema.arguments if not x.is_out)
        return [str(x.type) for x in given if not (x.kwarg_only and x.name in options)]

    wanted = signature(op)

    def overloads(packet: Any) -> list[Any]:
        forms = (getattr(packet, name) for name in (packet.overloads() if packet else []))
        return [own for own in forms if _takes_kernel(own) and signature(own) == wanted]

    yield op, functional
    for form in overloads(op.overloadpacket):
        outs = [own for own in form._schema.arguments if own.is_out]
        if len(outs) == len(op._schema.returns) > 0:
            yield form, _with_out(op, functional, form)
    name = op.overloadpacket.__name__.removesuffix("_functional")
    for form in overloads(getattr(aten, f"{name}_", None)):
        yield form, _in_place(op, functional)


def as_kernel(kernel: _Kernel) -> Any:
    """It raises PyTorch's error for memory, and Dynamo does not trace it where a graph breaks."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except MemoryError as error:
            raise torch.OutOfMemoryError(str(error)) from None

    # Unlike `torch.compiler.disable`, this adds nothing to a call.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(call.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return call


def kernels(own: dict[Any, _Kernel]) -> dict[Any, _Kernel]:
    """These kernels, and one for each other op that has a lowering, or needs its decomposition."""
    found: dict[Any, _Kernel] = {}
    for op in filter(_takes_kernel, DECOMPOSITIONS | OF_COMPLEX | LOWERINGS | WRITERS):
        forms = dict(_forms(op, WRITERS.get(op) or _functional(op)))
        # PyTorch's composite kernel is faster than its decomposition, if it ends in other ops.
        is_composite = any(_has_kernel(op, key) for key in _COMPOSITE)
        if op in LOWERINGS or not is_composite or any(_has_kernel(form, "CPU") for form in forms):
            found |= forms
    return {op: as_kernel(kernel) for op, kernel in (found | WRITERS | own).items()}


fall_back = as_kernel(lambda op, *args, **kwargs: _fallback.run(op, args, kwargs))
