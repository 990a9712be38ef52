//! The functions that an expression [names](heapwise_backend::Op::Named), each as one branch-free loop body.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};
use std::f64::consts::LN_2;

use heapwise_backend::Function;

use super::Isa;
use super::math::{exp, exp_of_negative, log, polynomial};

#[inline(always)]
pub fn expm1<S: Isa>(isa: S, x: f32) -> f32 {
    #[rustfmt::skip]
    const TAYLOR: [f32; 8] =
        [1.0 / 40_320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    let far = exp(isa, x) - 1.0;
    if x.abs() < 0.5 { x * polynomial(isa, x, TAYLOR) } else { far }
}

#[inline(always)]
pub fn log1p<S: Isa>(isa: S, x: f32) -> f32 {
    // What the rounding of the sum lost, times the slope of the logarithm there.
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    let value = log(isa, sum) + if (sum > 0.0) & (sum < f32::INFINITY) { lost } else { 0.0 };
    if sum == 1.0 { x } else { value }
}

#[inline(always)]
pub fn sinh<S: Isa>(isa: S, x: f32) -> f32 {
    const TAYLOR: [f32; 6] =
        [1.0 / 39_916_800.0, 1.0 / 362_880.0, 1.0 / 5040.0, 1.0 / 120.0, 1.0 / 6.0, 1.0];
    // e^x overflows before the result does, so it is made of two factors.
    const HALF_E: f32 = std::f32::consts::E / 2.0;
    let half = exp(isa, x.abs() - 1.0) * HALF_E;
    let far = (half - 0.25 / half).copysign(x);
    if x.abs() < 1.0 { x * polynomial(isa, x * x, TAYLOR) } else { far }
}

#[inline(always)]
pub fn tanh<S: Isa>(isa: S, x: f32) -> f32 {
    #[rustfmt::skip]
    const TAYLOR: [f32; 7] = [
        21_844.0 / 6_081_075.0, -1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0,
    ];
    let far = (1.0 - 2.0 / (exp(isa, 2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.4 { x * polynomial(isa, x * x, TAYLOR) } else { far }
}

/// The complementary error function of `|x|`.
#[inline(always)]
fn erfc_of_size<S: Isa>(isa: S, x: f32) -> f32 {
    let t = 2.0 / (x.abs() + 2.0);
    t * polynomial(isa, isa.fma(t, 2.0, -1.0), Function::ERFC) * exp_of_negative(isa, -(x * x))
}

#[inline(always)]
pub fn erf<S: Isa>(isa: S, x: f32) -> f32 {
    const TAYLOR: [f32; 7] =
        [1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let near = FRAC_2_SQRT_PI * x * polynomial(isa, x * x, TAYLOR);
    if x.abs() < 0.5 { near } else { (1.0 - erfc_of_size(isa, x)).copysign(x) }
}

#[inline(always)]
pub fn gelu<S: Isa>(isa: S, x: f32) -> f32 {
    let tail = 0.5 * erfc_of_size(isa, x * FRAC_1_SQRT_2);
    x * if x > 0.0 { 1.0 - tail } else { tail }
}

#[inline(always)]
pub fn atan2<S: Isa>(isa: S, y: f32, x: f32) -> f32 {
    #[rustfmt::skip]
    const TAYLOR: [f32; 9] =
        [1.0 / 17.0, -1.0 / 15.0, 1.0 / 13.0, -1.0 / 11.0, 1.0 / 9.0, -1.0 / 7.0, 0.2, -1.0 / 3.0, 1.0];
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise > run;
    let slope = if is_steep { run } else { rise } / if is_steep { rise } else { run };
    // Equal sizes may be zeros or infinities, which have no quotient.
    let slope = if rise != run { slope } else { f32::from(rise != 0.0) };
    let is_turned = slope > SQRT_2 - 1.0;
    let rest = if is_turned { (slope - 1.0) / (slope + 1.0) } else { slope };
    let angle = isa.fma(
        rest,
        polynomial(isa, rest * rest, TAYLOR),
        if is_turned { FRAC_PI_4 } else { 0.0 },
    );
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { PI - angle } else { angle }.copysign(y)
}

/// In doubles, so that it is within 2^-30 before it is rounded.
#[inline(always)]
pub fn pow<S: Isa>(isa: S, base: f32, exponent: f32) -> f32 {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f64 = (3u64 << 51) as f64;
    const ATANH: [f64; 8] =
        [2.0 / 15.0, 2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0];
    #[rustfmt::skip]
    const EXP: [f64; 10] = [
        1.0 / 362_880.0, 1.0 / 40_320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0,
    ];
    #[inline(always)]
    fn horner<S: Isa, const N: usize>(isa: S, x: f64, coefficients: [f64; N]) -> f64 {
        let mut value = coefficients[0];
        for &coefficient in &coefficients[1..] {
            value = isa.fma_f64(value, x, coefficient);
        }
        value
    }

    // |base| = mantissa * 2^power, with the mantissa in [√½, √2).
    let bits = f64::from(base.abs()).to_bits();
    let power = bits.wrapping_sub(std::f64::consts::FRAC_1_SQRT_2.to_bits()) as i64 >> 52;
    let mantissa = f64::from_bits(bits.wrapping_sub((power << 52) as u64));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let log =
        isa.fma_f64(ratio * horner(isa, ratio * ratio, ATANH), 1.0 / LN_2, f64::from(power as i32));
    // Zero and infinity have come out as 2^-1023 and 2^1024.
    let log = if log.abs() > 1000.0 { log * f64::INFINITY } else { log };
    let product = (log * f64::from(exponent)).clamp(-200.0, 200.0);
    let rounded = product + ROUND;
    let grown = horner(isa, (product - (rounded - ROUND)) * LN_2, EXP);
    let size = f64::from_bits(grown.to_bits().wrapping_add(rounded.to_bits() << 52)) as f32;

    let size = if base.abs() == 1.0 { 1.0 } else { size };
    let is_whole = exponent.floor() == exponent;
    let is_odd = is_whole & ((exponent * 0.5).floor() != exponent * 0.5);
    let has_no_root = (base < 0.0) & (base > f32::NEG_INFINITY) & !is_whole;
    let signed = if is_odd { size.copysign(base) } else { size };
    let value = if has_no_root | base.is_nan() | exponent.is_nan() { f32::NAN } else { signed };
    if (base == 1.0) | (exponent == 0.0) { 1.0 } else { value }
}
