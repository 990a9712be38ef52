//! map: out[i] = expr(inputs[i], counters[i], constants)
//!
//! Tiling: a task takes a range of indices, a block at a time.

use std::ops::Range;

use bytemuck::cast_slice;
use heapwise_backend::{BackendResult, DType, Map, SideOutput, View};

use super::expr::{Evaluator, Terms, for_each_run};
use super::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::Isa;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, map: &Map) -> BackendResult<()> {
    let terms = Terms::new(map.clone())?;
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
        let Terms { map, block, .. } = &self.terms;
        let mut evaluator = Evaluator::new(self.isa, &self.terms, slots, &mut workspace);
        for indices in blocks(self.indices.piece(task), *block) {
            store(self.isa, slots, &map.out, &indices, evaluator.at(&indices));
            for SideOutput { node, out } in &map.side_outputs {
                store(self.isa, slots, out, &indices, evaluator.register(*node));
            }
        }
    }
}

/// Writes a register to some indices of a view.
pub fn store<S: Isa>(isa: S, slots: Slots<'_>, out: &View, indices: &Range<usize>, from: &[u64]) {
    let whole = slots.whole(out);
    for_each_run(out, indices, |at, first, stride| {
        let row = whole.strided(first, at.len(), stride);
        match out.dtype {
            DType::I64 => row.write_bits(&from[at]),
            DType::I32 | DType::U32 => row.write_bits::<u32>(&cast_slice(from)[at]),
            float if float.is_float() => row.write(isa, &cast_slice(from)[at]),
            _ => row.write_low_bytes(&cast_slice(from)[at]),
        }
    });
}
