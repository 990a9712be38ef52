//! normalize: out[r, :] = form(x[r, :]) * weight + bias
//!
//! Tiling: a task takes some rows. It converts each once, and makes its passes in the cache. Short rows
//! make each pass together, so that one need not wait for the sums of another.

use heapwise_backend::{Normalize, RowForm};

use super::{BLOCK, Phase, Phases, Split, WORKSPACE, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, math};

/// Shorter rows are better taken many at a time, and longer ones do not fit beside their weights.
pub fn supports(step: &Normalize) -> bool {
    (MAX_LANES..=WORKSPACE / 4).contains(&step.x.shape[1])
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Normalize) {
    let rows = phases.split(step.x.shape[0], 4 * step.x.shape[1]);
    phases.push(NormalizePhase { isa, step: step.clone(), rows });
}

struct NormalizePhase<S> {
    isa: S,
    step: Normalize,
    rows: Split,
}

impl<S: Isa> Phase for NormalizePhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, Normalize { x, form, eps, weight, bias, out }) = (self.isa, &self.step);
        let (x, out) = (slots.matrix(x, &[]), slots.matrix(out, &[]));
        let [weights, biases] = [weight, bias].map(|vector| {
            vector
                .as_ref()
                .map_or(&[][..], |own| slots.row(own, &[]).read(isa, workspace.take(x.columns())))
        });
        let (width, together) = (x.columns(), (BLOCK / x.columns()).max(1));
        let [values, spare] = [(); 2].map(|()| workspace.take(together * width));
        let statistics = &mut [0.0; BLOCK / MAX_LANES];
        isa.vectorize(
            #[inline(always)]
            || {
                for rows in blocks(self.rows.piece(task), together) {
                    let values = &mut values[..rows.len() * width];
                    x.narrow(rows.clone(), 0..width).read_exactly(isa, values, width);
                    normalize(isa, *form, *eps, Rows { values, width, statistics }, spare);
                    for row in values.chunks_exact_mut(width) {
                        row.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
                        row.iter_mut().zip(biases).for_each(|(value, bias)| *value += bias);
                    }
                    out.narrow(rows, 0..width).write(isa, values, width);
                }
            },
        );
    }
}

/// Some rows, and a number for each.
struct Rows<'a> {
    values: &'a mut [f32],
    width: usize,
    statistics: &'a mut [f32],
}

impl Rows<'_> {
    #[inline(always)]
    fn measure(&mut self, of_row: impl Fn(&[f32]) -> f32) {
        for (statistic, row) in self.statistics.iter_mut().zip(self.values.chunks_exact(self.width))
        {
            *statistic = of_row(row);
        }
    }

    /// Sets each value from itself and its row's number.
    #[inline(always)]
    fn change(&mut self, new: impl Fn(f32, f32) -> f32) {
        for (&statistic, row) in
            self.statistics.iter().zip(self.values.chunks_exact_mut(self.width))
        {
            row.iter_mut().for_each(|value| *value = new(*value, statistic));
        }
    }
}

#[inline(always)]
fn normalize<S: Isa>(isa: S, form: RowForm, eps: f32, mut rows: Rows<'_>, spare: &mut [f32]) {
    let count = rows.width as f32;
    if let RowForm::Softmax | RowForm::LogSoftmax = form {
        #[expect(clippy::redundant_closure, reason = "only a closure is sure to be inlined")]
        rows.measure(
            #[inline(always)]
            |row| math::largest(row),
        );
        rows.change(|value, top| value - top);
        if form == RowForm::Softmax {
            for value in rows.values.iter_mut() {
                *value = math::exp_of_negative(isa, *value);
            }
            rows.measure(
                #[inline(always)]
                |row| math::sum(row).recip(),
            );
            return rows.change(|power, factor| power * factor);
        }
        for (power, &value) in spare.iter_mut().zip(&*rows.values) {
            *power = math::exp_of_negative(isa, value);
        }
        let mut powers =
            Rows { values: &mut spare[..rows.values.len()], statistics: rows.statistics, ..rows };
        powers.measure(
            #[inline(always)]
            |row| math::sum(row).ln(),
        );
        return rows.change(|value, log_sum| value - log_sum);
    }
    if form == RowForm::Standard {
        // From the first element, equal ones have no distance, however their mean would round.
        rows.measure(|row| row[0]);
        rows.change(|value, first| value - first);
        rows.measure(
            #[inline(always)]
            |row| math::sum(row) / count,
        );
        rows.change(|distance, mean| distance - mean);
    }
    rows.measure(
        #[inline(always)]
        |row| 1.0 / (math::sum_of_squares(row) / count + eps).sqrt(),
    );
    rows.change(|value, factor| value * factor);
}
