"""Runs an op that the engine lacks with PyTorch's kernel for the CPU."""

import collections
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _memory, _state

counts: collections.Counter[str] = collections.Counter()
is_allowed = True

_warned: set[str] = set()
#: Batch norms write to these, whatever their schemas say.
_UNMARKED = ("running_mean", "running_var")


class FallbackWarning(UserWarning):
    """An op has run on the host."""


def record(name: str, reason: Exception | None) -> None:
    why = "heapwise lacks it" if reason is None else str(reason)
    if not is_allowed:
        raise NotImplementedError(
            f"{name} would run on the host, since {why}; call `heapwise.torch.allow_fallbacks(True)`"
        ) from reason
    counts[name] += 1
    if name not in _warned:
        _warned.add(name)
        warnings.warn(f"{name} runs on the host, since {why}", FallbackWarning, stacklevel=4)


def is_ours(x: torch.Tensor) -> bool:
    return bool(x.device.type == _state.NAME)


def written_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    arguments = op._schema.arguments
    given = dict(zip((own.name for own in arguments), args, strict=False)) | kwargs
    written = [given.get(own.name) for own in arguments if own.is_write or own.name in _UNMARKED]
    return [x for x in tree_leaves(written) if isinstance(x, torch.Tensor)]


def to_device(x: torch.Tensor) -> torch.Tensor:
    if x.layout is not torch.strided:
        raise NotImplementedError(f"heapwise holds no {x.layout} tensors; use `.cpu()` first")
    result = torch.empty_like(x, device=_state.NAME)
    _memory.upload(result, x)
    return result


def run(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: Exception | None = None
) -> Any:
    """A mistake in the arguments raises PyTorch's own error, and is not counted."""
    written = {id(x): x for x in written_by(op, args, kwargs) if is_ours(x)}
    copies = {key: _memory.download(x).clone() for key, x in written.items()}

    def on_host(x: Any) -> Any:
        if isinstance(x, torch.device):
            return torch.device("cpu") if x.type == _state.NAME else x
        return copies[id(x)] if id(x) in copies else _memory.download(x) if is_ours(x) else x

    their_args, their_kwargs = tree_map_only((torch.Tensor, torch.device), on_host, (args, kwargs))
    results = op(*their_args, **their_kwargs)
    record(str(op.overloadpacket), reason)
    for key, x in written.items():
        if x.shape != copies[key].shape:
            x.resize_(copies[key].shape)
        _memory.upload(x, copies[key])
    originals = {id(copy): written[key] for key, copy in copies.items()}
    return tree_map_only(
        torch.Tensor, lambda x: originals[id(x)] if id(x) in originals else to_device(x), results
    )
