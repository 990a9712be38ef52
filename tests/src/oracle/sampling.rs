//! Sampling by the Gumbel trick, with its hash.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use heapwise_core::DType;
use heapwise_core::nn::Sampling;

use super::create::threefry;
use super::{Array, Estimate, Number, Result, noise};

#[derive(Default)]
#[non_exhaustive]
pub struct History<'a> {
    pub streams: Option<&'a Array>,
    pub last_seen: Option<&'a Array>,
    pub counts: Option<&'a Array>,
    pub settings: Option<&'a Array>,
}

/// The settings that rows of one draw may have. The oracle knows them by their words, which it does not
/// interpret.
pub static MIXED: LazyLock<[Sampling; 10]> = LazyLock::new(|| {
    type Adjust = fn(&mut Sampling);
    let settings: [(f32, Adjust); 10] = [
        (0.0, |_| {}),
        (3.0, |_| {}),
        (1e-38, |_| {}),
        (9.0, |s| s.top_k = NonZeroUsize::new(3)),
        (9.0, |s| (s.top_k, s.top_p) = (NonZeroUsize::new(12), Some(0.4))),
        (4.0, |s| s.min_p = Some(0.4)),
        (6.0, |s| (s.top_p, s.temperature_last) = (Some(0.9), true)),
        (0.0, |s| s.repetition_penalty = Some(4.0)),
        (0.5, |s| (s.repetition_penalty, s.repetition_window) = (Some(4.0), Some(3))),
        (1.0, |s| (s.presence_penalty, s.frequency_penalty) = (2.0, -0.75)),
    ];
    std::array::from_fn(|at| {
        let (mut sampling, (temperature, adjust)) = (Sampling::default(), settings[at]);
        (sampling.temperature, sampling.seed) = (temperature, 0x1_0000_0003 * at as u64);
        adjust(&mut sampling);
        sampling
    })
});

pub fn sample(logits: &Array, counter: &Array, sampling: &Sampling) -> Result<(Array, Array)> {
    sample_with_history(logits, counter, sampling, History::default())
}

pub fn sample_with_history(
    logits: &Array,
    counter: &Array,
    sampling: &Sampling,
    history: History<'_>,
) -> Result<(Array, Array)> {
    let [rows, columns] = logits.dims();
    let (mut tokens, mut logprobs) = (Vec::new(), Vec::new());
    for (row, logits) in logits.reals().chunks(columns).enumerate() {
        let sampling = history.settings.map_or(sampling, |table| {
            let has_words = |own: &&Sampling| {
                (0..)
                    .zip(own.words())
                    .all(|(at, word)| table.at(&[row, at]).integer() == i64::from(word))
            };
            MIXED.iter().find(has_words).expect("the settings are from `MIXED`")
        });
        let (draw, temperature) = (counter.at(&[row]).integer(), f64::from(sampling.temperature));
        let values = logits.iter().enumerate().map(|(column, logit)| {
            let at = |table: Option<&Array>| table.map(|own| own.at(&[row, column]).integer());
            let age = at(history.last_seen).filter(|&seen| seen >= 0).map(|seen| draw - seen);
            penalised(logit.value, sampling, age, at(history.counts).unwrap_or(0))
        });
        let token = if temperature == 0.0 {
            Some(first_highest(&Vec::from_iter(values)))
        } else {
            let stream = history.streams.map_or(row as i64, |own| own.at(&[row]).integer());
            let [key, _] = threefry(sampling.seed, (draw as u64) << 32 | u64::from(stream as u32));
            // A share that is within rounding of `top_p` may fall on either side.
            let [narrow, wide] =
                [1.0 - noise::SCORE_MARGIN, 1.0 + noise::SCORE_MARGIN].map(|slack| {
                    let least = least_kept(values.clone().collect(), sampling, slack);
                    let kept = values
                        .clone()
                        .map(|logit| if logit < least { f64::NEG_INFINITY } else { logit });
                    let scores = kept
                        .zip(0..)
                        .map(|(logit, column)| logit / temperature + gumbel(key, column));
                    clear_winner(&Vec::from_iter(scores))
                });
            narrow.filter(|_| narrow == wide)
        };
        tokens.push(token.map_or(Number::Undecided, |token| Number::Integer(token as i64)));
        logprobs.push(token.map_or(Number::Undecided, |token| log_softmax(logits, token)));
    }
    Ok((Array::new(DType::I32, &[rows], tokens), Array::new(DType::F32, &[rows], logprobs)))
}

/// `age` is how many positions ago the token was seen, and `count` how often it was drawn.
fn penalised(logit: f64, sampling: &Sampling, age: Option<i64>, count: i64) -> f64 {
    let window = sampling.repetition_window.map_or(i64::MAX, |window| window as i64);
    let factor = sampling.repetition_penalty.filter(|_| age.is_some_and(|age| age <= window));
    let factor = f64::from(factor.unwrap_or(1.0));
    let scaled = if logit > 0.0 { logit / factor } else { logit * factor };
    scaled
        - count as f64 * f64::from(sampling.frequency_penalty)
        - count.min(1) as f64 * f64::from(sampling.presence_penalty)
}

/// The lowest logit that may be drawn.
fn least_kept(mut logits: Vec<f64>, sampling: &Sampling, slack: f64) -> f64 {
    logits.sort_by(|a, b| b.total_cmp(a));
    logits.truncate(sampling.top_k.map_or(usize::MAX, usize::from));
    let temperature = if sampling.temperature_last { 1.0 } else { sampling.temperature };
    let weight = |logit: f64| ((logit - logits[0]) / f64::from(temperature)).exp();
    let total: f64 = logits.iter().map(|&logit| weight(logit)).sum();
    let mut left = sampling.top_p.map_or(f64::INFINITY, |share| f64::from(share) * slack * total);
    let reaches = |&&logit: &&f64| {
        left -= weight(logit);
        left <= 0.0
    };
    let by_share = *logits.iter().find(reaches).unwrap_or(&logits[logits.len() - 1]);
    let least = f64::from(sampling.min_p.unwrap_or(0.0)) / slack;
    let by_ratio = logits.iter().rfind(|&&logit| weight(logit) >= least).unwrap_or(&logits[0]);
    by_share.max(*by_ratio)
}

/// The 32-bit finaliser of MurmurHash3.
fn scramble(mut hash: u32) -> u32 {
    hash ^= hash >> 16;
    hash = hash.wrapping_mul(0x85eb_ca6b);
    hash ^= hash >> 13;
    hash = hash.wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

/// The top 23 bits of the hash pick one of as many equal parts of (0, 1), and its middle is used.
fn gumbel(key: u32, column: u32) -> f64 {
    let part = scramble(key ^ scramble(column)) / 512;
    let uniform = f64::from(2 * part + 1) / 16_777_216.0;
    -(-uniform.ln()).ln()
}

/// NaN is higher than any number.
fn first_highest(scores: &[f64]) -> usize {
    scores.iter().position(|score| score.is_nan()).unwrap_or_else(|| {
        (0..scores.len()).fold(0, |best, i| if scores[i] > scores[best] { i } else { best })
    })
}

fn clear_winner(scores: &[f64]) -> Option<usize> {
    let winner = first_highest(scores);
    let close = scores.iter().filter(|&score| scores[winner] - score < noise::SCORE_MARGIN);
    (close.count() <= 1).then_some(winner)
}

fn log_softmax(logits: &[Estimate], token: usize) -> Number {
    let highest = logits.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    if highest.is_infinite() {
        return Number::Undecided;
    }
    // A backend may scale a logit for exp2, or add the logarithm to it, before it subtracts.
    let shift = Estimate::exact(highest).blur(noise::ARITHMETIC);
    let powers: Vec<_> = logits.iter().map(|&logit| (logit - shift).exp()).collect();
    let total = Estimate::sum(&powers);
    let logarithm = total.through(total.value.ln(), total.value.recip()).blur_by(noise::LOGARITHM);
    Number::Real((logits[token] - shift - logarithm).blur(noise::ARITHMETIC))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_in_proportion_to_their_probabilities() {
        const DRAWS: usize = 20_000;
        let probabilities = [0.6, 0.3, 0.1f64];
        let logits = Array::from_fn(DType::F32, &[DRAWS, 3], |index| {
            Number::Real(Estimate::nearest(2.0 * probabilities[index[1]].ln(), DType::F32))
        });
        let counter = Array::from_fn(DType::I32, &[DRAWS], |_| Number::Integer(7));
        let mut sampling = Sampling::default();
        sampling.temperature = 2.0;
        let Ok((tokens, _)) = sample(&logits, &counter, &sampling);
        for (token, probability) in (0..).zip(probabilities) {
            let drawn =
                tokens.elements.iter().filter(|n| matches!(n, Number::Integer(t) if *t == token));
            let share = drawn.count() as f64 / DRAWS as f64;
            assert!((share - probability).abs() < 0.015, "token {token} has the share {share}");
        }
    }
}
