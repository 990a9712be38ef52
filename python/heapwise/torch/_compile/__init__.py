"""The backend of `torch.compile`.

AOTAutograd gives a forward and a backward graph, which write to nothing. Each run of their nodes that
have lowerings becomes one program, and the other nodes run eagerly in between.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from .._lowerings import IN_GRAPHS, LOWERINGS
from .schedule import Schedule


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    kept = {
        *LOWERINGS,
        *IN_GRAPHS,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
    }
    table = dict(torch._decomp.core_aten_decompositions())
    return {op: function for op, function in table.items() if op not in kept}


def backend(module: torch.fx.GraphModule, examples: Sequence[Any], **_: Any) -> Any:
    """What `torch.compile(backend="heapwise")` names. A `mode` or `options` changes nothing."""
    return aot_autograd(
        fw_compiler=lambda graph, _: Schedule(graph),
        decompositions=_decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)
