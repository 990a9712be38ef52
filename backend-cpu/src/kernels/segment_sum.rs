//! segment_sum: out[targets[i], :] += rows[order[i], :]
//!
//! Tiling: a task takes the segments that start in a range of `i`, and a block of the columns.

use heapwise_backend::SegmentSum;

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Float, Isa, with_float};

/// So many rows are summed apart, and then added to the total, so that a long segment keeps its digits.
const RUN: usize = 1024;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &SegmentSum) {
    let columns = Split { items: step.out.shape[1], size: BLOCK };
    let heads = phases.split(step.targets.len(), 8 + step.out.shape[1]);
    phases.push(SegmentSumPhase { isa, step: step.clone(), heads, columns });
}

struct SegmentSumPhase<S> {
    isa: S,
    step: SegmentSum,
    heads: Split,
    columns: Split,
}

impl<S: Isa> Phase for SegmentSumPhase<S> {
    fn tasks(&self) -> usize {
        self.heads.pieces() * self.columns.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>) {
        with_float!(self.step.out.dtype, T => self.sum::<T>(task, slots, workspace))
    }
}

impl<S: Isa> SegmentSumPhase<S> {
    fn sum<T: Float>(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, SegmentSum { rows, order, targets, out }) = (self.isa, &self.step);
        let (columns, piece) = self.columns.unravel(task);
        let [rows, out] =
            [rows, out].map(|own| slots.matrix(own, &[]).narrow(0..own.shape[0], columns.clone()));
        let [order, targets] = [order, targets].map(|own| slots.row(own, &[]).as_slice::<i32>());
        let [totals, run, spare] = [(); 3].map(|()| workspace.take(columns.len()));
        let is_head = |&at: &usize| targets[at] >= 0 && (at == 0 || targets[at - 1] != targets[at]);
        isa.vectorize(
            #[inline(always)]
            || {
                for head in self.heads.piece(piece).filter(is_head) {
                    let count =
                        targets[head..].iter().take_while(|&&own| own == targets[head]).count();
                    totals.fill(-0.0);
                    for some in blocks(head..head + count, RUN) {
                        run.fill(-0.0);
                        for &row in &order[some] {
                            add_to(run, rows.row(row as usize).floats::<S, T>(isa, spare));
                        }
                        add_to(totals, run);
                    }
                    let out = out.row(targets[head] as usize);
                    add_to(totals, out.floats::<S, T>(isa, spare));
                    out.write(isa, totals);
                }
            },
        );
    }
}

#[inline(always)]
fn add_to(totals: &mut [f32], values: &[f32]) {
    for (total, value) in totals.iter_mut().zip(values) {
        *total += value;
    }
}
