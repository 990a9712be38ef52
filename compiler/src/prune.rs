//! Drops the steps whose results nothing uses.

use heapwise_graph::steps::{Life, Steps};

pub(crate) fn prune(steps: &mut Steps) {
    let mut needed = Vec::from_iter(steps.slots.iter().map(|slot| slot.life != Life::Temporary));
    for block in steps.blocks.iter_mut().rev() {
        let mut is_live = vec![false; block.len()];
        for (step, is_live) in block.iter().zip(&mut is_live).rev() {
            *is_live = step.outputs().iter().any(|out| needed[out.slot]);
            if *is_live {
                // A custom kernel may read each of its outputs, even one that nothing else does.
                step.operands().iter().for_each(|view| needed[view.slot] = true);
            }
        }
        let mut is_live = is_live.into_iter();
        block.retain(|_| is_live.next() == Some(true));
    }
}
