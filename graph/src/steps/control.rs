//! Loops and branches between blocks of steps, and the state that they carry.

use foldhash::HashSet;
use heapwise_backend::{DType, View};

use super::{Life, Steps, maps};

/// What stands between two blocks of steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// The blocks up to the matching `End` run so many times.
    Repeat(usize),
    /// The blocks up to the matching `Else` run if the u32 in this slot is not 0.
    If(usize),
    /// The blocks up to the matching `End` run otherwise.
    Else,
    End,
}

impl Steps {
    pub fn start_block(&mut self, control: Control) {
        self.control.push(control);
        self.blocks.push(Vec::new());
    }

    pub fn repeat(&mut self, count: usize, body: impl FnOnce(&mut Self)) {
        if count > 0 {
            self.start_block(Control::Repeat(count));
            body(self);
            self.start_block(Control::End);
        }
    }

    /// Calls `arm` with 0 for the steps that run where a bool is true, and with 1 for the others.
    pub fn branch(&mut self, condition: &View, mut arm: impl FnMut(&mut Self, usize)) {
        let word = self.slot(DType::U32, &condition.shape, Life::Carried);
        self.push(maps::convert(condition, &word));
        for (index, control) in [Control::If(word.slot), Control::Else].into_iter().enumerate() {
            self.start_block(control);
            arm(self, index);
        }
        self.start_block(Control::End);
    }

    /// Gives each of some dense slots its new contents. The compiler removes the copies that are
    /// not needed.
    pub fn write_back(&mut self, targets: &[View], contents: &[View]) {
        let slots = HashSet::from_iter(targets.iter().map(|target| target.slot));
        let mut copies = Vec::new();
        for (target, new) in targets.iter().zip(contents) {
            if new.slot == target.slot && new.is_contiguous() {
                continue;
            }
            // Every one is read before any is written, so that two can change places.
            let source = if slots.contains(&new.slot) { self.copy(new) } else { new.clone() };
            copies.push(maps::convert(&source, target));
        }
        copies.into_iter().for_each(|copy| self.push(copy));
    }
}
