"""The collectives of `torch.distributed`: by NCCL on CUDA tensors, or else by a group's backend for the CPU."""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from .._creation import from_dlpack
from . import _memory, _state
from ._dispatch import as_kernel
from ._dtypes import OURS

_COLLECTIVES = """_allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_
    allgather_into_tensor_coalesced_ allreduce_ allreduce_coalesced_ alltoall_ alltoall_base_ barrier
    broadcast_ gather_ monitored_barrier_ reduce_ reduce_scatter_ reduce_scatter_tensor_coalesced_ scatter_"""


def _takes_nccl(boxed: Any) -> bool:
    """If not, the group has a backend for the CPU when it returns."""
    group, cpu = dist.ProcessGroup.unbox(boxed), torch.device("cpu")
    configured = dist.get_backend_config(group)
    if "cuda:nccl" in configured and _state.device().id.startswith("cuda"):
        return True
    if cpu not in group._device_types:
        if f"{_state.NAME}:gloo" not in configured:
            raise RuntimeError(
                f'a group of {configured} cannot reach {_state.device()}; give the backend "gloo"'
            )
        # Given no backend, PyTorch makes one for the accelerator alone.
        gloo = group._get_backend(torch.device(_state.NAME))
        group._register_backend(cpu, dist.ProcessGroup.BackendType.GLOO, gloo)
    return False


def _collective(op: Any, group_at: int, *args: Any, **kwargs: Any) -> Any:
    """Its results are in place when it returns, since nothing else could bring them back."""
    staged: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    takes_nccl = _takes_nccl(args[group_at])

    def stage(x: torch.Tensor) -> torch.Tensor:
        if not takes_nccl:
            copy = _memory.download(x).clone()
        elif x.dtype in OURS:
            copy = torch.from_dlpack(_memory.read(x)).clone(memory_format=torch.contiguous_format)
        else:
            copy = _memory.download(x).to(_state.device().id)
        staged[id(copy)] = copy, x
        return copy

    returned = op(*tree_map_only(torch.Tensor, stage, args), **kwargs)
    if returned is None:
        return None
    *results, work = returned if isinstance(returned, tuple) else [returned]
    # NCCL's barrier has waited already.
    if (pending := dist.Work.unbox(work)) is not None:
        pending.wait()
    for copy, x in staged.values():
        if takes_nccl and x.dtype in OURS:
            _memory.write(x, from_dlpack(copy, device=_state.device(), copy=True))
        else:
            _memory.upload(x, copy.cpu())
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
    for backend in (dist.Backend.GLOO, dist.Backend.NCCL):
        dist.Backend.backend_capability[backend].append(_state.NAME)
    dist.Backend.default_device_backend_map[_state.NAME] = dist.Backend.GLOO
    with warnings.catch_warnings():
        # The kernels that these replace would give Gloo our addresses.
        warnings.simplefilter("ignore")
        for name in _COLLECTIVES.split():
            op = getattr(torch.ops.c10d, name).default
            group_at = [own.name for own in op._schema.arguments].index("process_group")
            library.impl(op, as_kernel(functools.partial(_collective, op, group_at)), "PrivateUse1")
        for name in ["send", "recv_", "recv_any_source_"]:
            library.impl(name, _refuse, "PrivateUse1")
