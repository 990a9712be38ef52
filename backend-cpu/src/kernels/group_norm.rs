//! group_norm: out[b, g, c, :] = standardised(x[b, g, :, :])[c, :] * weight[g, c] + bias[g, c]
//!
//! Tiling: a task takes some groups, and reads each twice. The first pass merges the moments of blocks
//! that stay in L1, so a large mean costs no digits.

use heapwise_backend::GroupNorm;

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Float, Isa, MAX_LANES, math, with_float};

/// With fewer groups in all, reductions share the work better among threads.
const MIN_GROUPS: usize = 4;

/// The pixels of a channel that are taken at a time.
pub const PIXELS: usize = 4 * BLOCK;

pub fn supports(GroupNorm { x, .. }: &GroupNorm) -> bool {
    x.shape[0] * x.shape[1] >= MIN_GROUPS && x.shape[3] >= MAX_LANES
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &GroupNorm) {
    let shape = &step.x.shape;
    let groups = phases.split(shape[0] * shape[1], 4 * shape[2] * shape[3]);
    phases.push(GroupNormPhase { isa, step: step.clone(), groups });
}

struct GroupNormPhase<S> {
    isa: S,
    step: GroupNorm,
    /// By image and group.
    groups: Split,
}

impl<S: Isa> Phase for GroupNormPhase<S> {
    fn tasks(&self) -> usize {
        self.groups.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        with_float!(self.step.x.dtype, T => for group in self.groups.piece(task) {
            let groups = self.step.x.shape[1];
            self.normalize::<T>(slots, [group / groups, group % groups], workspace.lend());
        })
    }
}

impl<S: Isa> GroupNormPhase<S> {
    fn normalize<T: Float>(
        &self,
        slots: Slots<'_>,
        index: [usize; 2],
        mut workspace: Workspace<'_>,
    ) {
        let (isa, GroupNorm { x, eps, weight, bias, out }) = (self.isa, &self.step);
        let (x, out) = (slots.matrix(x, &index), slots.matrix(out, &index));
        let vectors =
            [weight, bias].map(|own| own.as_ref().map(|own| slots.matrix(own, &index[1..])));
        let (converted, results) = (workspace.take(PIXELS), workspace.take(PIXELS));
        isa.vectorize(
            #[inline(always)]
            || {
                // From the first element, equal ones have no distance, however their mean would round.
                let first = x.row(0).get::<T>(0).widen();
                let (mean, variance) = moments::<S, T>(isa, x, first, converted);
                let factor = 1.0 / (variance + eps).sqrt();
                for channel in 0..x.rows() {
                    let [weight, bias] =
                        vectors.map(|own| own.map(|own| own.row(channel).read(isa, &mut [0.0])[0]));
                    let (weight, bias) = (weight.unwrap_or(1.0), bias.unwrap_or(-0.0));
                    for pixels in blocks(0..x.columns(), PIXELS) {
                        let values =
                            x.row(channel).narrow(pixels.clone()).floats::<S, T>(isa, converted);
                        for (result, value) in results.iter_mut().zip(values) {
                            *result = isa.fma((value - first - mean) * factor, weight, bias);
                        }
                        out.row(channel).narrow(pixels).write(isa, results);
                    }
                }
            },
        );
    }
}

/// The mean and the variance of the distances from `first`.
#[inline(always)]
pub fn moments<S: Isa, T: Float>(
    isa: S,
    x: Matrix<'_>,
    first: f32,
    converted: &mut [f32],
) -> (f32, f32) {
    let (mut count, mut mean, mut squares) = (0.0, 0.0, 0.0);
    for channel in 0..x.rows() {
        for pixels in blocks(0..x.columns(), PIXELS) {
            let values = x.row(channel).narrow(pixels).floats::<S, T>(isa, converted);
            let own_mean = math::sum_of(values, |value| value - first) / values.len() as f32;
            let own_squares = math::sum_of(values, |value| (value - first - own_mean).powi(2));
            let (own_count, gap) = (values.len() as f64, f64::from(own_mean) - mean);
            let share = own_count / (count + own_count);
            squares += f64::from(own_squares) + gap * gap * count * share;
            mean += gap * share;
            count += own_count;
        }
    }
    (mean as f32, (squares / count) as f32)
}
