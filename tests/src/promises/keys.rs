//! Random keys and scalars are data, so a new one needs no new plan.

use std::collections::HashSet;

use heapwise_core::DType::{BF16, F32, I32};
use heapwise_core::nn::{self, History, Sampling};
use heapwise_core::{Tensor, compile, random, scan};

use super::{assert_invalid, assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    a_key_draws_what_its_seed_does,
    split_keys_draw_independently,
    dropout_zeroes_its_share_and_scales_the_rest,
    compiled_dropout_draws_anew_on_each_call,
    a_loop_draws_anew_on_each_turn,
    what_is_not_a_key_is_refused,
    a_changed_scalar_or_seed_plans_nothing,
];

fn a_key_draws_what_its_seed_does(lab: &Lab) -> Outcome {
    let (device, shape) = (lab.device()?, &[3, 67]);
    for seed in [0, 7, 0x9e37_79b9_7f4a_7c15] {
        let key = random::key(&device, seed)?;
        let pairs = [
            (
                random::uniform(&key, F32, shape)?,
                Tensor::random_uniform(&device, F32, shape, seed)?,
            ),
            (
                random::normal(&key, BF16, shape)?,
                Tensor::random_normal(&device, BF16, shape, seed)?,
            ),
            (
                random::integers(&key, I32, shape, -5..1000)?,
                Tensor::random_integers(&device, I32, shape, -5..1000, seed)?,
            ),
        ];
        for (keyed, seeded) in pairs {
            assert_same(&keyed.to_bytes()?, &seeded.to_bytes()?);
        }

        let logits = Tensor::zeros(&device, F32, &[3, 1000])?;
        let counter = vector(&device, &[0, 1, 9])?;
        let (mut sampling, mut history) = (Sampling::default(), History::default());
        (sampling.temperature, sampling.seed, history.key) = (1.0, 12345, Some(&key));
        let (keyed, _) = nn::sample_with_history(&logits, &counter, &sampling, history)?;
        sampling.seed = seed;
        assert_eq!(
            keyed.to_vec::<i32>()?,
            nn::sample(&logits, &counter, &sampling)?.0.to_vec::<i32>()?
        );
    }
    Ok(())
}

fn split_keys_draw_independently(lab: &Lab) -> Outcome {
    let mut key = random::key(&lab.device()?, 1)?;
    let split = random::split(&key, 5)?;
    assert_eq!(split.shape(), [5, 2]);
    let mut keys = split.unstack(0)?;
    keys.push(key.clone());
    key = random::key(key.device(), 2)?;
    for _ in 0..4 {
        keys.push(random::next_key(&mut key)?);
        keys.push(key.clone());
    }
    let mut draws = HashSet::new();
    for key in &keys {
        draws.extend(random::integers(key, I32, &[8], 0..1 << 30)?.to_vec::<i32>()?);
    }
    assert_eq!(draws.len(), 8 * keys.len());
    Ok(())
}

fn dropout_zeroes_its_share_and_scales_the_rest(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, key) = (Tensor::full(&device, F32, &[10_000], 3)?, random::key(&device, 0)?);
    // The deviation of the count is at most 50.
    for (probability, kept, counts) in [
        (0.0, 3.0, 0..1),
        (0.5, 6.0, 4750..5250),
        (0.75, 12.0, 7250..7750),
        (1.0, 0.0, 10_000..10_001),
    ] {
        let dropped = nn::dropout(&x, probability, &key)?.to_vec::<f32>()?;
        let zeros = dropped.iter().filter(|&&value| value == 0.0).count();
        assert!(counts.contains(&zeros), "{zeros} zeros at {probability}");
        assert!(dropped.iter().all(|value| [0.0, kept].contains(value)), "at {probability}");
    }
    Ok(())
}

fn compiled_dropout_draws_anew_on_each_call(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = [Tensor::ones(&device, F32, &[256])?];
    let (mut state, mut eager_key) = ([random::key(&device, 3)?], random::key(&device, 3)?);
    let mut program = compile(&x, &state, |x, state| {
        Ok(vec![nn::dropout(&x[0], 0.5, &random::next_key(&mut state[0])?)?])
    })?;
    let before = device.counters();
    let mut masks = Vec::new();
    for _ in 0..5 {
        masks.push(program.run(&x, &mut state)?[0].to_bytes()?);
    }
    let after = device.counters();
    assert_eq!((after.plans_prepared, after.uploads), (before.plans_prepared, before.uploads));
    assert_eq!(HashSet::<&Vec<u8>>::from_iter(&masks).len(), 5);
    for mask in masks {
        assert_same(
            &mask,
            &nn::dropout(&x[0], 0.5, &random::next_key(&mut eager_key)?)?.to_bytes()?,
        );
    }
    Ok(())
}

fn a_loop_draws_anew_on_each_turn(lab: &Lab) -> Outcome {
    let mut key = random::key(&lab.device()?, 4)?;
    let draw = |key: &mut Tensor| random::uniform(&random::next_key(key)?, F32, &[6]);
    let (_, stacked) = scan(&[key.clone()], &[], Some(3), |key, _| Ok(vec![draw(&mut key[0])?]))?;
    for row in stacked[0].to_vec::<f32>()?.chunks(6) {
        assert_eq!(row, draw(&mut key)?.to_vec::<f32>()?);
    }
    Ok(())
}

fn what_is_not_a_key_is_refused(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = vector(&device, &[1f32, 2.0])?;
    for key in [x.clone(), vector(&device, &[1u32, 2, 3])?] {
        assert_invalid(random::uniform(&key, F32, &[4]), &["key"]);
        assert_invalid(random::split(&key, 2), &["key"]);
        assert_invalid(nn::dropout(&x, 0.5, &key), &["key"]);
    }
    for probability in [-0.1, 1.5, f32::NAN] {
        assert_invalid(nn::dropout(&x, probability, &random::key(&device, 0)?), &["probability"]);
    }
    Ok(())
}

fn a_changed_scalar_or_seed_plans_nothing(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (floats, longs) = (vector(&device, &[1f32, 2.0])?, vector(&device, &[1i64, 2])?);
    let (mut plans, mut draws) = (Vec::new(), HashSet::new());
    for n in 3..9 {
        let (float, long) = (n as f32 + 0.5, i64::from(n) << 33);
        // All are queued before any is read, so none may see the number of a later one.
        let results = [floats.multiply(float)?, floats.multiply(-float)?, floats.add(float)?];
        let expected = [[float, 2.0 * float], [-float, -2.0 * float], [float + 1.0, float + 2.0]];
        for (result, expected) in results.iter().zip(expected) {
            assert_eq!(result.to_vec::<f32>()?, expected);
        }
        assert_eq!(longs.add(long)?.to_vec::<i64>()?, [long + 1, long + 2]);
        assert_eq!(Tensor::full(&device, I32, &[2], n)?.to_vec::<i32>()?, [n; 2]);
        assert!(draws.insert(Tensor::random_uniform(&device, F32, &[4], n as u64)?.to_bytes()?));
        plans.push(device.counters().plans_prepared);
    }
    assert_eq!(plans, [plans[0]; 6]);
    Ok(())
}
