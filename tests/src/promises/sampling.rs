//! Draws, judged by counting them, so that nothing rests on the generator's own formula.

use std::collections::HashSet;

use heapwise_core::DType::{F32, I32};
use heapwise_core::nn::{self, Sampling};
use heapwise_core::{Device, Tensor};

use super::assert_same;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    seeds_rows_and_counters_draw_independently,
    draws_follow_the_softmax,
    a_tiny_temperature_is_greedy
];

fn draws(logits: &Tensor, counter: i32, temperature: f32, seed: u64) -> Outcome<Vec<i32>> {
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.seed) = (temperature, seed);
    let counter = Tensor::full(logits.device(), I32, &logits.shape()[..1], counter)?;
    Ok(nn::sample(logits, &counter, &sampling)?.0.to_vec()?)
}

fn rows_of(device: &Device, logits: &[f32], rows: usize) -> Outcome<Tensor> {
    Ok(Tensor::from_slice(device, logits, &[logits.len()])?.broadcast_to(&[rows, logits.len()])?)
}

fn seeds_rows_and_counters_draw_independently(lab: &Lab) -> Outcome {
    let logits = Tensor::zeros(&lab.device()?, F32, &[4, 1 << 16])?;
    let mut tokens = Vec::new();
    for seed in [0, 1, 2, 3, 1 << 32, 1 << 40] {
        for counter in 0..4 {
            tokens.extend(draws(&logits, counter, 1.0, seed)?);
        }
    }
    // Of 96 independent draws among 65,536, three coincide once in 20,000 trials.
    let distinct = HashSet::<&i32>::from_iter(&tokens).len();
    assert!(distinct >= tokens.len() - 2, "{distinct} of {} draws differ", tokens.len());
    Ok(())
}

fn draws_follow_the_softmax(lab: &Lab) -> Outcome {
    const ROWS: usize = 20_000;
    let (device, chances) = (lab.device()?, [0.6f32, 0.3, 0.1]);
    for temperature in [0.25, 3.0] {
        let logits = rows_of(&device, &chances.map(|chance| temperature * chance.ln()), ROWS)?;
        let [first, second] =
            [draws(&logits, 7, temperature, 0)?, draws(&logits, 7, temperature, 1)?];
        // Each pair of two seeds' tokens comes as often as the product of their chances.
        for (a, b) in (0..3).flat_map(|a| (0..3).map(move |b| (a, b))) {
            let pairs =
                first.iter().zip(&second).filter(|&pair| pair == (&(a as i32), &(b as i32)));
            let (count, expected) = (pairs.count() as f32, chances[a] * chances[b] * ROWS as f32);
            assert!(
                (count - expected).abs() < 5.0 * expected.sqrt(),
                "{a}, {b}: {count}, not {expected}"
            );
        }
    }
    Ok(())
}

fn a_tiny_temperature_is_greedy(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for logits in [[5.0, 7.0, 6.0], [-9.0, -7.0, -8.0], [2e38, 3e38, 1e38]] {
        for temperature in [1e-38, 1e-44, 1e-10] {
            assert_same(&draws(&rows_of(&device, &logits, 8)?, 0, temperature, 0)?, &[1; 8]);
        }
    }
    Ok(())
}
