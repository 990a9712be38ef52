//! Writes to a KV cache in q8_0. The table of attention has the reads.

use fastrand::Rng;
use heapwise_core::DType::{BF16, F16, F32, Q4_0, Q8_0};
use heapwise_core::nn::{self, Mask};
use heapwise_core::{DeviceOptions, Residency, Tensor, compile, grad};

use super::errors::refused;
use super::{assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![rows_are_kept_within_half_a_step, what_cannot_be_held_is_nan, misfits_are_refused];

fn rows_are_kept_within_half_a_step(lab: &Lab) -> Outcome {
    // A head of 96 is no whole number of words, and 256 bytes cut one of 256.
    for (dtype, width, max_buffer) in [(F16, 64, None), (F32, 96, None), (BF16, 256, Some(256))] {
        let (mut options, mut rng) = (DeviceOptions::default(), Rng::with_seed(1));
        options.max_buffer = max_buffer;
        let (device, row) = (lab.guarded_device(&options)?, 2 * width);
        let size = |at: usize| [3.0, 0.0, 900.0, 1e-4, 0.1][at / 32 % 5];
        let values = Vec::from_iter((0..3 * row).map(|at| size(at) * (2.0 * rng.f32() - 1.0)));
        let rows = Tensor::from_slice(&device, &values, &[1, 3, 2, width])?.astype(dtype)?;
        let values = rows.astype(F32)?.to_vec::<f32>()?;

        let mut plain = [Tensor::zeros(&device, Q8_0, &[1, 4, 2, width])?];
        let inputs = [rows.clone(), vector(&device, &[2])?];
        let write = |x: &[Tensor], state: &mut [Tensor]| {
            nn::write_cache(&mut state[0], &x[0], &x[1]).map(|()| Vec::new())
        };
        compile(&inputs, &plain, write)?.run(&inputs, &mut plain)?;
        let kept = plain[0].astype(F32)?.to_vec::<f32>()?;
        assert_same(&kept[..2 * row], &vec![0.0; 2 * row]);
        for (kept, given) in kept[2 * row..].chunks(32).zip(values.chunks(32)) {
            let step = given.iter().fold(2f32.powi(-14), |step, own| step.max(own.abs() / 127.0));
            let is_near = kept.iter().zip(given).all(|(a, b)| (a - b).abs() <= 0.501 * step);
            assert!(is_near, "{dtype}: {given:?} became {kept:?}");
        }

        let host = device.with_residency(Residency::Host);
        let mut paged = Tensor::zeros(&host, Q8_0, &[2, 2, 2, width])?;
        nn::write_paged_cache(&mut paged, &rows, &vector(&device, &[2, 3, -1])?.expand_dims(0)?)?;
        assert_same(&paged.to_bytes()?, &plain[0].to_bytes()?);
    }
    Ok(())
}

fn what_cannot_be_held_is_nan(lab: &Lab) -> Outcome {
    let (device, shape) = (lab.device()?, [1, 1, 1, 128]);
    let values =
        [8e6, f32::NAN, f32::NEG_INFINITY, 9e6].map(|last| [vec![1.0; 31], vec![last]].concat());
    let rows = Tensor::from_slice(&device, &values.concat(), &shape)?;
    let mut cache = Tensor::zeros(&device, Q8_0, &shape)?;
    nn::write_cache(&mut cache, &rows, &vector(&device, &[0])?)?;
    let kept = cache.astype(F32)?.to_vec::<f32>()?;
    assert!((kept[31] - 8e6).abs() < 4e4 && kept[32..].iter().all(|own| own.is_nan()), "{kept:?}");
    Ok(())
}

fn misfits_are_refused(lab: &Lab) -> Outcome {
    let (device, shape) = (lab.device()?, [1, 1, 1, 32]);
    let (x, past) = (Tensor::ones(&device, F32, &shape)?, vector(&device, &[0])?);
    let mut cache = Tensor::zeros(&device, Q8_0, &shape)?;
    let mut fours = Tensor::from_bytes(&device, Q4_0, &shape, &[0; 18])?;
    refused(Tensor::zeros(&device, Q8_0, &[2, 48]), &["whole blocks of 32"]);
    refused(Tensor::ones(&device, Q8_0, &shape), &["q8_0"]);
    refused(nn::write_cache(&mut fours, &x, &past), &["q4_0"]);
    refused(nn::write_cache(&mut cache, &fours, &past), &["rows"]);
    for [q, k, v] in
        [[&cache, &cache, &cache], [&x, &cache, &x], [&x, &x, &cache], [&x, &fours, &fours]]
    {
        refused(nn::attention(q, k, v, Mask::None, 1.0), &["attention"]);
    }
    let loss = |q: &Tensor| nn::attention(q, &cache, &cache, Mask::None, 1.0)?.sum(.., false);
    refused(grad(&x, loss), &["q8_0", "no gradient"]);
    Ok(())
}
