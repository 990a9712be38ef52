//! A cache of experts gives the products of the weights behind it, and follows the router.

use std::cmp::Reverse;

use fastrand::Rng;
use heapwise_core::DType::{self, F16, F32, I32, Q4_K, Q6_K};
use heapwise_core::nn::Activation::Silu;
use heapwise_core::{
    Device, DeviceOptions, Dynamic, Error, Residency, Tensor, compile_dynamic, nn,
};

use super::{assert_invalid, assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::oracle::blocks;

promises![
    products_have_the_bits_of_the_weights_behind_it,
    a_gate_has_the_bits_of_the_weights_behind_it,
    it_keeps_the_experts_that_were_chosen_most_of_late,
    it_reads_no_expert_that_it_holds,
    misfits_are_refused,
];

const EXPERTS: usize = 9;
const SLOTS: usize = 4;
const CHOICES: usize = 2;
const K: usize = 256;

/// `[EXPERTS, n, K]` in host memory.
fn weight(device: &Device, dtype: DType, n: usize, rng: &mut Rng) -> Result<Tensor, Error> {
    let (host, shape) = (device.with_residency(Residency::Host), [EXPERTS, n, K]);
    if !dtype.is_quantized() {
        return floats(device, dtype, &shape, rng)?.to_device(&host);
    }
    let known = blocks::samples(dtype);
    let drawn = (0..EXPERTS * n * K / dtype.block_len()).map(|_| known[rng.usize(..known.len())].0);
    Tensor::from_bytes(&host, dtype, &shape, &Vec::from_iter(drawn).concat())
}

fn floats(device: &Device, dtype: DType, shape: &[usize], rng: &mut Rng) -> Result<Tensor, Error> {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() - 0.5));
    Tensor::from_slice(device, &values, shape)?.astype(dtype)
}

/// The directory and the cache at their start.
fn start(device: &Device, weight: &Tensor) -> Result<[Tensor; 2], Error> {
    let cache = weight.narrow(0, 0, SLOTS)?.to_device(&device.with_priority(-1))?;
    assert_eq!(cache.residency(), Residency::Device);
    Ok([Tensor::zeros(device, I32, &[5, EXPERTS])?, cache])
}

fn step(x: &Tensor, ids: &Tensor, weight: &Tensor, state: &mut [Tensor]) -> Result<Tensor, Error> {
    let routes = nn::route_through_cache(&mut state[0], SLOTS, ids)?;
    nn::cached_linear(x, weight, &mut state[1], &routes)
}

/// A step of decode and one of prefill, with nothing read back.
pub(crate) fn rehearse(device: &Device) -> Result<(), Error> {
    let mut rng = Rng::with_seed(1);
    let weight = weight(device, Q4_K, 8, &mut rng)?;
    let mut state = start(device, &weight)?;
    for tokens in [1, 20] {
        let x = floats(device, F16, &[tokens, 1, K], &mut rng)?;
        step(&x, &Tensor::zeros(device, I32, &[tokens, CHOICES])?, &weight, &mut state)?;
    }
    Ok(())
}

fn products_have_the_bits_of_the_weights_behind_it(lab: &Lab) -> Outcome {
    // Three rows of Q6_K are no whole number of words, and 512 bytes cut each expert of Q4_K.
    let forms = [(F16, 8, None, true), (Q6_K, 3, None, false), (Q4_K, 4, Some(512), true)];
    for (dtype, n, max_buffer, is_compiled) in forms {
        let (mut options, mut rng) = (DeviceOptions::default(), Rng::with_seed(1));
        options.max_buffer = max_buffer;
        let device = lab.guarded_device(&options)?;
        let weight = weight(&device, dtype, n, &mut rng)?;
        let (mut state, mut program) = (start(&device, &weight)?, None);
        for tokens in [1, 1, 1, 0, 20, 1, 20, 1]
            .map(|own| if max_buffer.is_some() { 3 - own % 2 } else { own })
        {
            let ids = Vec::from_iter((0..tokens * CHOICES).map(|_| rng.i32(-1..=EXPERTS as i32)));
            let ids = Tensor::from_slice(&device, &ids, &[tokens, CHOICES])?;
            let inputs = [floats(&device, F16, &[tokens, 1, K], &mut rng)?, ids];
            if is_compiled && program.is_none() {
                let dynamic = [0, 1].map(|input| Dynamic::new(input, 0, 20));
                program = Some(compile_dynamic(&inputs, &state, &dynamic, |x, state| {
                    Ok(vec![step(&x[0], &x[1], &weight, state)?])
                })?);
            }
            let product = match &mut program {
                Some(program) => program.run(&inputs, &mut state)?[0].to_bytes()?,
                None => step(&inputs[0], &inputs[1], &weight, &mut state)?.to_bytes()?,
            };
            assert_same(
                &product,
                &nn::grouped_linear(&inputs[0], &weight, &inputs[1])?.to_bytes()?,
            );
        }
        assert_ne!(state[1].to_bytes()?, weight.narrow(0, 0, SLOTS)?.to_bytes()?, "nothing moved");
    }
    Ok(())
}

fn a_gate_has_the_bits_of_the_weights_behind_it(lab: &Lab) -> Outcome {
    let (device, mut rng) = (lab.guarded_device(&DeviceOptions::default())?, Rng::with_seed(3));
    let (gate, up) = (weight(&device, Q4_K, 8, &mut rng)?, weight(&device, Q6_K, 8, &mut rng)?);
    let ([mut directory, mut gates], [_, mut ups]) = (start(&device, &gate)?, start(&device, &up)?);
    for tokens in [1, 2, 20, 1, 3, 2] {
        let ids = Vec::from_iter((0..tokens * CHOICES).map(|_| rng.i32(-1..=EXPERTS as i32)));
        let ids = Tensor::from_slice(&device, &ids, &[tokens, CHOICES])?;
        let x = floats(&device, F32, &[tokens, 1, K], &mut rng)?;
        let routes = nn::route_through_cache(&mut directory, SLOTS, &ids)?;
        let cached = nn::cached_gated(&x, [&gate, &up], [&mut gates, &mut ups], &routes, Silu)?;
        assert_same(
            &cached.to_bytes()?,
            &nn::grouped_gated(&x, &gate, &up, &ids, Silu)?.to_bytes()?,
        );
    }
    Ok(())
}

fn it_keeps_the_experts_that_were_chosen_most_of_late(lab: &Lab) -> Outcome {
    let (device, mut rng) = (lab.device()?, Rng::with_seed(2));
    let numbers = Vec::from_iter((0..EXPERTS).map(|own| own as f32));
    let weight =
        Tensor::from_slice(&device.with_residency(Residency::Host), &numbers, &[EXPERTS, 1, 1])?;
    let (mut state, x) = (start(&device, &weight)?, Tensor::full(&device, F32, &[1, 1, 1], 1)?);
    let (mut held, mut scores) = (Vec::from_iter(0..SLOTS), [(false, 0); EXPERTS]);
    let (mut counts, mut histories) = ([[0; EXPERTS]; 2], [(0, 0); EXPERTS]);
    for pass in 0..60 {
        let tokens = [1, 1, 2, 1, 1, 4][pass % 6];
        let ids = Vec::from_iter((0..tokens * CHOICES).map(|_| rng.i32(0..EXPERTS as i32)));
        step(&x, &Tensor::from_slice(&device, &ids, &[tokens, CHOICES])?, &weight, &mut state)?;

        let mut missed = Vec::new();
        for (expert, score) in scores.iter_mut().enumerate() {
            let uses = ids.iter().filter(|&&id| id == expert as i32).count().min(tokens);
            let ((recency, frequency), gain) = (&mut histories[expert], (uses << 20) / tokens);
            *recency = *recency - *recency / 4 + gain;
            *frequency = *frequency - *frequency / 256 + gain / 64;
            let is_pinned = uses > 0 && ids.len() <= SLOTS;
            *score = (is_pinned, *recency + *frequency);
            let is_missed = uses > 0 && !held.contains(&expert);
            counts[usize::from(is_missed)][expert] += i32::from(uses > 0);
            missed.extend(is_missed.then_some(expert));
        }
        missed.sort_by_key(|&expert| Reverse(scores[expert]));
        let mut victims = Vec::from_iter(&mut held);
        victims.sort_by_key(|expert| (scores[**expert], **expert));
        for (victim, missed) in victims.into_iter().zip(missed) {
            *victim = if scores[missed] > scores[*victim] { missed } else { *victim };
        }
        assert_same(&state[1].to_vec()?, &Vec::from_iter(held.iter().map(|&own| own as f32)));
    }
    assert_same(&state[0].narrow(0, 3, 2)?.to_vec()?, counts.as_flattened());
    Ok(())
}

fn it_reads_no_expert_that_it_holds(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let host = device.with_residency(Residency::Host);
    let [ones, twos] = [1, 2].map(|value| Tensor::full(&host, F32, &[EXPERTS, 1, 1], value));
    let (x, twos) = (Tensor::full(&device, F32, &[1, 1], 1)?, twos?);
    let (ones, ids, expected) = (ones?, [0, 3, 4, 8, 1], [1.0, 1.0, 2.0, 2.0, 1.0]);
    for count in [SLOTS, SLOTS + 1] {
        let product =
            step(&x, &vector(&device, &ids[..count])?, &twos, &mut start(&device, &ones)?)?;
        assert_same(&product.to_vec::<f32>()?, &expected[..count]);
    }
    Ok(())
}

fn misfits_are_refused(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(&device, dtype, shape);
    let (ids, x, weight) = (zeros(I32, &[2])?, zeros(F32, &[1, 4])?, zeros(F32, &[3, 2, 4])?);
    let mut directory = zeros(I32, &[5, 3])?;
    for slots in [0, 4] {
        assert_invalid(
            nn::route_through_cache(&mut directory, slots, &ids),
            &["`slots`", "3 experts"],
        );
    }
    assert_invalid(nn::route_through_cache(&mut zeros(I32, &[3, 3])?, 1, &ids), &["directory"]);
    assert_invalid(nn::route_through_cache(&mut zeros(I32, &[5, 4097])?, 1, &ids), &["4096"]);
    let routes = nn::route_through_cache(&mut directory, 1, &ids)?;
    for mut cache in [zeros(F16, &[1, 2, 4])?, zeros(F32, &[1, 3, 4])?, zeros(F32, &[4, 2, 4])?] {
        assert_invalid(nn::cached_linear(&x, &weight, &mut cache, &routes), &["cache"]);
    }
    let (fewer, mut cache) = (zeros(F32, &[2, 2, 4])?, zeros(F32, &[1, 2, 4])?);
    assert_invalid(nn::cached_linear(&x, &fewer, &mut cache, &routes), &["moves"]);
    Ok(())
}
