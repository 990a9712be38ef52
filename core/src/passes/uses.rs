//! Which steps use each value, so that no pass has to search the whole graph.

use std::collections::BTreeSet;

use heapwise_backend::Step;

/// For each value, the places of the steps that read or write it, and of those that write it.
pub(super) struct Uses {
    pub users: Vec<BTreeSet<usize>>,
    pub writers: Vec<BTreeSet<usize>>,
}

impl Uses {
    pub fn new(values: usize, steps: &[Step]) -> Self {
        let empty = vec![BTreeSet::new(); values];
        let mut uses = Self { users: empty.clone(), writers: empty };
        steps.iter().enumerate().for_each(|(at, step)| uses.add(at, step));
        uses
    }

    pub fn add(&mut self, at: usize, step: &Step) {
        step.operands().iter().for_each(|view| _ = self.users[view.slot].insert(at));
        step.outputs().iter().for_each(|view| _ = self.writers[view.slot].insert(at));
    }

    pub fn remove(&mut self, at: usize, step: &Step) {
        step.operands().iter().for_each(|view| _ = self.users[view.slot].remove(&at));
        step.outputs().iter().for_each(|view| _ = self.writers[view.slot].remove(&at));
    }
}
