//! sort: each row in place.
//!
//! Tiling: a task takes some rows.

use heapwise_backend::{Sort, View};

use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;

pub fn add(phases: &mut Phases, Sort { keys, .. }: &Sort) {
    let rows = phases.split(keys.shape[0], keys.shape[1] * keys.shape[1].ilog2() as usize);
    phases.push(SortPhase { keys: keys.clone(), rows });
}

struct SortPhase {
    keys: View,
    rows: Split,
}

impl Phase for SortPhase {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        self.rows.piece(task).for_each(|row| slots.row(&self.keys, &[row]).sort());
    }
}
