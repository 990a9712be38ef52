//! normalize: out[r, :] = form(x[r, :]) * weight + bias
//!
//! Tiling: a task takes some rows. It converts each once, and makes its passes in the cache.

use heapwise_backend::{Normalize, RowForm};

use super::{Phase, Phases, Split, WORKSPACE, Workspace};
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
        let (values, spare) = (workspace.take(x.columns()), workspace.take(x.columns()));
        isa.vectorize(
            #[inline(always)]
            || {
                for row in self.rows.piece(task) {
                    x.row(row).read(isa, values);
                    normalize(isa, *form, *eps, values, spare);
                    values.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
                    values.iter_mut().zip(biases).for_each(|(value, bias)| *value += bias);
                    out.row(row).write(isa, values);
                }
            },
        );
    }
}

#[inline(always)]
fn change(values: &mut [f32], new: impl Fn(f32) -> f32) {
    for value in values {
        *value = new(*value);
    }
}

#[inline(always)]
fn normalize<S: Isa>(isa: S, form: RowForm, eps: f32, values: &mut [f32], spare: &mut [f32]) {
    let count = values.len() as f32;
    if let RowForm::Softmax | RowForm::LogSoftmax = form {
        let top = math::largest(values);
        for (power, value) in spare.iter_mut().zip(&*values) {
            *power = math::exp_of_negative(isa, value - top);
        }
        let sum = math::sum(spare);
        if form == RowForm::LogSoftmax {
            let log_sum = sum.ln();
            return change(values, |value| (value - top) - log_sum);
        }
        let factor = sum.recip();
        return values.iter_mut().zip(spare).for_each(|(value, power)| *value = *power * factor);
    }
    if form == RowForm::Standard {
        // From the first element, equal ones have no distance, however their mean would round.
        let first = values[0];
        change(values, |value| value - first);
        let mean = math::sum(values) / count;
        change(values, |distance| distance - mean);
    }
    let factor = 1.0 / (math::sum_of_squares(values) / count + eps).sqrt();
    change(values, |value| value * factor);
}
