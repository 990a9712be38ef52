//! Finds how early each copy from host memory may start.

use heapwise_backend::{Step, Transfer};

/// The steps that fill a slot of the ring. Nothing else writes to one.
pub(super) fn find(steps: &[Step], ring: &[usize], slots: usize) -> Vec<Transfer> {
    // For each slot, how many steps it takes to include its last use, and its last write.
    let (mut used, mut written) = (vec![0; slots], vec![0; slots]);
    let mut transfers: Vec<Transfer> = Vec::new();
    for (step, kernel) in steps.iter().enumerate() {
        let outputs = kernel.outputs();
        if let (&[from], &[to]) = (&kernel.inputs()[..], &outputs[..])
            && ring.contains(&to.slot)
            && to.offset == 0
        {
            let earlier = transfers.last().map_or(0, |earlier| earlier.after);
            let size = from.dtype.size() as u64;
            transfers.push(Transfer {
                step,
                after: earlier.max(used[to.slot]).max(written[from.slot]),
                source: from.slot,
                offset: from.offset as u64 * size,
                target: to.slot,
                bytes: from.len() as u64 * size,
            });
        }
        kernel.operands().iter().for_each(|view| used[view.slot] = step + 1);
        outputs.iter().for_each(|view| written[view.slot] = step + 1);
    }
    transfers
}
