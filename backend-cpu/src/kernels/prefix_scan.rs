//! prefix_scan: out[o, j, i] = the sum or the product of x[o, ..=j, i]
//!
//! Tiling: a task takes some lines, and keeps their totals in f64. Lines that lie side by side go
//! together, as vectors. So do lines that follow one another, if there are many: they are transposed.

use bytemuck::cast_slice_mut;
use heapwise_backend::{PrefixScan, ReduceOp, View};

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, unroll};

/// Fewer lines side by side go one at a time.
const MIN_ABREAST: usize = 8;

/// The floats that are converted at a time.
const HELD: usize = 4 * BLOCK;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &PrefixScan) {
    let [outer, length, inner] = [0, 1, 2].map(|axis| step.x.shape[axis]);
    let (mut step, mut abreast) =
        (step.clone(), if inner < MIN_ABREAST { 1 } else { inner.min(BLOCK) });
    if abreast == 1 && outer >= MAX_LANES * phases.threads {
        let exchanged = |view: &View| view.transposed(0, 2);
        (step.x, step.out, abreast) = (exchanged(&step.x), exchanged(&step.out), MAX_LANES);
    }
    let columns = Split { items: step.x.shape[2], size: abreast };
    let bundles = phases.split(step.x.shape[0] * columns.pieces(), 4 * length * abreast);
    phases.push(ScanPhase { isa, step, columns, bundles });
}

struct ScanPhase<S> {
    isa: S,
    step: PrefixScan,
    columns: Split,
    /// Over the first axis and the pieces of `columns`.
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
    let values = workspace.take(HELD);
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
    let stride = x.columns().next_multiple_of(MAX_LANES);
    let totals = cast_slice_mut::<_, [f64; MAX_LANES]>(workspace.take(2 * stride));
    totals.fill([identity; MAX_LANES]);
    for rows in blocks(0..x.rows(), HELD / stride) {
        let values = &mut values[..rows.len() * stride];
        if stride > x.columns() {
            values.fill(0.0);
        }
        x.narrow(rows.clone(), 0..x.columns()).read(isa, values, stride);
        isa.vectorize(
            #[inline(always)]
            || {
                for (vector, held) in totals.iter_mut().enumerate() {
                    let mut totals = *held;
                    for values in values.as_chunks_mut::<MAX_LANES>().0[vector..].iter_mut().step_by(stride / MAX_LANES) {
                        unroll!(lane in ..MAX_LANES => { advance(&mut totals[lane], &mut values[lane]) });
                    }
                    *held = totals;
                }
            },
        );
        out.narrow(rows, 0..x.columns()).write(isa, values, stride);
    }
}
