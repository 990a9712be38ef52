//! Elementwise arithmetic. Integers wrap.

use heapwise_backend::{Scalar, UnaryOp};

use super::elementwise::{Elementwise, Side, elementwise};
use crate::graph::Term;
use crate::runtime::Takes;
use crate::{Operand, Result, Tensor};

/// Applies a way of rounding to a float, and leaves an integer as it is.
fn whole<'a>(x: Term<'a>, round: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    if x.scalar == Scalar::F32 { round(x).copy_sign(x) } else { x }
}

pub(super) fn truncated_remainder<'a>([a, b]: [Term<'a>; 2]) -> Term<'a> {
    a.divide_truncating(b).remainder
}

fn power<'a>([base, exponent]: [Term<'a>; 2]) -> Term<'a> {
    let bits = match base.scalar {
        Scalar::F32 => return base.float_power(exponent),
        Scalar::I64 => 63,
        Scalar::I32 | Scalar::U32 => 32,
    };
    base.repeated_product(exponent, bits).unless(exponent.less(0) & !base.abs().equals(1), 0)
}

impl Tensor {
    /// `self` to a power. A float result is exact if an f32 can hold it. An integer to a negative
    /// power is truncated, so it is mostly 0.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        let (op, base) = (Elementwise::new("pow", Takes::Numbers), Side::Tensor(self));
        match exponent.side() {
            // A product is exact where the power is, and far cheaper.
            Side::Number(number) if number.float() == 2.0 => op.apply([base], |[x]| x * x),
            Side::Number(number) if number.float() == 3.0 => op.apply([base], |[x]| x * x * x),
            exponent => op.apply([base, exponent], power),
        }
    }
}

elementwise! {
    new:
    /// `self + other`. Integers wrap, here and in every other op.
    Numbers add(other) = |[a, b]| a + b;
    /// `self - other`.
    Numbers subtract(other) = |[a, b]| a - b;
    /// `self * other`.
    Numbers multiply(other) = |[a, b]| a * b;
    /// `self / other`, for floats.
    Floats divide(other) = |[a, b]| a / b;
    /// The quotient rounded down, as Python's `//`. An integer over 0 gives 0.
    Numbers floor_divide(other) = |[a, b]| a.divide_flooring(b).quotient;
    /// What [`floor_divide`](Self::floor_divide) leaves over, with the sign of `other`.
    Numbers remainder(other) = |[a, b]| a.divide_flooring(b).remainder;
    /// The quotient rounded towards zero, as Rust's `/` on integers. An integer over 0 gives 0.
    Numbers trunc_divide(other) = |[a, b]| a.divide_truncating(b).quotient;
    /// What [`trunc_divide`](Self::trunc_divide) leaves over, with the sign of `self`.
    Numbers fmod(other) = truncated_remainder;
    /// The larger, or NaN if either is.
    Any maximum(other) = |[a, b]| a.maximum(b);
    /// The smaller, or NaN if either is.
    Any minimum(other) = |[a, b]| a.minimum(b);
    /// Each element, raised to `min` and then lowered to `max`. NaN stays.
    Numbers clip(min, max) = |[x, min, max]| x.maximum(min).minimum(max);
    /// The size of `self` with the sign of `other`.
    Floats copysign(other) = |[a, b]| a.copy_sign(b);
    /// `-self`.
    Numbers negative() = |[x]| -x;
    /// The size of each element.
    Numbers abs() = |[x]| x.abs();
    /// -1, 0 or 1, or NaN for NaN.
    Numbers sign() = |[x]| x.unless(x.greater(0), 1).unless(x.less(0), -1);
    /// `self * self`.
    Numbers square() = |[x]| x * x;
    /// `1 / self`.
    Floats reciprocal() = |[x]| x.reciprocal();
    /// Rounds down.
    Numbers floor() = |[x]| whole(x, Term::floor);
    /// Rounds up.
    Numbers ceil() = |[x]| whole(x, |x| (-x).floor());
    /// Rounds towards zero.
    Numbers trunc() = |[x]| whole(x, |x| x.abs().floor());
    /// Rounds to the nearest whole number, ties to even.
    Numbers round() = |[x]| whole(x, |x| x.unary(UnaryOp::RoundEven));
}
