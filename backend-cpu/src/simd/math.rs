//! Functions of one float without branches or calls, so that loops over them are vectorised, and
//! the reductions that the compiler may not reorder by itself.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::f64::consts::FRAC_2_PI;

use super::{Isa, MAX_LANES, unroll};

/// The value at `x` of the polynomial with these coefficients, the highest power first.
#[inline(always)]
pub(super) fn polynomial<S: Isa, const N: usize>(isa: S, x: f32, coefficients: [f32; N]) -> f32 {
    let mut value = coefficients[0];
    for &coefficient in &coefficients[1..] {
        value = isa.fma(value, x, coefficient);
    }
    value
}

/// The least x whose e^x is a normal float. Below it that is 0, since subnormal ones are slow to use.
const LOWEST_EXPONENT: f32 = -87.33;

/// e^x as a factor near 1, and a power of two.
#[inline(always)]
fn split_exp<S: Isa>(isa: S, x: f32) -> (f32, i32) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f32 = (3 << 22) as f32;
    // ln 2 in two parts. The first is short enough that its product with `power` is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    const TAYLOR: [f32; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let rounded = isa.fma(x, LOG2_E, ROUND);
    let power = rounded - ROUND;
    let rest = isa.fma(power, -LN_2_LOW, isa.fma(power, -LN_2_HIGH, x));
    (polynomial(isa, rest, TAYLOR), rounded.to_bits().wrapping_sub(ROUND.to_bits()) as i32)
}

#[inline(always)]
fn two_to(power: i32) -> f32 {
    f32::from_bits((power.wrapping_add(127) as u32) << 23)
}

#[inline(always)]
pub fn exp<S: Isa>(isa: S, x: f32) -> f32 {
    const HIGHEST: f32 = 89.0;
    let (factor, power) = split_exp(isa, x.clamp(LOWEST_EXPONENT, HIGHEST));
    // Two powers, since 2^128 is not a float.
    let value = factor * two_to(power >> 1) * two_to(power.wrapping_sub(power >> 1));
    if x < LOWEST_EXPONENT { 0.0 } else { value }
}

/// The same in fewer steps, for an x that is not above 0.
#[inline(always)]
pub fn exp_of_negative<S: Isa>(isa: S, x: f32) -> f32 {
    let (factor, power) = split_exp(isa, x);
    if x < LOWEST_EXPONENT { 0.0 } else { factor * two_to(power) }
}

/// The natural logarithm.
#[inline(always)]
pub fn log<S: Isa>(isa: S, x: f32) -> f32 {
    const ATANH: [f32; 5] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];

    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23) } else { (x, 0) };
    // normal = mantissa * 2^power, with the mantissa in [√½, √2).
    let power = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let mantissa = f32::from_bits(normal.to_bits().wrapping_sub((power << 23) as u32));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let rest = ratio * polynomial(isa, ratio * ratio, ATANH);
    let value = isa.fma(power.wrapping_sub(shift) as f32, LN_2, rest);
    let value = if x < f32::INFINITY { value } else { x };
    let value = if x < 0.0 { f32::NAN } else { value };
    if x == 0.0 { f32::NEG_INFINITY } else { value }
}

/// The largest angle at which [`sin_cos`] keeps its relative accuracy. Up to 2^30 it is within 1e-6.
pub const MAX_ANGLE: f32 = (1 << 20) as f32;

/// The sine and the cosine. The angle is reduced in `f64`.
#[inline(always)]
pub fn sin_cos<S: Isa>(isa: S, angle: f32) -> (f32, f32) {
    const ROUND: f64 = (3u64 << 51) as f64;
    const SIN: [f32; 5] = [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    const COS: [f32; 6] = [-1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0];

    let rounded = f64::from(angle) * FRAC_2_PI + ROUND;
    let quarter = rounded.to_bits() as u32;
    // π/2 in two parts, of which the first has an exact product with up to 2^20 quarters.
    let (count, [head, tail]) =
        (rounded - ROUND, [1.570_796_326_734_125_6, 6.077_100_506_506_192e-11]);
    let rest = ((f64::from(angle) - count * head - count * tail) as f32).clamp(-1.0, 1.0);
    let sin = rest * polynomial(isa, rest * rest, SIN);
    let cos = polynomial(isa, rest * rest, COS);
    let (sin, cos) = if quarter & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    if quarter & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

/// 1 / (1 + e^-x).
#[inline(always)]
pub fn sigmoid<S: Isa>(isa: S, x: f32) -> f32 {
    1.0 / (1.0 + exp(isa, -x))
}

/// The larger, or NaN if either is.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// `x as i32`, which the compiler would convert one lane at a time.
#[inline(always)]
pub fn to_i32(x: f32) -> i32 {
    const LIMIT: f32 = (1u32 << 31) as f32;
    let inside = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: it is finite, and its size is under 2^31.
    let whole = unsafe { inside.to_int_unchecked() };
    let whole = if x >= LIMIT { i32::MAX } else { whole };
    if x <= -LIMIT { i32::MIN } else { whole }
}

/// `x as u32`, likewise.
#[inline(always)]
pub fn to_u32(x: f32) -> u32 {
    const LIMIT: f32 = (1u64 << 32) as f32;
    let inside = if (x > 0.0) & (x < LIMIT) { x } else { 0.0 };
    // SAFETY: it is from 0 to under 2^32.
    let whole = unsafe { inside.to_int_unchecked() };
    if x >= LIMIT { u32::MAX } else { whole }
}

/// The nearest f16, ties to even. Adding a number whose last place is that f16's does the rounding.
#[inline(always)]
pub fn to_f16(x: f32) -> f32 {
    let power = (x.to_bits() >> 23 & 0xff).clamp(127 - 14, 127 + 15);
    let ruler = f32::from_bits((power + 13) << 23);
    let size = (x.abs() + ruler) - ruler;
    (if size > 65_504.0 { f32::INFINITY } else { size }).copysign(x)
}

/// Combines `term` of every value, in an order that suits vectors.
#[inline(always)]
fn fold(
    values: &[f32],
    start: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    // One vector of totals would wait for each of its own results.
    const WIDE: usize = 4 * MAX_LANES;
    let (mut lanes, mut values) = ([start; MAX_LANES], values);
    if values.len() >= 4 * WIDE {
        let (chunks, rest) = values.as_chunks::<WIDE>();
        let mut totals = [lanes; 4];
        for chunk in chunks {
            unroll!(vector in ..4 => {
                unroll!(lane in ..MAX_LANES => {
                    totals[vector][lane] = join(totals[vector][lane], term(chunk[vector * MAX_LANES + lane]));
                });
            });
        }
        unroll!(lane in ..MAX_LANES => {
            lanes[lane] = join(join(totals[0][lane], totals[1][lane]), join(totals[2][lane], totals[3][lane]));
        });
        values = rest;
    }
    let (chunks, rest) = values.as_chunks::<MAX_LANES>();
    for chunk in chunks {
        for lane in 0..MAX_LANES {
            lanes[lane] = join(lanes[lane], term(chunk[lane]));
        }
    }
    // Seeing the scalar sums below, the compiler would split the vector above to suit them.
    let mut lanes = std::hint::black_box(lanes);
    unroll!(round in ..MAX_LANES.ilog2() => {
        let half = MAX_LANES >> (round + 1);
        unroll!(lane in ..MAX_LANES / 2 => {
            if lane < half {
                lanes[lane] = join(lanes[lane], lanes[lane + half]);
            }
        });
    });
    rest.iter().fold(lanes[0], |total, &value| join(total, term(value)))
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    sum_of(values, |value| value)
}

#[inline(always)]
pub fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold(values, 0.0, term, |a, b| a + b)
}

#[inline(always)]
pub fn product(values: &[f32]) -> f32 {
    fold(values, 1.0, |value| value, |a, b| a * b)
}

#[inline(always)]
pub fn sum_of_squares(values: &[f32]) -> f32 {
    sum_of(values, |value| value * value)
}

/// The largest value, or NaN if there is one.
#[inline(always)]
pub fn largest(values: &[f32]) -> f32 {
    fold(values, f32::NEG_INFINITY, |value| value, max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Level, special, with_isa};

    /// Floats of every sign and exponent, and the special ones.
    fn samples() -> impl Iterator<Item = f32> {
        let limits = [2_147_483_648.0, -2_147_483_648.0, 4_294_967_296.0];
        let special =
            [0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN].into_iter().chain(limits);
        (0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(special)
    }

    #[track_caller]
    fn assert_close(x: f32, actual: f32, expected: f64, relative: f64, absolute: f64) {
        let close = (f64::from(actual) - expected).abs() <= absolute + relative * expected.abs();
        let same = actual == expected as f32 || (actual.is_nan() && expected.is_nan());
        assert!(same || (close && expected.is_finite()), "at {x}: {actual}, not {expected}");
    }

    fn functions_are_accurate<S: Isa>(isa: S) {
        for x in samples() {
            let wide = f64::from(x);
            assert_close(x, exp(isa, x), wide.exp(), 2e-7, 1.2e-38);
            assert_close(x, exp_of_negative(isa, -x.abs()), (-wide.abs()).exp(), 2e-7, 1.2e-38);
            assert_close(x, log(isa, x), wide.ln(), 3e-7, 0.0);
            assert_close(x, sigmoid(isa, x), 1.0 / (1.0 + (-wide).exp()), 3e-7, 1.2e-38);
            assert_close(x, to_f16(x), half::f16::from_f32(x).into(), 0.0, 0.0);
            assert_close(x, special::tanh(isa, x), wide.tanh(), 4e-7, 0.0);
            assert_close(x, special::expm1(isa, x), wide.exp_m1(), 4e-7, 0.0);
            assert_close(x, special::log1p(isa, x), wide.ln_1p(), 4e-7, 0.0);
            assert_close(x, special::sinh(isa, x), wide.sinh(), 4e-7, 0.0);
            assert_eq!((to_i32(x), to_u32(x)), (x as i32, x as u32));
            for other in [
                0.0,
                -0.0,
                1.0,
                -1.0,
                0.5,
                -3.0,
                2.0,
                1.7,
                1e-30,
                -16_777_215.0,
                f32::INFINITY,
                f32::NAN,
            ] {
                for (a, b) in [(x, other), (other, x)] {
                    let [wide_a, wide_b] = [a, b].map(f64::from);
                    assert_close(x, special::atan2(isa, a, b), wide_a.atan2(wide_b), 4e-7, 1.2e-38);
                    assert_close(x, special::pow(isa, a, b), wide_a.powf(wide_b), 6.1e-8, 1e-45);
                }
            }
            let (sin, cos) = sin_cos(isa, x);
            let tolerance = if x.abs() < (1 << 30) as f32 { 2e-7 } else { 2.0 };
            assert_close(x, sin, wide.sin(), 0.0, tolerance);
            assert_close(x, cos, wide.cos(), 0.0, tolerance);
        }
    }

    #[test]
    fn functions_are_accurate_over_the_whole_range() {
        for level in Level::available() {
            with_isa!(level, isa => functions_are_accurate(isa));
        }
    }
}
