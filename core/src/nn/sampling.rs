//! Chooses tokens on the device.

use heapwise_graph::ops::Sample;

use super::{Sampling, given};
use crate::ops::{pair, seed_numbers};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// What a draw knows of each row's sequence.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct History<'a> {
    /// i32 `[rows]`: the number of each row's random sequence, in place of the row's own index.
    pub streams: Option<&'a Tensor>,
    /// i32 `[rows, columns]`, for the repetition penalty: each token's latest position, on the scale
    /// of the counter, or a negative number if it has none.
    pub last_seen: Option<&'a Tensor>,
    /// i32 `[rows, columns]`, for the presence and frequency penalties: how often each was drawn.
    pub counts: Option<&'a Tensor>,
    /// A [key](crate::random) that takes the place of [`Sampling::seed`]. The key of a seed gives
    /// the draws of that seed.
    pub key: Option<&'a Tensor>,
    /// u32 `[rows, Sampling::WORDS]`: each row's own settings and seed, from [`Sampling::words`]. They
    /// change with no new plan. The draw's own `Sampling` must then [cover](Sampling::covering) them.
    pub settings: Option<&'a Tensor>,
}

/// Draws a token from each row of `[rows, columns]` logits. Gives the tokens as i32 `[rows]`, and
/// the log-softmax of the logits at each, with no penalty, temperature or cut, as f32 `[rows]`.
///
/// `counter` is an i32 `[rows]`, such as the past length, that tells one draw from the next: the
/// same seed, row and counter give the same noise, and any others give independent noise.
pub fn sample(logits: &Tensor, counter: &Tensor, sampling: &Sampling) -> Result<(Tensor, Tensor)> {
    sample_with_history(logits, counter, sampling, History::default())
}

/// As [`sample`], with what the penalties need.
pub fn sample_with_history(
    logits: &Tensor,
    counter: &Tensor,
    sampling: &Sampling,
    history: History<'_>,
) -> Result<(Tensor, Tensor)> {
    let History { streams, last_seen, counts, key, settings } = history;
    let operands = given([Some(logits), Some(counter), streams, last_seen, counts, key, settings]);
    let context = OpContext::new("sample", &operands)?;
    let last_seen = last_seen.filter(|_| sampling.needs_last_seen());
    let counts = counts.filter(|_| sampling.needs_counts());
    let inputs = given([Some(logits), Some(counter), streams, last_seen, counts, key, settings]);
    let has = [streams, last_seen, counts, key, settings].map(|tensor| tensor.is_some());
    // As numbers, the seed is no part of the op, so one plan serves every seed.
    let mut sampling = *sampling;
    let seed = seed_numbers(std::mem::take(&mut sampling.seed));
    let numbers: &[_] = if key.or(settings).is_some() { &[] } else { &seed };
    context.apply(Sample { sampling, has }, &inputs, numbers).map(pair)
}
