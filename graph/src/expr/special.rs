//! The special functions of statistics and signals, as expressions.

use std::f32::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, PI, TAU};

use heapwise_backend::UnaryOp::{Cos, RoundEven, Sin};

use super::ExprRef;
use super::functions::factorial;

/// Taylor's series of `lgamma(2 + t) / t`, the highest power first: `(-1)^k (ζ(k) - 1) / k`, and `1 - γ`.
const LGAMMA_AT_TWO: [f32; 11] = [
    -4.492_623_7e-5,
    9.945_751e-5,
    -2.231_547_6e-4,
    5.096_695e-4,
    -1.192_753_9e-3,
    2.890_510_3e-3,
    -7.385_551e-3,
    2.058_080_8e-2,
    -6.735_23e-2,
    0.322_467_03,
    0.422_784_33,
];
/// Stirling's series in `1 / x²`, from Bernoulli's numbers: `B(2k) / (2k (2k - 1))`.
const STIRLING: [f32; 4] = [-1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
const HALF_LOG_OF_TAU: f32 = 0.918_938_5;
/// The constant of Winitzki's approximation, which gives `erfinv` to three digits.
const WINITZKI: f32 = 0.147;

impl ExprRef<'_> {
    pub fn erfc(self) -> Self {
        let tail = self.erfc_of_size();
        tail.unless(self.less(0.0), self.number(2.0) - tail)
    }

    pub fn erfcx(self) -> Self {
        let size = self.abs();
        let square = (size * size).reciprocal();
        let far =
            square.polynomial([6.5625, -1.875, 0.75, -0.5, 1.0]) * (FRAC_2_SQRT_PI / 2.0) / size;
        let tail = self.erfcx_of_size().unless(size.greater(8.0), far);
        tail.unless(self.less(0.0), (self * self).exp() * 2.0 - tail)
    }

    pub fn erfinv(self) -> Self {
        let (size, rest) = (self.abs(), self.number(1.0) - self.abs());
        let logarithm = (rest * (size + 1.0)).log().minimum(0.0);
        let (shift, spread) = (logarithm * 0.5 + FRAC_2_PI / WINITZKI, logarithm / -WINITZKI);
        let guess = (spread / ((shift * shift + spread).sqrt() + shift)).sqrt();
        let halley = |y: Self| {
            let miss = (y.erf() - size).unless(size.greater(0.5), rest - y.erfc_of_size());
            let step = miss * (y * y).exp() / FRAC_2_SQRT_PI;
            y - step / (y * step + 1.0)
        };
        let root = halley(halley(guess.unless(size.less(0.0625), size / FRAC_2_SQRT_PI)));
        root.unless(size.equals(1.0), f32::INFINITY).copy_sign(self)
    }

    /// An angle whose tangent, and the size of whose sine, are those of `π x`. Nothing cancels in it.
    fn half_turns(self) -> Self {
        (self - self.unary(RoundEven)) * PI
    }

    /// The logarithm of the size of Γ.
    pub fn lgamma(self) -> Self {
        let x = self.abs();
        // Γ(x + 1) = x Γ(x) leads to within a half of 2.
        let near = x.unary(RoundEven);
        let series = (x - near) * (x - near).polynomial(LGAMMA_AT_TWO);
        let steps = (x - near).log1p();
        let shifted = (series - steps).unless(near.equals(0.0), series - steps - x.log());
        let shifted = shifted.unless(near.equals(2.0), series);
        let shifted = shifted.unless(near.equals(3.0), series + (x - 1.0).log());
        let correction = (x * x).reciprocal().polynomial(STIRLING) / x + (HALF_LOG_OF_TAU - 0.5);
        let positive = shifted.unless(near.greater(3.0), (x - 0.5) * (x.log() - 1.0) + correction);
        let sine = self.half_turns().unary(Sin).abs();
        let reflected = (self.number(PI) / sine).log() - x.log() - positive;
        let is_pole = self.is_infinite() | !self.greater(0.0) & x.equals(near);
        positive.unless(self.less(0.0), reflected).unless(is_pole, f32::INFINITY)
    }

    /// The derivative of [`lgamma`](Self::lgamma).
    pub fn digamma(self) -> Self {
        let x = self.unless(self.less(0.0), self.number(1.0) - self);
        // ψ(x + 1) = ψ(x) + 1 / x leads to where the asymptotic series holds.
        let far = x + 6.0;
        let square = (far * far).reciprocal();
        let series = square * square.polynomial([1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0]);
        let small = (1..6u8)
            .rev()
            .fold(series + far.reciprocal() * 0.5, |sum, k| sum + (x + f32::from(k)).reciprocal());
        let positive = far.log() - small - x.reciprocal();
        let angle = self.half_turns();
        let reflected = positive - angle.unary(Cos) / angle.unary(Sin) * PI;
        positive
            .unless(self.less(0.0), reflected.unless(self.equals(self.floor()), f32::NAN))
            .unless(self.equals(0.0), self.number(f32::INFINITY).copy_sign(-self))
    }

    /// Hurwitz's zeta function of a positive number: some terms, and the rest by Euler and Maclaurin.
    fn zeta(self, power: Self) -> Self {
        let term = |base: Self| (-power * base.log()).exp();
        let far = self + 6.0;
        // Each factor is a Bernoulli number over its factorial, over that before it.
        let factors = [(5.0, -1.0 / 40.0), (3.0, -1.0 / 42.0), (1.0, -1.0 / 60.0)];
        let series =
            factors.into_iter().fold(self.number(1.0), |rest, (rise, factor): (f32, f32)| {
                rest * ((power + rise) / far) * ((power + (rise + 1.0)) / far) * factor + 1.0
            });
        let tail = ((series * power / far / 12.0 + 0.5) / far + (power - 1.0).reciprocal())
            * ((self.number(1.0) - power) * far.log()).exp();
        (0..6u8).rev().fold(tail, |sum, k| sum + term(self + f32::from(k)))
    }

    pub fn polygamma(self, order: Self) -> Self {
        let power = order.floor() + 1.0;
        let sign = self.number(-1.0).unless((power * 0.5).floor().equals(power * 0.5), 1.0);
        // Below zero, the terms on either side of it are those of two positive numbers.
        let (above, below) = (self - self.floor(), self.floor() + 1.0 - self);
        let left = (below.zeta(power) - (self.number(1.0) - self).zeta(power)) * sign;
        let right = self.unless(self.less(0.0), above).zeta(power);
        let sum = right.unless(self.less(0.0), right + left);
        let sum = sum.unless(!self.greater(0.0) & above.equals(0.0), f32::INFINITY);
        (sum * sign * power.lgamma().exp().unary(RoundEven)).unless(order.less(1.0), f32::NAN)
    }

    /// `e^-|x|` times the modified Bessel function I of `|x|`, by its series or its asymptotic one.
    pub fn scaled_bessel(self, order: u8) -> Self {
        let x = self.abs();
        let terms = (0..15).rev().map(|k| (factorial(k) * factorial(k + order)).recip());
        let series = (x * x * 0.25).polynomial(terms) * (-x).exp();
        let factor =
            |j: u8| (f32::from(2 * j - 1).powi(2) - f32::from(4 * order)) / f32::from(8 * j);
        let far = x.reciprocal().polynomial((0..13).rev().map(|k| (1..=k).map(factor).product()));
        let near = if order == 0 { series } else { series * x * 0.5 };
        near.unless(x.greater(8.0), far / x.sqrt() / TAU.sqrt())
    }
}
