//! Brings an operand from host memory to the device, for a kernel that would read it many times or
//! cannot reach it.

use std::ops::Range;

use heapwise_backend::{Layout, Map, Op, Residency, Step};
use heapwise_graph::steps::Steps;

use super::outermost;
use crate::Context;
use crate::steps::rules;

/// A step on a copy of one of its operands.
pub(super) struct Staged {
    pub fetch: Option<Map>,
    pub step: Step,
    /// Takes a result back.
    pub store: Option<Map>,
}

/// The first operand that needs a copy.
fn operand_to_stage(steps: &Steps, step: &Step, context: &Context<'_>) -> Option<usize> {
    let count =
        if context.target.limits.reads_host_memory { rules(step).rereads() } else { usize::MAX };
    let is_in_host = |slot| context.sharding(&steps.slots, slot).residency == Residency::Host;
    step.operands().iter().take(count).position(|view| is_in_host(view.slot))
}

/// That operand, one of its axes and runs of it, if it lies in one shard and is too large for one copy.
pub(super) fn pieces(
    steps: &Steps,
    step: &Step,
    context: &Context<'_>,
) -> Option<(usize, usize, Vec<Range<usize>>)> {
    let operand = operand_to_stage(steps, step, context)?;
    let view = step.operands()[operand];
    let most = view.dtype.fitting(context.target.limits.streamed_bytes() as usize);
    (view.dtype.is_quantized() && view.span() > most).then(|| {
        let axis = outermost(view);
        let (length, inner) = (view.shape[axis], view.narrow(axis, 0, 1).span());
        let each = 1 + most.saturating_sub(inner) / view.strides[axis];
        let runs = (0..length).step_by(each).map(|start| start..length.min(start + each));
        (operand, axis, runs.collect())
    })
}

/// The operand must have no [`pieces`], which bounds the copy.
pub(super) fn stage(steps: &mut Steps, step: &Step, context: &Context<'_>) -> Option<Staged> {
    let operand = operand_to_stage(steps, step, context)?;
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
