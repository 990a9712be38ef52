//! sample: token = argmax(logit + Gumbel noise), each scaled, with the token's log-softmax
//!
//! Tiling: a task takes some rows, and passes over each once, a block at a time. It keeps the best
//! score so far and a running sum of exponentials.

use heapwise_backend::{Noise, Sample, uniform};

use super::softmax::Softmax;
use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, math};

pub fn add<S: Isa>(phases: &mut Phases, isa: S, sample: &Sample) {
    let rows = phases.split(sample.logits.shape[0], 4 * sample.logits.shape[1]);
    phases.push(SamplePhase { isa, sample: sample.clone(), rows });
}

struct SamplePhase<S> {
    isa: S,
    sample: Sample,
    rows: Split,
}

impl<S: Isa> Phase for SamplePhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, sample) = (self.isa, &self.sample);
        let (block, scores) = (workspace.take(BLOCK), workspace.take(BLOCK));
        for row in self.rows.piece(task) {
            let noise = sample.noise.as_ref();
            let noise = noise.map(|noise| (noise, slots.row(&noise.keys, &[]).get(row)));
            let logits = slots.row(&sample.logits, &[row]);
            let (mut token, mut best, mut softmax) = (0, f32::NEG_INFINITY, Softmax::EMPTY);
            for columns in blocks(0..logits.len(), BLOCK) {
                let block = logits.narrow(columns.clone()).read(isa, block);
                let scores = match noise {
                    Some(noise) => self.add_noise(noise, columns.start as u32, block, scores),
                    None => &*block,
                };
                let top = isa.vectorize(
                    #[inline(always)]
                    || math::largest(scores),
                );
                if top > best || (top.is_nan() && !best.is_nan()) {
                    let place = scores.iter().position(|&score| score == top || score.is_nan());
                    (token, best) = (columns.start + place.unwrap_or(0), top);
                }
                softmax.absorb(isa, block);
            }
            let logit = logits.narrow(token..token + 1).read(isa, block)[0];
            slots.row(&sample.tokens, &[]).set(row, token as i32);
            slots.row(&sample.logprobs, &[]).set(row, logit - softmax.max - softmax.sum.ln());
        }
    }
}

impl<S: Isa> SamplePhase<S> {
    /// The scores of the logits that start at column `first`.
    fn add_noise<'a>(
        &self,
        (noise, key): (&Noise, u32),
        first: u32,
        logits: &[f32],
        scores: &'a mut [f32],
    ) -> &'a [f32] {
        let (isa, &Noise { logit_scale, noise_scale, .. }) = (self.isa, noise);
        let scores = &mut scores[..logits.len()];
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, (score, logit)) in scores.iter_mut().zip(logits).enumerate() {
                    let uniform = uniform(key, first.wrapping_add(index as u32));
                    let gumbel = -math::log(isa, -math::log(isa, uniform));
                    *score = logit * logit_scale + gumbel * noise_scale;
                }
            },
        );
        scores
    }
}
