//! Brings an operand from host memory to the device, for a kernel that would read it many times.

use heapwise_backend::{Layout, Step};

use crate::Residency;
use crate::graph::{Graph, Value};

/// Adds to the graph a copy of one such operand of `step`, and then the step on that copy. Gives
/// the copy's value. Each operand must lie in one shard, which bounds the copy.
pub(super) fn stream(graph: &mut Graph, step: &Step) -> Option<usize> {
    let reread = match step {
        // One row meets each element of the weight once.
        Step::Linear(linear) if linear.x.shape[0] == 1 => 1,
        Step::Linear(_) | Step::MatMul(_) => 2,
        _ => return None,
    };
    let operand = step.inputs().iter().take(reread).position(|view| {
        matches!(graph.values[view.slot], Value::Given(given) if given.residency == Residency::Host)
    })?;
    let mut step = step.clone();
    let view = step.operands_mut().swap_remove(operand);
    // The link is fast only for neighbouring bytes, so the copy keeps the strides.
    let span = Layout { offset: view.offset, ..Layout::dense(&[view.span()]) };
    let copy = graph.copy(&view.with_layout(span)).slot;
    (view.slot, view.layout.offset) = (copy, 0);
    graph.push(step);
    Some(copy)
}
