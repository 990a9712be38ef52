//! Casts and arithmetic.

use heapwise_core::DType;

use super::array::common_shape;
use super::{Array, Estimate, Number, Result, noise};

/// The right side of arithmetic: an array or a number.
pub trait Operand {
    fn into_array(self, dtype: DType) -> Array;
}

impl Operand for &Array {
    fn into_array(self, _: DType) -> Array {
        self.clone()
    }
}

impl Operand for f64 {
    fn into_array(self, dtype: DType) -> Array {
        Array::from_reals(dtype, &[], [Estimate::exact(self)])
    }
}

impl Operand for i64 {
    fn into_array(self, dtype: DType) -> Array {
        Array::new(dtype, &[], [cast(Number::Integer(self), dtype)])
    }
}

impl Array {
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        let stored = |number| match number {
            Number::Real(real) => Number::Real(real.maybe_rounded(self.dtype())),
            other => other,
        };
        let elements = self.elements.iter().map(|&number| cast(stored(number), dtype));
        Ok(Self::new(dtype, self.shape(), elements))
    }

    pub fn add(&self, other: impl Operand) -> Result<Self> {
        self.combine(other, |a, b| a + b, i64::wrapping_add)
    }

    pub fn subtract(&self, other: impl Operand) -> Result<Self> {
        self.combine(other, |a, b| a - b, i64::wrapping_sub)
    }

    pub fn multiply(&self, other: impl Operand) -> Result<Self> {
        self.combine(other, |a, b| a * b, i64::wrapping_mul)
    }

    pub fn divide(&self, other: impl Operand) -> Result<Self> {
        self.combine(other, |a, b| a / b, |_, _| panic!("divide is for floats"))
    }

    fn combine(
        &self,
        other: impl Operand,
        on_reals: fn(Estimate, Estimate) -> Estimate,
        on_integers: fn(i64, i64) -> i64,
    ) -> Result<Self> {
        let dtype = self.dtype();
        let other = other.into_array(dtype);
        let shape = common_shape(self.shape(), other.shape());
        let (left, right) = (self.broadcast_to(&shape)?, other.broadcast_to(&shape)?);
        let elements = left.elements.iter().zip(&right.elements).map(|(a, b)| {
            if dtype.is_float() {
                let [a, b] = [a, b].map(|number| number.real().maybe_rounded(dtype));
                Number::Real(on_reals(a, b).blur(noise::ARITHMETIC))
            } else {
                Number::wrapping(on_integers(a.integer(), b.integer()), dtype)
            }
        });
        Ok(Self::new(dtype, &shape, elements))
    }
}

/// Converts as Rust's `as` does. An integer reaches a 16-bit float by way of f32.
fn cast(number: Number, dtype: DType) -> Number {
    match (number, dtype) {
        (Number::Integer(value), _) if dtype.is_float() => {
            Number::Real(Estimate::nearest((value as f32).into(), dtype))
        }
        (Number::Integer(value), _) => Number::wrapping(value, dtype),
        (Number::Real(real), DType::I32) => Number::Integer((real.value as i32).into()),
        (Number::Real(real), DType::U32) => Number::Integer((real.value as u32).into()),
        (Number::Real(real), DType::I64) => Number::Integer(real.value as i64),
        (Number::Real(real), _) if real.is_exact() || !real.value.is_finite() => {
            Number::Real(Estimate::nearest(real.value, dtype))
        }
        (inexact, _) => inexact,
    }
}
