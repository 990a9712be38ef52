//! Bessel's functions of the orders 0 and 1: by their series near zero, and by their shapes far out.

use std::f32::consts::{FRAC_2_PI, TAU};

use heapwise_backend::UnaryOp::{Cos, Sin};

use super::ExprRef;
use super::functions::factorial;

/// Euler's constant less `ln 2`.
const LOG_OFFSET: f32 = -0.115_931_52;

/// For each order, the `a` and `b` of `J √x = a cos x + b sin x` and `Y √x = a sin x - b cos x` from 2 up.
/// These and the next interpolate at Chebyshev's points, in `far_variable`, to within 3e-8.
#[rustfmt::skip]
const AMPLITUDES: [[[f32; 7]; 2]; 2] = [
    [
        [-2.279_594_1e-6, -1.451_958_8e-5, -1.079_951_3e-5, -4.664_952_3e-4, -4.499_974e-3, -1.933_950_7e-2, 0.548_882_1],
        [-4.237_686e-6, 8.164_266e-7, -3.323_418_8e-5, -4.504_165_6e-4, -2.248_579_3e-4, 1.249_322_1e-2, 0.576_495_5],
    ],
    [
        [-2.357_268e-6, 1.608_084_7e-5, 4.109_073e-5, 6.061_369_6e-5, 4.171_183_3e-3, 4.349_222_4e-2, -0.524_830_6],
        [1.257_811_9e-5, 6.704_715_6e-5, 2.700_300_5e-4, 1.980_976e-3, 1.251_986_25e-2, 5.517_874_7e-2, 0.608_613_9],
    ],
];
/// `K e^x √x` from 1 up.
#[rustfmt::skip]
const DECAYS: [&[f32]; 2] = [
    &[-4.391_166_4e-6, -1.593_857_8e-5, -4.290_021_4e-5, -1.604_873_4e-4, -5.747_968_7e-4, -2.345_004e-3, -9.047_841e-3,
        -5.190_409_3e-2, 1.208_558_6],
    &[1.390_518_7e-5, 4.355_83e-5, 1.047_323_6e-4, 3.348_963e-4, 1.128_027_2e-3, 3.696_223e-3, 1.263_527e-2,
        4.365_018_8e-2, 0.177_537_74, 1.397_008_9],
];

fn harmonic(n: u8) -> f32 {
    (1..=n).map(|k| f32::from(k).recip()).sum()
}

impl ExprRef<'_> {
    /// So many terms of the series of I, or of J if `sign` is -1, each times a weight.
    fn bessel_series(self, order: u8, sign: f32, count: u8, weight: impl Fn(u8) -> f32) -> Self {
        let terms = (0..count).rev().map(|k| weight(k) / (factorial(k) * factorial(k + order)));
        let sum = (self * self * (0.25 * sign)).polynomial(terms);
        if order == 0 { sum } else { sum * self * 0.5 }
    }

    /// What Y and K have up to 2, besides a pole and a factor.
    fn logarithmic_series(self, order: u8, sign: f32) -> Self {
        (self.log() + LOG_OFFSET) * self.bessel_series(order, sign, 8, |_| 1.0)
            - self.bessel_series(order, sign, 8, |k| (harmonic(k) + harmonic(k + order)) / 2.0)
    }

    /// It falls from 1 at `start` to -1 at infinity.
    fn far_variable(self, start: f32) -> Self {
        self.number(2.0 * (start + 1.0)) / (self + 1.0) - 1.0
    }

    /// `(a first + b second) / √x`. No phase is taken from `x`, which would lose its last digits.
    fn wave(self, order: u8, first: Self, second: Self) -> Self {
        let [a, b] =
            AMPLITUDES[usize::from(order)].map(|own| self.far_variable(2.0).polynomial(own));
        ((a * first + b * second) / self.sqrt()).unless(self.equals(f32::INFINITY), 0.0)
    }

    pub fn bessel_j(self, order: u8) -> Self {
        let x = self.abs();
        let near = x.bessel_series(order, -1.0, 8, |_| 1.0);
        let value = near.unless(x.greater(2.0), x.wave(order, x.unary(Cos), x.unary(Sin)));
        if order == 0 { value } else { value.unless(self.sign_bit(), -value) }
    }

    pub fn bessel_y(self, order: u8) -> Self {
        let series = self.logarithmic_series(order, -1.0);
        let near = if order == 0 { series } else { series - self.reciprocal() } * FRAC_2_PI;
        near.unless(self.greater(2.0), self.wave(order, self.unary(Sin), -self.unary(Cos)))
            .unless(self.equals(0.0), f32::NEG_INFINITY)
    }

    /// `e^-|x| I(|x|)`.
    pub fn scaled_bessel_i(self, order: u8) -> Self {
        let x = self.abs();
        let near = x.bessel_series(order, 1.0, 15, |_| 1.0) * (-x).exp();
        let factor =
            |j: u8| (f32::from(2 * j - 1).powi(2) - f32::from(4 * order)) / f32::from(8 * j);
        let far = x.reciprocal().polynomial((0..13).rev().map(|k| (1..=k).map(factor).product()));
        near.unless(x.greater(8.0), far / x.sqrt() / TAU.sqrt())
    }

    /// `e^x K(x)`.
    pub fn scaled_bessel_k(self, order: u8) -> Self {
        let series = self.logarithmic_series(order, 1.0);
        let near = if order == 0 { -series } else { series + self.reciprocal() } * self.exp();
        let far = self.far_variable(1.0).polynomial(DECAYS[usize::from(order)].iter().copied());
        near.unless(self.greater(1.0), far / self.sqrt()).unless(self.equals(0.0), f32::INFINITY)
    }
}
