//! Ranges, fills and random numbers.

use std::f64::consts::TAU;
use std::ops::Range;

use heapwise_core::DType;

use super::elementwise::{Operand, cast};
use super::{Array, Estimate, Number, Result, noise};

/// Threefry-2x32 with 20 rounds. A key or a counter is its low word, then its high one.
pub(super) fn threefry(key: u64, counter: u64) -> [u32; 2] {
    let (first, second) = (key as u32, (key >> 32) as u32);
    let key = |index: u32| [first, second, first ^ second ^ 0x1bd1_1bda][index as usize % 3];
    let mut x = [counter as u32, (counter >> 32) as u32];
    for round in 0..=20 {
        if round % 4 == 0 {
            x[0] = x[0].wrapping_add(key(round / 4));
            x[1] = x[1].wrapping_add(key(round / 4 + 1)).wrapping_add(round / 4);
        }
        if round < 20 {
            x[0] = x[0].wrapping_add(x[1]);
            x[1] = x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round as usize % 8]) ^ x[0];
        }
    }
    x
}

fn fraction(word: u32, bits: u32) -> f64 {
    f64::from(word >> (32 - bits)) / f64::from(1 << bits)
}

fn draw(
    dtype: DType,
    shape: &[usize],
    seed: u64,
    number: impl Fn([u32; 2]) -> Number,
) -> Result<Array> {
    let count = shape.iter().product::<usize>() as u64;
    Ok(Array::new(dtype, shape, (0..count).map(|index| number(threefry(seed, index)))))
}

/// `start + index * step`, with the rounding of each of those to f32.
fn stepped(start: f64, index: usize, step: f64, reach: f64) -> Estimate {
    Estimate::exact(start + index as f64 * step).blur_by(noise::ARITHMETIC * reach + noise::FLUSH)
}

impl Array {
    pub fn full(_: &(), dtype: DType, shape: &[usize], value: impl Operand) -> Result<Self> {
        value.into_array(dtype).broadcast_to(shape)
    }

    pub fn zeros(device: &(), dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::full(device, dtype, shape, 0i64)
    }

    pub fn ones(device: &(), dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::full(device, dtype, shape, 1i64)
    }

    pub fn eye(_: &(), dtype: DType, shape: [usize; 2], k: isize) -> Result<Self> {
        let is_on = |index: &[usize]| index[1] as isize == index[0] as isize + k;
        Ok(Self::from_fn(dtype, &shape, |index| cast(Number::truth(is_on(index)), dtype)))
    }

    pub fn arange(_: &(), dtype: DType, start: f64, stop: f64, step: f64) -> Result<Self> {
        let is_before = |&index: &usize| (stop - (start + index as f64 * step)) * step > 0.0;
        let elements = Vec::from_iter((0..).take_while(is_before).map(|index| {
            let number = stepped(start, index, step, start.abs() + (index as f64 * step).abs());
            if dtype.is_float() {
                Number::Real(number)
            } else {
                Number::Integer(number.value as i64)
            }
        }));
        Ok(Self::new(dtype, &[elements.len()], elements))
    }

    pub fn linspace(_: &(), dtype: DType, start: f64, stop: f64, count: usize) -> Result<Self> {
        let reals = (0..count).map(|index| match index {
            0 => Estimate::nearest(start, dtype),
            _ if index + 1 == count => Estimate::nearest(stop, dtype),
            _ => stepped(
                start,
                index,
                (stop - start) / (count - 1) as f64,
                start.abs().max(stop.abs()),
            ),
        });
        Ok(Self::from_reals(dtype, &[count], reals))
    }

    pub fn random_uniform(_: &(), dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        let bits = match dtype {
            DType::F32 => f32::MANTISSA_DIGITS,
            DType::F16 => half::f16::MANTISSA_DIGITS,
            _ => half::bf16::MANTISSA_DIGITS,
        };
        draw(dtype, shape, seed, |[word, _]| Number::Real(Estimate::exact(fraction(word, bits))))
    }

    pub fn random_normal(_: &(), dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        draw(dtype, shape, seed, |words| {
            let [first, second] = words.map(|word| fraction(word, 24));
            let radius = Estimate::exact((-2.0 * (1.0 - first).ln()).sqrt()).blur(noise::FUNCTION);
            Number::Real(radius * Estimate::exact((TAU * second).cos()).blur_by(noise::SINE))
        })
    }

    pub fn random_integers(
        _: &(),
        dtype: DType,
        shape: &[usize],
        range: Range<i64>,
        seed: u64,
    ) -> Result<Self> {
        draw(dtype, shape, seed, |[low, high]| {
            let number = i64::from(high >> 1) << 32 | i64::from(low);
            Number::Integer(range.start + number % (range.end - range.start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that Random123 publishes.
    #[test]
    fn threefry_gives_its_published_answers() {
        assert_eq!(threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(
            threefry(0x0370_7344_1319_8a2e, 0x85a3_08d3_243f_6a88),
            [0xc492_3a9c, 0x483d_f7a0]
        );
    }

    #[test]
    fn draws_have_the_moments_of_their_distributions() -> Result<()> {
        let (f32, shape) = (DType::F32, &[40_000]);
        let dice = Array::random_integers(&(), DType::I32, shape, 1..7, 3)?.astype(f32)?;
        for (draws, mean, variance) in [
            (Array::random_uniform(&(), f32, shape, 1)?, 0.5, 1.0 / 12.0),
            (Array::random_normal(&(), f32, shape, 2)?, 0.0, 1.0),
            (dice, 3.5, 35.0 / 12.0),
        ] {
            assert!((draws.mean(.., false)?.at(&[]).real().value - mean).abs() < 0.02);
            assert!(
                (draws.var(.., 0.0, false)?.at(&[]).real().value / variance - 1.0).abs() < 0.03
            );
        }
        Ok(())
    }
}
