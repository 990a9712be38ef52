//! Results that a plain formula in f32 gets wrong. They are held to `std`'s f64, not to the oracle.

use fastrand::Rng;
use heapwise_core::DType::F32;
use heapwise_core::{KernelSet, Tensor, nn};

use super::{assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    equal_elements_have_no_deviation,
    a_large_mean_costs_no_digits,
    powers_that_a_float_holds_are_exact,
    other_powers_are_within_a_unit,
    norms_neither_overflow_nor_vanish,
    angles_of_any_size_and_near_zeros,
    long_products_are_summed_in_blocks,
    long_sums_of_other_ops,
];

#[track_caller]
fn assert_close(what: impl std::fmt::Debug, found: f32, expected: f64, tolerance: f64) {
    let error = (f64::from(found) - expected).abs();
    assert!(error <= tolerance * expected.abs(), "{what:?}: got {found:e}, expected {expected:e}");
}

#[track_caller]
fn assert_all_close(what: &str, found: &Tensor, expected: f64) -> Outcome {
    found.to_vec::<f32>()?.into_iter().for_each(|found| assert_close(what, found, expected, 1e-4));
    Ok(())
}

fn equal_elements_have_no_deviation(lab: &Lab) -> Outcome {
    for kernels in [KernelSet::Fastest, KernelSet::Primitive] {
        let device = lab.device_with(|options| options.kernels = kernels)?;
        for value in [1234.567, -3.3e30] {
            let x = Tensor::full(&device, F32, &[3, 768], value)?;
            let grouped = nn::group_norm(&x.reshape(&[1, 6, 384])?, 2, None, None, 1e-5)?;
            let spreads = [x.var(-1, 0.0, false)?, x.std(.., 1.0, false)?];
            for zeros in [nn::layer_norm(&x, None, None, 1e-5)?, grouped].iter().chain(&spreads) {
                assert_same(&zeros.to_vec::<f32>()?, &vec![0.0; zeros.len()]);
            }
        }
    }
    Ok(())
}

fn a_large_mean_costs_no_digits(lab: &Lab) -> Outcome {
    let elements = Vec::from_iter((0..768).map(|at| 1e6 + [0.0625f32, 0.0, 0.0][at % 3]));
    let x = vector(&lab.device()?, &elements)?;
    let normed = nn::layer_norm(&x, None, None, 0.0)?.to_vec::<f32>()?;
    assert_close("the first", normed[0], 2f64.sqrt(), 1e-5);
    assert_close("the second", normed[1], -0.5f64.sqrt(), 1e-5);
    assert_all_close("var", &x.var(0, 0.0, false)?, 0.0625 * 0.0625 * 2.0 / 9.0)
}

fn powers(lab: &Lab, pairs: &[(f32, f32)]) -> Outcome<Vec<f32>> {
    let (device, (bases, exponents)) =
        (lab.device()?, pairs.iter().copied().unzip::<_, _, Vec<_>, Vec<_>>());
    Ok(vector(&device, &bases)?.pow(vector(&device, &exponents)?)?.to_vec()?)
}

fn powers_that_a_float_holds_are_exact(lab: &Lab) -> Outcome {
    let mut cases = Vec::from_iter((-126..128).map(|n| ((2.0, n as f32), 2f64.powi(n) as f32)));
    for root in 2..4096u32 {
        // Each power that 24 bits hold, and the way from each of them to each other.
        let held = (1..).map_while(|n| Some((n, root.checked_pow(n).filter(|&x| x < 1 << 24)?)));
        let held = Vec::from_iter(held.map(|(n, power)| (n, power as f32)));
        for &(from, base) in held.iter().filter(|(n, _)| n.is_power_of_two()) {
            cases.extend(held.iter().map(|&(to, power)| ((base, to as f32 / from as f32), power)));
        }
    }
    cases.extend([
        ((10.0, 10.0), 1e10),
        ((-0.75, 5.0), -243.0 / 1024.0),
        ((0.25, -31.5), 2f32.powi(63)),
    ]);
    let (pairs, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_same(&powers(lab, &pairs)?, &expected);
    let x = vector(&lab.device()?, &[49f32, 9.0])?;
    for (exponent, expected) in
        [(0.5, [7.0, 3.0]), (2.0, [2401.0, 81.0]), (3.0, [117_649.0, 729.0])]
    {
        assert_same(&x.pow(exponent)?.to_vec::<f32>()?, &expected);
    }
    Ok(())
}

fn other_powers_are_within_a_unit(lab: &Lab) -> Outcome {
    let mut rng = Rng::with_seed(1);
    let pairs = Vec::from_iter((0..20_000).map(|at| {
        let base = match at % 2 {
            0 => f32::from_bits(rng.u32(0x0080_0000..0x7f80_0000)),
            _ => f32::from_bits(
                1f32.to_bits().wrapping_add_signed((rng.i32(-99_999..99_999) >> rng.u32(..17)) | 1),
            ),
        };
        (base, ((rng.f64() * 250.0 - 125.0) / f64::from(base).log2()) as f32)
    }));
    for (&(base, exponent), found) in pairs.iter().zip(powers(lab, &pairs)?) {
        let expected = f64::from(base).powf(exponent.into());
        assert_close((base, exponent), found, expected, f32::EPSILON.into());
    }
    Ok(())
}

fn norms_neither_overflow_nor_vanish(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for scale in [1e20f32, 1e-25, 5e37] {
        let (x, scale) = (vector(&device, &[3.0 * scale, -4.0 * scale])?, f64::from(scale));
        for (ord, expected) in [(2.0, 5.0), (3.0, 91f64.cbrt()), (500.0, 4.0)] {
            assert_all_close("vector_norm", &x.vector_norm(0, ord, false)?, expected * scale)?;
        }
        assert_all_close("std", &x.std(0, 0.0, false)?, 3.5 * scale)?;
    }
    let edges = Tensor::from_slice(&device, &[0.0, 0.0, f32::INFINITY, 1.0], &[2, 2])?;
    for ord in [2.0, 3.0] {
        assert_same(&edges.vector_norm(1, ord, false)?.to_vec::<f32>()?, &[0.0, f32::INFINITY]);
    }
    Ok(())
}

fn angles_of_any_size_and_near_zeros(lab: &Lab) -> Outcome {
    let mut rng = Rng::with_seed(2);
    // The third is the f32 that lies nearest to a multiple of π/2.
    let mut angles = vec![1e18, 4.712_389, 7.729_179e28, f32::MAX, -1e18];
    angles.extend((1..3000).map(|n| (f64::from(n * n) * std::f64::consts::FRAC_PI_2) as f32));
    angles.extend((0..3000).map(|_| f32::from_bits(rng.u32(0x3000_0000..0x7f80_0000))));
    let x = vector(&lab.device()?, &angles)?;
    let exact: [fn(f64) -> f64; 3] = [f64::sin, f64::cos, f64::tan];
    for (found, exact) in [x.sin()?, x.cos()?, x.tan()?].into_iter().zip(exact) {
        for (&angle, found) in angles.iter().zip(found.to_vec::<f32>()?) {
            assert_close(angle, found, exact(angle.into()), 1e-6);
        }
    }
    Ok(())
}

fn long_products_are_summed_in_blocks(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for (batch, rows, terms) in
        [(1, 9, 1 << 18), (1, 9, 30_000), (2, 9, 30_000), (1, 1, 1 << 19), (1, 8, 1 << 17)]
    {
        let tenths = Tensor::full(&device, F32, &[batch, rows, terms], 0.1)?;
        let expected = f64::from(0.1f32) * terms as f64;
        let ones = Tensor::ones(&device, F32, &[batch, terms, 9])?;
        assert_all_close("matmul", &tenths.matmul(&ones)?, expected)?;
        let weight = Tensor::ones(&device, F32, &[9, terms])?;
        assert_all_close("linear", &nn::linear(&tenths, &weight)?, expected)?;
    }
    Ok(())
}

fn long_sums_of_other_ops(lab: &Lab) -> Outcome {
    let (device, terms, tenth) = (lab.device()?, 1 << 18, f64::from(0.1f32));
    let tenths = Tensor::full(&device, F32, &[terms, 16], 0.1)?;
    assert_all_close("columns", &tenths.sum(0, false)?, tenth * terms as f64)?;
    assert_all_close("all", &tenths.mean(.., false)?, tenth)?;
    let last = tenths.slice((.., 0))?.cumulative_sum(0)?.slice(-1)?;
    assert_all_close("cumulative_sum", &last, tenth * terms as f64)?;
    let values = tenths.narrow(0, 0, 1 << 15)?.reshape(&[1, 1 << 15, 1, 16])?;
    for tokens in [1, 17] {
        let q = Tensor::zeros(&device, F32, &[1, tokens, 1, 16])?;
        assert_all_close(
            "attention",
            &nn::attention(&q, &values, &values, nn::Mask::None, 1.0)?,
            tenth,
        )?;
    }
    Ok(())
}
