//! The functions of floats that backends lack, as expressions. Written once, they have the same
//! special cases everywhere, and keep their relative accuracy near zero, where a GPU's own do not.

use std::f32::consts::{
    FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2,
};

use heapwise_backend::Scalar::{F32, I32, U32};
use heapwise_backend::{DType, Function, UnaryOp};

use super::ExprRef;
use super::handle::SIGN;

const INFINITY: f32 = f32::INFINITY;
/// From here on, a square is unchanged by adding 1.
const HUGE: f32 = 8192.0;

pub(super) fn factorial(n: u8) -> f32 {
    (1..=n).map(f32::from).product()
}

fn alternating(n: u8) -> f32 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl ExprRef<'_> {
    /// The polynomial with these coefficients, the highest power first.
    pub(super) fn polynomial(self, coefficients: impl IntoIterator<Item = f32>) -> Self {
        let mut terms = coefficients.into_iter().map(|coefficient| self.number(coefficient));
        let highest = terms.next().unwrap_or(self);
        terms.fold(highest, |sum, coefficient| sum * self + coefficient)
    }

    /// The sum of `coefficient(n) x^(2n + 1)` for each n below `count`.
    fn odd_series(self, count: u8, coefficient: impl Fn(u8) -> f32) -> Self {
        self * (self * self).polynomial((0..count).rev().map(coefficient))
    }

    pub fn is_nan(self) -> Self {
        !self.equals(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equals(INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().less(INFINITY)
    }

    pub fn sign_bit(self) -> Self {
        self.bits(I32).less(0)
    }

    pub fn abs(self) -> Self {
        match self.scalar {
            F32 => (self.bits(U32) & (SIGN - 1)).bits(F32),
            _ => self.unless(self.less(0), -self),
        }
    }

    pub fn sign(self) -> Self {
        let sign = self.unless(self.greater(0), 1).unless(self.less(0), -1);
        if self.scalar == F32 { sign.named(Function::Sign, [self; 2]) } else { sign }
    }

    pub fn copy_sign(self, from: Self) -> Self {
        ((self.bits(U32) & (SIGN - 1)) | (from.bits(U32) & SIGN))
            .bits(F32)
            .named(Function::CopySign, [self, from])
    }

    /// The neighbour in the operands' dtype. It counts in bits, since a GPU may take a subnormal for zero.
    pub fn next_after(self, target: Self) -> Self {
        let dtype = if self.fits == DType::F32 { target.fits } else { self.fits };
        let rank = |x: Self| x.abs().bits(I32).unless(x.sign_bit(), -x.abs().bits(I32));
        let (from, to) = (rank(self), rank(target));
        let unit: i64 = match dtype {
            DType::BF16 => 1 << 16,
            DType::F16 => 1 << 13,
            _ => 1,
        };
        let mut size = (from + unit).unless(to.less(from), from - unit).abs().bits(F32);
        if dtype == DType::F16 {
            // Its exponents end before those of f32 do.
            let step = self.number(2f32.powi(-24)).unless(to.less(from), -2f32.powi(-24));
            size = size
                .unless(!self.abs().greater(2f32.powi(-14)), self + step)
                .unless(self.is_infinite(), 65504.0);
        }
        size.copy_sign(self.unless(from.equals(0), target))
            .unless(from.equals(to), target)
            .unless(self.is_nan() | target.is_nan(), f32::NAN)
    }

    pub fn floor(self) -> Self {
        self.unary(UnaryOp::Floor)
    }

    pub fn reciprocal(self) -> Self {
        self.number(1.0) / self
    }

    /// WGSL leaves the root and the logarithm of a negative number undefined.
    pub fn of_positive(self, op: UnaryOp) -> Self {
        self.unary(op).unless(self.less(0.0), f32::NAN)
    }

    pub fn sqrt(self) -> Self {
        self.of_positive(UnaryOp::Sqrt)
    }

    pub fn log(self) -> Self {
        self.of_positive(UnaryOp::Log)
    }

    pub fn exp(self) -> Self {
        self.unary(UnaryOp::Exp)
    }

    pub fn expm1(self) -> Self {
        let series = self * self.polynomial((1..=9).rev().map(|n| factorial(n).recip()));
        (self.exp() - 1.0).unless(self.abs().less(0.5), series).named(Function::Expm1, [self; 2])
    }

    pub fn log1p(self) -> Self {
        // The series of 2 atanh, since 1 + x would lose the last digits of x.
        let series = (self / (self + 2.0)).odd_series(8, |n| 2.0 / f32::from(2 * n + 1));
        (self + 1.0)
            .log()
            .unless(self.greater(-0.5) & self.less(1.0), series)
            .named(Function::Log1p, [self; 2])
    }

    /// Exact for a power of two.
    pub fn log2(self) -> Self {
        let power = (self.bits(I32) - i64::from(FRAC_1_SQRT_2.to_bits())) >> 23;
        let is_normal = self.greater(f32::MIN_POSITIVE) & self.less(INFINITY);
        let power = power.unless(!is_normal, 0);
        (self.bits(I32) - (power << 23)).bits(F32).log() * LOG2_E + power.cast(F32)
    }

    pub fn sinh(self) -> Self {
        let (size, grown) = (self.abs(), self.abs().expm1());
        let near = (grown + grown / (grown + 1.0)) * 0.5;
        near.unless(size.greater(20.0), size.half_exp())
            .copy_sign(self)
            .named(Function::Sinh, [self; 2])
    }

    pub fn cosh(self) -> Self {
        let (size, grown) = (self.abs(), self.abs().exp());
        ((grown + grown.reciprocal()) * 0.5).unless(size.greater(20.0), size.half_exp())
    }

    /// `e^x / 2`, which is finite for a while after `e^x` is not.
    fn half_exp(self) -> Self {
        (self - LN_2).exp()
    }

    pub fn tanh(self) -> Self {
        let shrunk = (self.abs() * -2.0).expm1();
        (shrunk / (shrunk + 2.0)).copy_sign(self).named(Function::Tanh, [self; 2])
    }

    pub fn asinh(self) -> Self {
        let (size, square) = (self.abs(), self * self);
        let near = (size + square / ((square + 1.0).sqrt() + 1.0)).log1p();
        near.unless(size.greater(HUGE), size.log() + LN_2).copy_sign(self)
    }

    pub fn acosh(self) -> Self {
        let excess = self - 1.0;
        let near = (excess + (excess * (self + 1.0)).sqrt()).log1p();
        near.unless(self.greater(HUGE), self.log() + LN_2).unless(self.less(1.0), f32::NAN)
    }

    pub fn atanh(self) -> Self {
        let size = self.abs();
        ((size * 2.0 / (self.number(1.0) - size)).log1p() * 0.5).copy_sign(self)
    }

    /// The angle of the point (x, self).
    pub fn atan2(self, x: Self) -> Self {
        let (rise, run) = (self.abs(), x.abs());
        // Equal sizes may be zeros or infinities, which have no quotient.
        let slope =
            (rise / run).unless(rise.equals(run), 1.0).unless(rise.equals(0.0) & !x.is_nan(), 0.0);
        // Turns the angle by a multiple of π/4, to within π/8 of zero.
        let (is_middle, is_steep) = (slope.greater(SQRT_2 - 1.0), slope.greater(SQRT_2 + 1.0));
        let rest = slope.unless(is_middle, (slope - 1.0) / (slope + 1.0));
        let rest = rest.unless(is_steep, -slope.reciprocal());
        let turned = self.number(0.0).unless(is_middle, FRAC_PI_4).unless(is_steep, FRAC_PI_2);
        let angle = turned + rest.odd_series(9, |n| alternating(n) / f32::from(2 * n + 1));
        angle
            .unless(x.sign_bit(), self.number(PI) - angle)
            .copy_sign(self)
            .named(Function::Atan2, [self, x])
    }

    /// The other leg of a right triangle whose hypotenuse is 1.
    pub fn other_leg(self) -> Self {
        ((self.number(1.0) - self) * (self + 1.0)).sqrt()
    }

    /// `e^(x²)` times the complementary error function of `|x|`.
    pub(super) fn erfcx_of_size(self) -> Self {
        let t = self.number(2.0) / (self.abs() + 2.0);
        t * (t * 2.0 - 1.0).polynomial(Function::ERFC)
    }

    pub(super) fn erfc_of_size(self) -> Self {
        self.erfcx_of_size() * (-(self * self)).exp()
    }

    pub fn erf(self) -> Self {
        let coefficient =
            |n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f32::from(2 * n + 1));
        let far = (self.number(1.0) - self.erfc_of_size()).copy_sign(self);
        far.unless(self.abs().less(0.5), self.odd_series(7, coefficient))
            .named(Function::Erf, [self; 2])
    }

    pub fn silu(self) -> Self {
        self * self.unary(UnaryOp::Sigmoid)
    }

    pub fn gelu(self) -> Self {
        let tail = (self * FRAC_1_SQRT_2).erfc_of_size() * 0.5;
        (self * tail.unless(self.greater(0.0), self.number(1.0) - tail))
            .named(Function::Gelu, [self; 2])
    }

    pub fn gelu_tanh(self) -> Self {
        self * ((self + self * self * self * 0.044_715) * 1.595_769_2).unary(UnaryOp::Sigmoid)
    }

    pub fn log_add_exp(self, other: Self) -> Self {
        // Equal values may be infinities, which have no difference.
        let gap = (self - other).abs().unless(self.equals(other), 0.0);
        self.maximum(other) + (-gap).exp().log1p()
    }

    /// `e^self / (e^self + e^other)`, which is 0 whenever this is -∞.
    pub fn softmax_share(self, other: Self) -> Self {
        (self - other).unary(UnaryOp::Sigmoid).unless(self.equals(f32::NEG_INFINITY), 0.0)
    }

    pub fn hypot(self, other: Self) -> Self {
        let (long, short) = (self.abs().maximum(other.abs()), self.abs().minimum(other.abs()));
        let ratio = (short / long).unless(long.equals(0.0), 0.0);
        (long * (ratio * ratio + 1.0).sqrt())
            .unless(self.is_infinite() | other.is_infinite(), INFINITY)
    }

    /// This to the power of the low `bits` bits of an integer.
    pub fn repeated_product(self, count: Self, bits: u32) -> Self {
        let step = |(product, square): (Self, Self), bit: u32| {
            (product.unless(!(count & (1 << bit)).equals(0), product * square), square * square)
        };
        (0..bits).fold((self.number(1), self), step).0
    }
}
