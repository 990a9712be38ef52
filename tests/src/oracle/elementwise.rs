//! Casts, and what the elementwise ops share.

use heapwise_core::DType;

use super::array::common_shape;
use super::{Array, Estimate, Number, Result};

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
        self.each(dtype, |number| cast(number, dtype))
    }

    pub(super) fn each(&self, dtype: DType, change: impl Fn(Number) -> Number) -> Result<Self> {
        let elements = self.elements.iter().map(|number| change(number.stored(self.dtype())));
        Ok(Self::new(dtype, self.shape(), elements))
    }

    /// Broadcasts the two, and combines their elements into `dtype`.
    pub(super) fn zip(
        &self,
        other: impl Operand,
        dtype: DType,
        combine: impl Fn(Number, Number) -> Number,
    ) -> Result<Self> {
        let other = other.into_array(self.dtype());
        let shape = common_shape(self.shape(), other.shape());
        let (left, right) = (self.broadcast_to(&shape)?, other.broadcast_to(&shape)?);
        let pairs = left.elements.iter().zip(&right.elements);
        let elements = pairs.map(|(a, b)| combine(a.stored(self.dtype()), b.stored(self.dtype())));
        Ok(Self::new(dtype, &shape, elements))
    }

    pub(super) fn zip_reals(
        &self,
        other: impl Operand,
        combine: impl Fn(Estimate, Estimate) -> Estimate,
    ) -> Result<Self> {
        self.zip(other, self.dtype(), |a, b| Number::Real(combine(a.real(), b.real())))
    }

    /// The result wraps.
    pub(super) fn zip_integers(
        &self,
        other: impl Operand,
        combine: impl Fn(i128, i128) -> i128,
    ) -> Result<Self> {
        let dtype = self.dtype();
        self.zip(other, dtype, |a, b| {
            Number::wrapping(combine(a.integer().into(), b.integer().into()) as i64, dtype)
        })
    }
}

/// Converts as Rust's `as` does. An integer reaches a 16-bit float by way of f32.
pub(super) fn cast(number: Number, dtype: DType) -> Number {
    match (number, dtype) {
        (_, DType::Bool) => Number::truth(!number.is_zero()),
        (Number::Integer(value), _) if dtype.is_float() => {
            Number::Real(Estimate::nearest((value as f32).into(), dtype))
        }
        (Number::Integer(value), _) => Number::wrapping(value, dtype),
        (Number::Real(real), DType::I32) => Number::Integer((real.value as i32).into()),
        (Number::Real(real), DType::U32) => Number::Integer((real.value as u32).into()),
        (Number::Real(real), DType::I16) => Number::Integer((real.value as i16).into()),
        (Number::Real(real), DType::U16) => Number::Integer((real.value as u16).into()),
        (Number::Real(real), DType::I8) => Number::Integer((real.value as i8).into()),
        (Number::Real(real), DType::U8) => Number::Integer((real.value as u8).into()),
        (Number::Real(real), DType::I64) => Number::Integer(real.value as i64),
        (Number::Real(real), _) if real.is_exact() || !real.value.is_finite() => {
            Number::Real(Estimate::nearest(real.value, dtype))
        }
        (inexact, _) => inexact,
    }
}
