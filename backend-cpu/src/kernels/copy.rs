//! A map that only moves rows, as padding, slicing and im2col do. It takes them through no register.

use std::ops::Range;

use heapwise_backend::{Map, Op, View};

use super::expr::matrices;
use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::Isa;

/// Shorter rows are better moved many at a time, and longer ones shared among tasks.
const BYTES: Range<usize> = 32..1 << 15;

pub struct CopyPhase<S> {
    isa: S,
    from: View,
    to: View,
    rows: Split,
}

impl<S: Isa> CopyPhase<S> {
    pub fn new(phases: &Phases, isa: S, map: &Map) -> Option<Self> {
        let ([from], to) = (&map.inputs[..], &map.out) else { return None };
        let (width, scalar) = (*to.shape.last()?, to.dtype.into());
        let is_copy = map
            .expr
            .nodes
            .iter()
            .all(|node| node.scalar == scalar && matches!(node.op, Op::Input(_) | Op::Cast(_)));
        let suits = is_copy
            && from.dtype == to.dtype
            && from != to
            && map.side_outputs.is_empty()
            && to.rank() > 1
            && from.has_contiguous_rows()
            && to.has_contiguous_rows()
            && BYTES.contains(&(width * to.dtype.size()));
        suits.then(|| Self {
            isa,
            from: from.clone(),
            to: to.clone(),
            rows: phases.split(to.len() / width, width),
        })
    }
}

impl<S: Isa> Phase for CopyPhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let (rows, width) = (self.rows.piece(task), self.to.shape[self.to.rank() - 1]);
        let indices = rows.start * width..rows.end * width;
        self.isa.vectorize(
            #[inline(always)]
            || {
                let [from, to] = [&self.from, &self.to].map(|view| matrices(slots, view, &indices));
                for (from, to) in from.zip(to) {
                    to.copy_rows(from);
                }
            },
        );
    }
}
