//! Steps at fixed places, with an index of who uses each slot, so that no pass has to search.

use std::collections::BTreeSet;

use heapwise_backend::{Step, View};
use heapwise_graph::steps::{Life, Slot, Steps};

pub(crate) struct Sequence {
    pub slots: Vec<Slot>,
    steps: Vec<Option<Box<Step>>>,
    /// The block that each place is in.
    blocks: Vec<usize>,
    /// For each slot, the places of the steps that read or write it, and of those that write it.
    users: Vec<BTreeSet<usize>>,
    writers: Vec<BTreeSet<usize>>,
}

impl Sequence {
    /// Takes the steps and their slots, until [`restore`](Self::restore).
    pub fn take(steps: &mut Steps) -> Self {
        let (slots, empty) = (std::mem::take(&mut steps.slots), BTreeSet::new());
        let [users, writers] = [(); 2].map(|()| vec![empty.clone(); slots.len()]);
        let mut sequence = Self { slots, steps: Vec::new(), blocks: Vec::new(), users, writers };
        for (block, own) in steps.blocks.iter_mut().enumerate() {
            for step in own.drain(..) {
                sequence.blocks.push(block);
                sequence.steps.push(None);
                sequence.put(sequence.len() - 1, Box::new(step));
            }
        }
        sequence
    }

    pub fn restore(self, steps: &mut Steps) {
        steps.slots = self.slots;
        for (step, block) in self.steps.into_iter().zip(self.blocks) {
            steps.blocks[block].extend(step.map(|step| *step));
        }
    }

    /// The number of places, of which some may be empty.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn step(&self, at: usize) -> Option<&Step> {
        self.steps[at].as_deref()
    }

    /// Whether no loop or branch starts or ends between two places.
    pub fn run_together(&self, first: usize, second: usize) -> bool {
        self.blocks[first] == self.blocks[second]
    }

    pub fn users(&self, slot: usize) -> &BTreeSet<usize> {
        &self.users[slot]
    }

    pub fn writers(&self, slot: usize) -> &BTreeSet<usize> {
        &self.writers[slot]
    }

    pub fn is_temporary(&self, slot: usize) -> bool {
        self.slots[slot].life == Life::Temporary
    }

    pub fn is_whole(&self, view: &View) -> bool {
        view.is_whole(self.slots[view.slot].elements())
    }

    /// The one step that writes a temporary.
    pub fn sole_writer(&self, slot: usize) -> Option<(usize, &Step)> {
        let writers = &self.writers[slot];
        let at = *writers.first().filter(|_| self.is_temporary(slot) && writers.len() == 1)?;
        Some((at, self.step(at)?))
    }

    /// The same, if `view` is all of the temporary, in order.
    pub fn maker(&self, view: &View) -> Option<(usize, &Step)> {
        self.sole_writer(view.slot).filter(|_| self.is_whole(view))
    }

    pub fn remove(&mut self, at: usize) -> Option<Box<Step>> {
        let step = self.steps[at].take()?;
        for view in step.operands() {
            self.users[view.slot].remove(&at);
            self.writers[view.slot].remove(&at);
        }
        Some(step)
    }

    /// Fills an empty place.
    pub fn put(&mut self, at: usize, step: Box<Step>) {
        step.operands().iter().for_each(|view| _ = self.users[view.slot].insert(at));
        step.outputs().iter().for_each(|view| _ = self.writers[view.slot].insert(at));
        self.steps[at] = Some(step);
    }
}
