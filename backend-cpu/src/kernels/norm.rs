//! rms_norm: out[r, c] = x[r, c] * weight[c] / sqrt(mean(x[r, :]²) + eps)
//!
//! Tiling: a task takes some rows, and reads each twice, the second time from the cache.

use heapwise_backend::RmsNorm;

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Row, Slots};
use crate::simd::{Isa, math};

/// `1 / sqrt(mean(x²) + eps)`.
pub fn factor<S: Isa>(isa: S, x: Row<'_>, eps: f32, mut workspace: Workspace<'_>) -> f32 {
    let block = workspace.take(BLOCK);
    let squares = blocks(0..x.len(), BLOCK).map(|columns| {
        let values = x.narrow(columns).read(isa, block);
        isa.vectorize(
            #[inline(always)]
            || math::sum_of_squares(values),
        )
    });
    1.0 / (squares.sum::<f32>() / x.len() as f32 + eps).sqrt()
}

/// Multiplies each value by `factor` and by its weight.
pub fn apply<S: Isa>(isa: S, values: &mut [f32], factor: f32, weights: &[f32]) {
    isa.vectorize(
        #[inline(always)]
        || {
            for (value, weight) in values.iter_mut().zip(weights) {
                *value = *value * factor * weight;
            }
        },
    );
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &RmsNorm) {
    let rows = phases.split(step.x.shape[0], 2 * step.x.shape[1]);
    phases.push(NormPhase { isa, step: step.clone(), rows });
}

struct NormPhase<S> {
    isa: S,
    step: RmsNorm,
    rows: Split,
}

impl<S: Isa> Phase for NormPhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, RmsNorm { x, norm, out }) = (self.isa, &self.step);
        let (x, out) = (slots.matrix(x, &[]), slots.matrix(out, &[]));
        let weight = slots.row(&norm.weight, &[]);
        let (values, weights) = (workspace.take(BLOCK), workspace.take(BLOCK));
        for row in self.rows.piece(task) {
            let factor = factor(isa, x.row(row), norm.eps, workspace.lend());
            for columns in blocks(0..x.columns(), BLOCK) {
                let values = x.row(row).narrow(columns.clone()).read(isa, values);
                apply(isa, values, factor, weight.narrow(columns.clone()).read(isa, weights));
                out.row(row).narrow(columns).write(isa, values);
            }
        }
    }
}
