//! Token sampling by the Gumbel-max trick.

use crate::View;

/// Fused: draws one token from each row of logits.
///
/// The token is the first column with the highest score, and NaN is higher than any number. With no
/// noise, the score is the logit.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// Float `[rows, columns]`, with 1 to 2^24 columns. A logit may be -∞.
    pub logits: View,
    /// Absent for a greedy choice.
    pub noise: Option<Noise>,
    /// i32 `[rows]`.
    pub tokens: View,
    /// f32 `[rows]`: the log-softmax of the logits at each token, with no temperature.
    pub logprobs: View,
}

/// Makes the score of a [`Sample`] `logit * logit_scale - ln(-ln(u)) * noise_scale`, with
/// `u = uniform(keys[row], column)`; see [`crate::uniform`].
#[derive(Clone, Debug, PartialEq)]
pub struct Noise {
    /// u32 `[rows]`.
    pub keys: View,
    /// Above 0, and at most 1, so that no score overflows.
    pub logit_scale: f32,
    /// The temperature times `logit_scale`, and at most 1 too.
    pub noise_scale: f32,
}

operands!(Sample, |Sample { logits, noise, tokens, logprobs }, inputs, outputs| {
    inputs.push(logits);
    if let Some(Noise { keys, .. }) = noise {
        inputs.push(keys);
    }
    outputs.extend([tokens, logprobs]);
});
