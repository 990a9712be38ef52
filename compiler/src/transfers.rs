//! Finds how early each copy from host memory may start.

use heapwise_backend::{Plan, Step, Transfer};

/// A step that copies neighbouring bytes, as a transfer that waits for nothing. Its offset is that
/// of the side in host memory, since the other has none.
pub(crate) fn of_copy(step: &Step) -> Transfer {
    let (from, to) = (step.inputs()[0], step.outputs()[0]);
    let (offset, bytes) = (from.dtype.bytes(from.offset + to.offset), from.dtype.bytes(from.len()));
    Transfer { step: 0, after: 0, source: from.slot, offset, target: to.slot, bytes }
}

/// The steps that fill a slot of the ring. Nothing else writes to one.
pub(crate) fn find(plan: &Plan, is_in_ring: impl Fn(usize) -> bool) -> Vec<Transfer> {
    // For each slot, how many steps it takes to include its last use, and its last write.
    let (mut used, mut written) = (vec![0; plan.slots.len()], vec![0; plan.slots.len()]);
    let mut transfers: Vec<Transfer> = Vec::new();
    for (at, step) in plan.steps.iter().enumerate() {
        let outputs = step.outputs();
        if is_in_ring(outputs[0].slot) {
            let (copy, earlier) = (of_copy(step), transfers.last().map_or(0, |own| own.after));
            let after = earlier.max(used[copy.target]).max(written[copy.source]);
            transfers.push(Transfer { step: at, after, ..copy });
        }
        step.operands().iter().for_each(|view| used[view.slot] = at + 1);
        outputs.iter().for_each(|view| written[view.slot] = at + 1);
    }
    transfers
}
