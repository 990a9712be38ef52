"""The backend of `torch.compile`.

AOTAutograd gives a forward and a backward graph, which write to their inputs only at their ends. Each run of their nodes that
have lowerings becomes one program, and the other nodes run eagerly in between.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from .._dtypes import OURS
from .._fallback import is_ours
from .._lowerings import IGNORING_LAST, IN_GRAPHS, LOWERINGS
from .nodes import example_of, is_view, is_write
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


def _is_free_to_repeat(node: torch.fx.Node) -> bool:
    """A program pays nothing for a view, and a kernel nothing to widen what it reads."""
    if node.target is not torch.ops.aten._to_copy.default:
        return is_view(node)
    source, result = example_of(node.all_input_nodes[0]), example_of(node)
    return bool(source.device == result.device and source.itemsize < result.itemsize)


def _partition(joint: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Saves nothing for the backward pass that it does not read, or can have at no cost."""
    # An input that is written, or a copy that keeps an old value, must not be looked at again later.
    changing = {node.args[0] for node in joint.graph.nodes if is_write(node)}
    for node in joint.graph.nodes:
        is_free = _is_free_to_repeat(node)
        if node.target is torch.ops.aten.clone.default or is_free and node.args[0] in changing:
            changing.add(node)
        elif is_free:
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)
        elif node.target in IGNORING_LAST and is_ours(x := example_of(node)) and x.dtype in OURS:
            node.update_arg(len(node.args) - 1, node.args[0])
        elif node.target is torch.ops.aten.native_batch_norm_backward.default and node.args[7]:
            # In training it reads no running statistics.
            node.args = (*node.args[:3], None, None, *node.args[5:])
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def backend(module: torch.fx.GraphModule, examples: Sequence[Any], **_: Any) -> Any:
    """What `torch.compile(backend="heapwise")` names. A `mode` or `options` changes nothing."""
    return aot_autograd(
        fw_compiler=lambda graph, _: Schedule(graph),
        decompositions=_decompositions(),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )(module, examples)
