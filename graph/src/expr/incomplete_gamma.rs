//! The regularised incomplete gamma functions P and Q of `a` and `x`. An expression cannot loop, so each
//! region has a form of which a fixed number of terms is enough.

use std::f32::consts::{SQRT_2, TAU};

use super::ExprRef;
use super::functions::factorial;

/// From this `a` on, Stirling's formula and Temme's expansion hold.
const LARGE: f32 = 10.0;

/// The coefficients of Temme's uniform expansion in `1 / a`, each a Taylor series in η. Highest powers come first.
#[rustfmt::skip]
const TEMME: [&[f32]; 5] = [
    &[7.840_392e-4, -8.618_883e-4],
    &[2.677_206_4e-4, -4.691_895e-4, 2.294_720_9e-4, 6.494_341_7e-4],
    &[-1.276_063_5e-5, 5.292_345e-5, -1.073_665_3e-4, 2.009_387_8e-6, 7.716_049_4e-4, -2.681_327e-3, 4.133_598e-3],
    &[7.649_161e-6, -1.809_855e-5, -4.018_775_7e-7, 2.057_613_2e-4, -9.902_263e-4, 2.645_502_6e-3, -3.472_222_2e-3,
        -1.851_851_8e-3],
    &[8.296_711_4e-7, -1.854_062_2e-6, -2.185_448_5e-6, 3.919_263_3e-5, -1.787_551_4e-4, 3.527_336_8e-4, 1.157_407_4e-3,
        -1.481_481_5e-2, 1.0 / 12.0, -1.0 / 3.0],
];

/// P over its first term.
fn lower_series<'a>(a: ExprRef<'a>, x: ExprRef<'a>) -> ExprRef<'a> {
    (1..=26u8).rev().fold(a.number(1.0), |rest, k| rest * (x / (a + f32::from(k))) + 1.0)
}

/// Q over the same term, by Legendre's continued fraction.
fn upper_fraction<'a>(a: ExprRef<'a>, x: ExprRef<'a>) -> ExprRef<'a> {
    let level = |k: f32| (x - a) + (2.0 * k - 1.0);
    let levels = (1..=16u8).rev().map(f32::from);
    a / levels.fold(level(17.0), |rest, k| level(k) + (a - k) / rest * k)
}

/// Q for a small `a` and `x`, where `1 - P` would cancel.
fn upper_series<'a>(a: ExprRef<'a>, x: ExprRef<'a>) -> ExprRef<'a> {
    let term = |k: u8| a.number(factorial(k).recip()) / (a + f32::from(k));
    let sum = (1..12).rev().fold(term(12), |rest, k| term(k) - rest * x) * x;
    let exponent = a * x.log() - a.lgamma1p();
    exponent.exp() * a * sum - exponent.expm1()
}

impl ExprRef<'_> {
    /// P, or else Q, with this as `a`.
    pub fn incomplete_gamma(self, x: Self, is_upper: bool) -> Self {
        let (a, one) = (self, self.number(1.0));
        let (excess, is_large) = ((x - a) / a, !a.less(LARGE));
        let is_central = excess.greater(-0.5) & excess.less(1.0);
        // η² / 2 = excess - log1p(excess), less the terms of the series of atanh that cancel.
        let t = excess / (excess + 2.0);
        let odd = (t * t).polynomial((1..8u8).rev().map(|n| 2.0 / f32::from(2 * n + 1)));
        let gap = (excess - (x / a).log()).unless(is_central, (excess - odd * t * t) * t);
        let (decay, width) = ((-a * gap).exp(), a.sqrt() * TAU.sqrt());
        // x^a e^-x / Γ(a + 1).
        let first = (a * x.log() - x - a.lgamma1p())
            .exp()
            .unless(is_large, decay * (-a.stirling_correction()).exp() / width);

        let eta = (gap.sqrt() * SQRT_2).copy_sign(excess);
        let terms = TEMME.map(|series| eta.polynomial(series.iter().copied()));
        let skew = terms[1..].iter().fold(terms[0], |rest, &term| rest / a + term) / width;
        let uniform = (a * gap).sqrt().erfcx_of_size() * 0.5 + skew.unless(x.less(a), -skew);

        // One of the two is computed, and the other is the rest of 1.
        let is_uniform = is_large & is_central;
        let has_upper = x.greater(a.maximum(0.5) + 1.0).unless(is_uniform, !x.less(a));
        let tail = (first * lower_series(a, x).unless(has_upper, upper_fraction(a, x)))
            .unless(is_uniform, decay * uniform);
        let (value, at_zero) = match is_upper {
            true => {
                let rest = (one - tail).unless(a.less(0.5), upper_series(a, x));
                (rest.unless(has_upper, tail), 1.0)
            }
            false => (tail.unless(has_upper, one - tail), 0.0),
        };
        let is_below = x.equals(0.0) | a.is_infinite();
        let is_above = a.equals(0.0) | x.is_infinite();
        let is_outside = a.less(0.0) | x.less(0.0) | a.is_nan() | x.is_nan() | is_below & is_above;
        value
            .minimum(1.0)
            .unless(is_below, at_zero)
            .unless(is_above, 1.0 - at_zero)
            .unless(is_outside, f32::NAN)
    }
}
