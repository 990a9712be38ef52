"""The collectives of `torch.distributed`, by way of the host and a group's backend for the CPU."""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from . import _memory, _state
from ._dispatch import as_kernel

_COLLECTIVES = """_allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_
    allgather_into_tensor_coalesced_ allreduce_ allreduce_coalesced_ alltoall_ alltoall_base_ barrier
    broadcast_ gather_ monitored_barrier_ reduce_ reduce_scatter_ reduce_scatter_tensor_coalesced_ scatter_"""


def _collective(op: Any, *args: Any, **kwargs: Any) -> Any:
    """It has finished when it returns, since nothing else could bring the results back."""
    staged: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def stage(x: torch.Tensor) -> torch.Tensor:
        copy = _memory.download(x).clone()
        staged[id(copy)] = copy, x
        return copy

    returned = op(*tree_map_only(torch.Tensor, stage, args), **kwargs)
    if returned is None:
        return None
    *results, work = returned if isinstance(returned, tuple) else [returned]
    dist.Work.unbox(work).wait()
    for copy, x in staged.values():
        _memory.upload(x, copy)
    results = tree_map_only(torch.Tensor, lambda copy: staged[id(copy)][1], results)
    done: Any = torch.futures.Future()
    done.set_result(results[0] if results else [])
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()
    return (*results, work) if results else work


def _refuse(*_: Any) -> None:
    raise NotImplementedError(
        "heapwise has collectives, but no `send` or `recv`; use `.cpu()` first"
    )


def register(library: torch.library.Library) -> None:
    dist.Backend.backend_capability[dist.Backend.GLOO].append(_state.NAME)
    dist.Backend.default_device_backend_map[_state.NAME] = dist.Backend.GLOO
    with warnings.catch_warnings():
        # The kernels that these replace would give Gloo our addresses.
        warnings.simplefilter("ignore")
        for name in _COLLECTIVES.split():
            op = getattr(torch.ops.c10d, name).default
            library.impl(op, as_kernel(functools.partial(_collective, op)), "PrivateUse1")
        for name in ["send", "recv_", "recv_any_source_"]:
            library.impl(name, _refuse, "PrivateUse1")
