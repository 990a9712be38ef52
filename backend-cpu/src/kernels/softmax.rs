//! The softmax of a row that arrives in blocks.

use crate::simd::{Isa, math};

/// The largest score so far, and the sum of `exp(score - max)`.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub max: f32,
    pub sum: f32,
}

impl Softmax {
    /// The maximum starts finite, so that a score of -∞ weighs 0 rather than NaN.
    pub const EMPTY: Self = Self { max: f32::MIN, sum: 0.0 };

    /// Turns more scores into their weights, `exp(score - max)`. Returns the factor by which the
    /// weights of earlier blocks have shrunk.
    pub fn absorb<S: Isa>(&mut self, isa: S, scores: &mut [f32]) -> f32 {
        isa.vectorize(
            #[inline(always)]
            move || {
                let max = math::max(self.max, math::largest(scores));
                for score in scores.iter_mut() {
                    *score = math::exp(isa, *score - max);
                }
                let shrink = math::exp(isa, self.max - max);
                *self = Self { max, sum: self.sum * shrink + math::sum(scores) };
                shrink
            },
        )
    }

    /// The log of the sum of the exponentials of the scores.
    pub fn log_sum(self) -> f32 {
        self.max + self.sum.ln()
    }

    /// The factor that makes the weights sum to 1, or 0 if there are none.
    pub fn normaliser(self) -> f32 {
        if self.sum == 0.0 { 0.0 } else { 1.0 / self.sum }
    }
}

/// Multiplies each value by `factor`.
pub fn scale<S: Isa>(isa: S, values: &mut [f32], factor: f32) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for value in values {
                *value *= factor;
            }
        },
    );
}
