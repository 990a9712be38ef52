//! reduce: out[r] = the sum or the maximum of x[r, :]
//!
//! Tiling: a task takes some rows, in blocks that are transposed as they load if the columns are
//! the contiguous axis. When a few long rows would leave threads idle, each is cut into pieces,
//! and a second phase reduces the results of those.

use heapwise_core::backend::{Reduce, ReduceOp, View};

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, math};

pub fn add<S: Isa>(phases: &mut Phases, isa: S, Reduce { op, x, out }: &Reduce) {
    let (rows, columns) = (x.shape[0], x.shape[1]);
    let mut x = x.clone();
    let pieces = phases.split(columns, rows);
    if rows < phases.threads && pieces.pieces() > 1 {
        let partial = phases.scratch(&[rows, pieces.pieces()]);
        let rows = Split { items: rows, size: rows };
        phases.push(ReducePhase { isa, op: *op, x, out: partial.clone(), rows, columns: pieces });
        x = partial;
    }
    let out = out.with_layout(out.insert_axis(1, 1));
    let (rows, columns) = (phases.split(rows, x.shape[1]), x.shape[1]);
    let columns = Split { items: columns, size: columns };
    phases.push(ReducePhase { isa, op: *op, x, out, rows, columns });
}

struct ReducePhase<S> {
    isa: S,
    op: ReduceOp,
    x: View,
    /// `[rows, pieces of the columns]`.
    out: View,
    rows: Split,
    columns: Split,
}

impl<S: Isa> Phase for ReducePhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces() * self.columns.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (x, out) = (slots.matrix(&self.x, &[]), slots.matrix(&self.out, &[]));
        let piece = task % self.columns.pieces();
        let height = if x.has_contiguous_rows() { 1 } else { MAX_LANES };
        let block = workspace.take(height * BLOCK);
        for rows in blocks(self.rows.piece(task / self.columns.pieces()), height) {
            let start = if self.op == ReduceOp::Sum { 0.0 } else { f64::NEG_INFINITY };
            let mut totals = [start; MAX_LANES];
            for columns in blocks(self.columns.piece(piece), BLOCK) {
                x.narrow(rows.clone(), columns.clone()).read(self.isa, block, BLOCK);
                for (total, values) in totals.iter_mut().zip(block.chunks(BLOCK)).take(rows.len()) {
                    let values = &values[..columns.len()];
                    *total = self.isa.vectorize(
                        #[inline(always)]
                        || match self.op {
                            ReduceOp::Sum => *total + f64::from(math::sum(values)),
                            ReduceOp::Max => math::max(*total as f32, math::largest(values)).into(),
                        },
                    );
                }
            }
            rows.zip(totals).for_each(|(row, total)| out.row(row).set(piece, total as f32));
        }
    }
}
