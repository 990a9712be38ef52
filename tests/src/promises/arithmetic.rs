//! Results that must not rest on what the specs leave to a GPU: comparisons with infinity, f16
//! subnormals and the rounding of conversions. Each holds with the worst arithmetic too.

use heapwise_core::DType::{self, BF16, F16, F32, Q8_0};
use heapwise_core::{Device, KernelSet, Tensor, f16, nn};

use super::{assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    every_f16_converts_exactly,
    subnormal_weights_and_scales_count,
    products_round_their_weights_to_nearest,
    infinities_compare_as_numbers,
    masked_rows_and_keys_weigh_nothing,
];

const INFINITY: f32 = f32::INFINITY;

/// The usual device, and one with the worst arithmetic if the backend has that.
fn devices(lab: &Lab, kernels: KernelSet) -> Outcome<Vec<Device>> {
    let open = |worst| {
        lab.device_with(|options| (options.kernels, options.worst_arithmetic) = (kernels, worst))
    };
    [false].into_iter().chain(lab.has_worst_arithmetic().then_some(true)).map(open).collect()
}

fn floats(device: &Device, dtype: DType, elements: &[f32], shape: &[usize]) -> Outcome<Tensor> {
    Ok(Tensor::from_slice(device, elements, shape)?.astype(dtype)?)
}

fn every_f16_converts_exactly(lab: &Lab) -> Outcome {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()));
    let expected = Vec::from_iter(halves.iter().map(|x| x.to_f32()));
    for device in devices(lab, KernelSet::Fastest)? {
        let widened = vector(&device, &halves)?.astype(F32)?;
        assert_same(&widened.to_vec::<f32>()?, &expected);
        assert_same(&widened.astype(F16)?.to_vec::<f16>()?, &halves);
    }
    Ok(())
}

fn subnormal_weights_and_scales_count(lab: &Lab) -> Outcome {
    let (k, n, tiny) = (64, 8, f16::from_bits(0x123));
    let block = [&tiny.to_le_bytes()[..], &[1; 32]].concat();
    for device in devices(lab, KernelSet::Fastest)? {
        let plain = Tensor::from_slice(&device, &vec![tiny; n * k], &[n, k])?;
        let packed = Tensor::from_bytes(&device, Q8_0, &[n, k], &block.repeat(n * k / 32))?;
        for (weight, rows) in [(&plain, 1), (&plain, 40), (&packed, 1), (&packed, 40)] {
            let sums = nn::linear(&Tensor::ones(&device, F32, &[rows, k])?, weight)?;
            assert_same(&sums.to_vec::<f32>()?, &vec![k as f32 * tiny.to_f32(); rows * n]);
        }
    }
    Ok(())
}

/// Matrix units take the weights as f16, and a truncation would lose nearly a unit from each.
fn products_round_their_weights_to_nearest(lab: &Lab) -> Outcome {
    let (m, k, n) = (160, 64, 64);
    for device in devices(lab, KernelSet::Fastest)? {
        let weight = Tensor::full(&device, F32, &[n, k], 2.0 - 1.0 / 16384.0)?;
        let sums = nn::linear(&Tensor::ones(&device, F16, &[m, k])?, &weight)?;
        assert_same(&sums.astype(F32)?.to_vec::<f32>()?, &vec![2.0 * k as f32; m * n]);
    }
    Ok(())
}

fn infinities_compare_as_numbers(lab: &Lab) -> Outcome {
    let edges = [-INFINITY, f32::MIN, -1.0, 0.0, 1.0, f32::MAX, INFINITY, f32::NAN, -f32::NAN];
    let pairs = || edges.into_iter().flat_map(|a| edges.map(|b| (a, b)));
    let text = |numbers: Vec<f32>| format!("{numbers:?}");
    for device in devices(lab, KernelSet::Fastest)? {
        let b = vector(&device, &edges)?;
        let a = b.reshape(&[edges.len(), 1])?;
        assert_same(&a.less(&b)?.to_vec()?, &Vec::from_iter(pairs().map(|(a, b)| a < b)));
        assert_same(&a.equal(&b)?.to_vec()?, &Vec::from_iter(pairs().map(|(a, b)| a == b)));
        assert_same(&b.isinf()?.to_vec()?, &edges.map(f32::is_infinite));
        assert_same(&b.astype(DType::I32)?.to_vec()?, &edges.map(|x| x as i32));
        let larger = pairs().map(|(a, b)| if a.is_nan() || a > b { a } else { b });
        assert_eq!(text(a.maximum(&b)?.to_vec()?), text(larger.collect()));
    }
    Ok(())
}

fn masked_rows_and_keys_weigh_nothing(lab: &Lab) -> Outcome {
    let sets = [devices(lab, KernelSet::Fastest)?, devices(lab, KernelSet::Primitive)?];
    for device in sets.concat() {
        let rows = [-INFINITY, 3.0, -INFINITY, 3.0, f32::MIN, f32::MIN, f32::MIN, f32::MIN];
        let weights = nn::softmax(&floats(&device, F32, &rows, &[2, 4])?, -1)?;
        assert_same(&weights.to_vec::<f32>()?, &[0.0, 0.5, 0.0, 0.5, 0.25, 0.25, 0.25, 0.25]);

        // The first key scores -∞. Of many queries, the first sees no key and the second only that.
        let (keys, width) = (17, 16);
        let of_key = |first: f32, others: f32| {
            Vec::from_iter((0..keys * width).map(|at| if at < width { first } else { others }))
        };
        for (dtype, tokens) in [(F16, keys + 1), (BF16, keys + 1), (F32, 1)] {
            let q = Tensor::ones(&device, dtype, &[1, tokens, 1, width])?;
            let k = floats(&device, dtype, &of_key(-INFINITY, 0.0), &[1, keys, 1, width])?;
            let v = floats(&device, dtype, &of_key(9.0, 2.0), &[1, keys, 1, width])?;
            let out = nn::attention(&q, &k, &v, nn::Mask::Causal, 1.0)?.astype(F32)?;
            for (token, row) in out.to_vec::<f32>()?.chunks(width).enumerate() {
                match token {
                    0 if tokens > 1 => assert_same(row, &[0.0; 16]),
                    1 => {}
                    _ => assert!(row.iter().all(|x| (x - 2.0).abs() < 1e-5), "{token}: {row:?}"),
                }
            }
        }
    }
    Ok(())
}
