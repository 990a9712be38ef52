//! prefix_scan: out[o, j, i] = the sum or the product of x[o, ..=j, i]
//!
//! Tiling: a task takes some lines, and keeps their totals in f64. Lines that lie side by side go
//! together, as vectors.

use bytemuck::cast_slice_mut;
use heapwise_backend::{PrefixScan, ReduceOp};

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::Isa;

/// Fewer lines side by side go one at a time.
const MIN_ABREAST: usize = 8;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &PrefixScan) {
    let [outer, length, inner] = [0, 1, 2].map(|axis| step.x.shape[axis]);
    let abreast = if inner < MIN_ABREAST { 1 } else { inner.min(BLOCK) };
    let columns = Split { items: inner, size: abreast };
    let bundles = phases.split(outer * columns.pieces(), 4 * length * abreast);
    phases.push(ScanPhase { isa, step: step.clone(), columns, bundles });
}

struct ScanPhase<S> {
    isa: S,
    step: PrefixScan,
    columns: Split,
    /// Over the outer axis and the pieces of `columns`.
    bundles: Split,
}

impl<S: Isa> Phase for ScanPhase<S> {
    fn tasks(&self) -> usize {
        self.bundles.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let PrefixScan { op, x, out } = &self.step;
        for bundle in self.bundles.piece(task) {
            let (columns, outer) = self.columns.unravel(bundle);
            let lines = [x, out]
                .map(|view| slots.matrix(view, &[outer]).narrow(0..x.shape[1], columns.clone()));
            match op {
                ReduceOp::Product => scan(self.isa, lines, 1.0, |a, b| a * b, workspace.lend()),
                _ => scan(self.isa, lines, -0.0, |a, b| a + b, workspace.lend()),
            }
        }
    }
}

fn scan<S: Isa>(
    isa: S,
    [x, out]: [Matrix<'_>; 2],
    identity: f64,
    combine: impl Fn(f64, f64) -> f64,
    mut workspace: Workspace<'_>,
) {
    let values = workspace.take(BLOCK);
    let advance = |total: &mut f64, value: &mut f32| {
        *total = combine(*total, (*value).into());
        *value = *total as f32;
    };
    if x.columns() == 1 {
        let ([x, out], mut total) = ([x, out].map(|line| line.transposed().row(0)), identity);
        for part in blocks(0..x.len(), BLOCK) {
            let values = x.narrow(part.clone()).read(isa, values);
            values.iter_mut().for_each(|value| advance(&mut total, value));
            out.narrow(part).write(isa, values);
        }
        return;
    }
    let totals: &mut [f64] = cast_slice_mut(workspace.take(2 * x.columns()));
    totals.fill(identity);
    for row in 0..x.rows() {
        let values = x.row(row).read(isa, values);
        isa.vectorize(
            #[inline(always)]
            || {
                for (total, value) in totals.iter_mut().zip(&mut *values) {
                    advance(total, value);
                }
            },
        );
        out.row(row).write(isa, values);
    }
}
