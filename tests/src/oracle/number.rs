//! The elements of the oracle's arrays.

use std::cmp::Ordering;

use heapwise_core::DType;

use super::Estimate;

/// One element of an array.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i64),
    Real(Estimate),
    /// Right backends may differ here, as when two tokens all but tie.
    Undecided,
}

impl Number {
    /// The low bits of `value`, read as the integer type `dtype`.
    pub fn wrapping(value: i64, dtype: DType) -> Self {
        Self::Integer(match dtype {
            DType::I32 => (value as i32).into(),
            DType::U32 => (value as u32).into(),
            DType::I16 => (value as i16).into(),
            DType::U16 => (value as u16).into(),
            DType::I8 => (value as i8).into(),
            DType::U8 => (value as u8).into(),
            DType::Bool => value & 1,
            _ => value,
        })
    }

    pub fn zero(dtype: DType) -> Self {
        if dtype.is_float() { Self::Real(Estimate::exact(0.0)) } else { Self::Integer(0) }
    }

    pub fn integer(self) -> i64 {
        let Self::Integer(value) = self else { panic!("{self:?} is not an integer") };
        value
    }

    pub fn real(self) -> Estimate {
        let Self::Real(estimate) = self else { panic!("{self:?} is not a float") };
        estimate
    }

    /// As a later op may read it from an array of `dtype`.
    pub fn stored(self, dtype: DType) -> Self {
        match self {
            Self::Real(real) => Self::Real(real.maybe_rounded(dtype)),
            other => other,
        }
    }

    /// `None` if either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match self {
            Self::Real(real) => real.value.partial_cmp(&other.real().value),
            _ => Some(self.integer().cmp(&other.integer())),
        }
    }

    pub fn is_nan(self) -> bool {
        self.compare(self).is_none()
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Integer(0) | Self::Real(Estimate { value: 0.0, .. }))
    }

    pub fn truth(holds: bool) -> Self {
        Self::Integer(holds.into())
    }

    /// Whichever lies further towards `end`, or NaN if either is.
    pub fn extreme(self, other: Self, end: Ordering) -> Self {
        let winner = if other.is_nan() || other.compare(self) == Some(end) { other } else { self };
        let Self::Real(Estimate { value, .. }) = winner else { return winner };
        let winner = Estimate { value, variance: self.real().variance.max(other.real().variance) };
        // Either of two zeros may win.
        Self::Real(if value == 0.0 { winner.blur(0.0) } else { winner })
    }
}
