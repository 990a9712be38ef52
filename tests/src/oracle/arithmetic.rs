//! Arithmetic on floats and integers.

use std::cmp::Ordering::{Greater, Less};

use super::elementwise::Operand;
use super::{Array, Estimate, Number, Result, noise};

/// The quotient and the remainder of a division that rounds down, or else towards zero.
fn divide_reals(a: f64, b: f64, rounds_down: bool) -> [Estimate; 2] {
    let mut remainder = a % b;
    let mut quotient = if remainder.is_nan() { a / b } else { ((a - remainder) / b).round() };
    if rounds_down && remainder * b < 0.0 {
        (quotient, remainder) = (quotient - 1.0, remainder + b);
    }
    [(quotient, noise::DIVISION), (remainder, noise::ARITHMETIC)]
        .map(|(value, error)| Estimate::exact(value).apply(|x| x, error))
}

fn divide_integers(a: i128, b: i128, rounds_down: bool) -> [i128; 2] {
    let Some(quotient) = a.checked_div(b) else { return [0, 0] };
    let quotient = quotient - i128::from(rounds_down && a % b * b < 0);
    [quotient, a - quotient * b]
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    match exponent {
        ..0 if base.abs() == 1 => integer_power(base, -exponent),
        ..0 => 0,
        0 => 1,
        _ => integer_power(base.wrapping_mul(base), exponent / 2)
            .wrapping_mul(if exponent % 2 == 1 { base } else { 1 }),
    }
}

impl Array {
    fn arithmetic(
        &self,
        other: impl Operand,
        on_reals: impl Fn(Estimate, Estimate) -> Estimate,
        on_integers: impl Fn(i128, i128) -> i128,
    ) -> Result<Self> {
        match self.dtype().is_float() {
            true => self.zip_reals(other, |a, b| on_reals(a, b).blur(noise::ARITHMETIC)),
            false => self.zip_integers(other, on_integers),
        }
    }

    pub fn add(&self, other: impl Operand) -> Result<Self> {
        self.arithmetic(other, |a, b| a + b, |a, b| a + b)
    }

    pub fn subtract(&self, other: impl Operand) -> Result<Self> {
        self.arithmetic(other, |a, b| a - b, |a, b| a - b)
    }

    pub fn multiply(&self, other: impl Operand) -> Result<Self> {
        self.arithmetic(other, |a, b| a * b, |a, b| a * b)
    }

    pub fn divide(&self, other: impl Operand) -> Result<Self> {
        self.zip_reals(other, |a, b| (a / b).blur(noise::ARITHMETIC))
    }

    /// `part` is 0 for the quotient and 1 for the remainder.
    fn division(&self, other: impl Operand, rounds_down: bool, part: usize) -> Result<Self> {
        self.arithmetic(
            other,
            |a, b| divide_reals(a.value, b.value, rounds_down)[part],
            |a, b| divide_integers(a, b, rounds_down)[part],
        )
    }

    pub fn floor_divide(&self, other: impl Operand) -> Result<Self> {
        self.division(other, true, 0)
    }

    pub fn remainder(&self, other: impl Operand) -> Result<Self> {
        self.division(other, true, 1)
    }

    pub fn trunc_divide(&self, other: impl Operand) -> Result<Self> {
        self.division(other, false, 0)
    }

    pub fn fmod(&self, other: impl Operand) -> Result<Self> {
        self.division(other, false, 1)
    }

    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        let power = |base: Estimate, Estimate { value, .. }| {
            base.apply(|x| x.powf(value), noise::ARITHMETIC)
        };
        self.arithmetic(exponent, power, integer_power)
    }

    pub fn maximum(&self, other: impl Operand) -> Result<Self> {
        self.zip(other, self.dtype(), |a, b| a.extreme(b, Greater))
    }

    pub fn minimum(&self, other: impl Operand) -> Result<Self> {
        self.zip(other, self.dtype(), |a, b| a.extreme(b, Less))
    }

    pub fn clip(&self, min: impl Operand, max: impl Operand) -> Result<Self> {
        self.maximum(min)?.minimum(max)
    }

    pub fn copysign(&self, other: impl Operand) -> Result<Self> {
        self.zip_reals(other, |a, b| Estimate { value: a.value.copysign(b.value), ..a })
    }

    pub fn nextafter(&self, other: impl Operand) -> Result<Self> {
        self.zip_reals(other, |a, b| {
            Estimate::exact(super::estimate::neighbour(a.value, b.value, self.dtype()))
        })
    }

    pub fn square(&self) -> Result<Self> {
        match self.dtype().is_float() {
            true => self.function(|x| x * x, |_| noise::ARITHMETIC),
            false => self.multiply(self),
        }
    }

    /// A change that adds no error.
    fn exactly(&self, on_reals: fn(f64) -> f64, on_integers: fn(i64) -> i64) -> Result<Self> {
        self.each(self.dtype(), |number| match number {
            Number::Real(real) => Number::Real(Estimate { value: on_reals(real.value), ..real }),
            _ => Number::wrapping(on_integers(number.integer()), self.dtype()),
        })
    }

    pub fn negative(&self) -> Result<Self> {
        self.exactly(|x| -x, i64::wrapping_neg)
    }

    pub fn abs(&self) -> Result<Self> {
        self.exactly(f64::abs, i64::wrapping_abs)
    }

    pub fn sign(&self) -> Result<Self> {
        self.exactly(|x| if x == 0.0 { x } else { x.signum() }, i64::signum)
    }

    pub fn floor(&self) -> Result<Self> {
        self.exactly(f64::floor, |n| n)
    }

    pub fn ceil(&self) -> Result<Self> {
        self.exactly(f64::ceil, |n| n)
    }

    pub fn trunc(&self) -> Result<Self> {
        self.exactly(f64::trunc, |n| n)
    }

    pub fn round(&self) -> Result<Self> {
        self.exactly(f64::round_ties_even, |n| n)
    }
}
