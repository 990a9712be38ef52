//! Brings an operand from host memory to the device, for a kernel that would read it many times or
//! cannot reach it.

use heapwise_backend::{Layout, Map, Op, Residency, Step};
use heapwise_graph::steps::Steps;

use crate::Context;
use crate::steps::rules;

/// A step on a copy of one of its operands.
pub(super) struct Staged {
    pub fetch: Option<Map>,
    pub step: Step,
    /// Takes a result back.
    pub store: Option<Map>,
}

/// Each operand must lie in one shard, which bounds the copy.
pub(super) fn stage(steps: &mut Steps, step: &Step, context: &Context<'_>) -> Option<Staged> {
    let count = if context.target.reads_host_memory { rules(step).rereads() } else { usize::MAX };
    let is_in_host = |slot| context.sharding(&steps.slots, slot).residency == Residency::Host;
    let operand = step.operands().iter().take(count).position(|view| is_in_host(view.slot))?;
    let is_output = operand >= step.inputs().len();
    let is_replaced = matches!(step, Step::Map(map) if is_output
        && map.outputs().all(|out| out.is_contiguous())
        && !map.expr.nodes.iter().any(|node| matches!(node.op, Op::Output(_))));

    let mut step = step.clone();
    let view = step.operands_mut().swap_remove(operand);
    // PCIe is fast only for neighbouring bytes, so the copy keeps the strides.
    let span = view.with_layout(Layout { offset: view.offset, ..Layout::dense(&[view.span()]) });
    let copy = steps.temporary(span.dtype, &span.shape);
    (view.slot, view.layout.offset) = (copy.slot, 0);
    let fetch = (!is_replaced).then(|| Map::copy(&span, &copy));
    Some(Staged { fetch, step, store: is_output.then(|| Map::copy(&copy, &span)) })
}
