//! The logarithm of Γ, its derivatives, and Hurwitz's zeta function, of which those are cases.

use std::f32::consts::PI;

use heapwise_backend::UnaryOp::{Cos, RoundEven, Sin};

use super::ExprRef;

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

impl ExprRef<'_> {
    /// An angle whose tangent, and the size of whose sine, are those of `π x`. Nothing cancels in it.
    fn half_turns(self) -> Self {
        (self - self.unary(RoundEven)) * PI
    }

    /// What `lgamma` has beyond the leading terms of Stirling's formula.
    pub(super) fn stirling_correction(self) -> Self {
        (self * self).reciprocal().polynomial(STIRLING) / self
    }

    /// `lgamma(1 + x)` and `lgamma(2 + x)` for the `x` that is left after rounding.
    fn lgammas_of_rest(self) -> [Self; 2] {
        let rest = self - self.unary(RoundEven);
        let series = rest * rest.polynomial(LGAMMA_AT_TWO);
        [series - rest.log1p(), series]
    }

    fn lgamma_of_positive(self) -> Self {
        // Γ(x + 1) = x Γ(x) leads to within a half of 2.
        let (near, [at_one, at_two]) = (self.unary(RoundEven), self.lgammas_of_rest());
        let correction = self.stirling_correction() + (HALF_LOG_OF_TAU - 0.5);
        at_one
            .unless(near.equals(0.0), at_one - self.log())
            .unless(near.equals(2.0), at_two)
            .unless(near.equals(3.0), at_two + (self - 1.0).log())
            .unless(near.greater(3.0), (self - 0.5) * (self.log() - 1.0) + correction)
    }

    /// `lgamma(1 + x)` of a positive number, accurate near 0.
    pub(super) fn lgamma1p(self) -> Self {
        (self.lgamma_of_positive() + self.log()).unless(self.less(0.5), self.lgammas_of_rest()[0])
    }

    /// The logarithm of the size of Γ.
    pub fn lgamma(self) -> Self {
        let x = self.abs();
        let positive = x.lgamma_of_positive();
        let sine = self.half_turns().unary(Sin).abs();
        let reflected = (self.number(PI) / sine).log() - x.log() - positive;
        let is_pole = self.is_infinite() | !self.greater(0.0) & x.equals(x.unary(RoundEven));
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

    /// Some terms, and the rest by Euler and Maclaurin.
    fn zeta_of_positive(self, power: Self) -> Self {
        let term = |base: Self| (-power * base.log()).exp().unless(base.equals(1.0), 1.0);
        let far = self + 6.0;
        // Each factor is a Bernoulli number over its factorial, over that before it.
        let factors = [(5.0, -1.0 / 40.0), (3.0, -1.0 / 42.0), (1.0, -1.0 / 60.0)];
        let series =
            factors.into_iter().fold(self.number(1.0), |rest, (rise, factor): (f32, f32)| {
                rest * ((power + rise) / far) * ((power + (rise + 1.0)) / far) * factor + 1.0
            });
        let scale = ((self.number(1.0) - power) * far.log()).exp();
        let tail = ((series * power / far / 12.0 + 0.5) / far + (power - 1.0).reciprocal()) * scale;
        // For a huge power, the series overflows.
        let tail = tail.unless(scale.equals(0.0), 0.0);
        (0..6u8).rev().fold(tail, |sum, k| sum + term(self + f32::from(k)))
    }

    /// The sum of `(self + k)^-power` over k from 0 up.
    pub fn hurwitz_zeta(self, power: Self) -> Self {
        // Below zero, the terms on either side of it are those of two positive numbers.
        let (above, below) = (self - self.floor(), self.floor() + 1.0 - self);
        let left =
            below.zeta_of_positive(power) - (self.number(1.0) - self).zeta_of_positive(power);
        let right = self.unless(self.less(0.0), above).zeta_of_positive(power);
        let both = (right + left * power.parity()).unless(power.floor().less(power), f32::NAN);
        right
            .unless(self.less(0.0), both)
            .unless(!self.greater(0.0) & above.equals(0.0), f32::INFINITY)
            .unless(power.equals(1.0), f32::INFINITY)
            .unless(power.less(1.0), f32::NAN)
    }

    /// -1 to the power of this whole number.
    fn parity(self) -> Self {
        self.number(-1.0).unless((self * 0.5).floor().equals(self * 0.5), 1.0)
    }

    pub fn polygamma(self, order: Self) -> Self {
        let power = order.floor() + 1.0;
        let factorial = power.lgamma_of_positive().exp().unary(RoundEven);
        (self.hurwitz_zeta(power) * power.parity() * factorial).unless(order.less(1.0), f32::NAN)
    }
}
