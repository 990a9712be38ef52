//! map: out[i] = expr(inputs[i], counters[i], constants)
//!
//! Tiling: a task takes a range of indices, a block at a time.

use heapwise_backend::{BackendResult, Map};

use super::expr::{Evaluator, Terms};
use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::Isa;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, map: &Map) -> BackendResult<()> {
    let terms = Terms::new(map)?;
    let indices = phases.split(map.out.len(), map.expr.nodes.len());
    let indices = Split { size: indices.size.next_multiple_of(terms.block), ..indices };
    phases.push(MapPhase { isa, terms, indices });
    Ok(())
}

struct MapPhase<S> {
    isa: S,
    terms: Terms,
    indices: Split,
}

impl<S: Isa> Phase for MapPhase<S> {
    fn tasks(&self) -> usize {
        self.indices.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let mut evaluator = Evaluator::new(self.isa, &self.terms, slots, &mut workspace);
        self.terms.blocks(self.indices.piece(task)).for_each(|indices| evaluator.store(&indices));
    }
}
