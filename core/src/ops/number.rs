//! Numbers as arguments of ops.

use half::{bf16, f16};
use heapwise_backend::Constant;
use heapwise_graph::{self as graph, check};

use crate::runtime::OpContext;
use crate::{DType, Length, Result};

/// A Rust number or a [`Length`], which takes the dtype of the tensor that it meets. An integer
/// dtype must hold it exactly.
pub trait Number: Copy + sealed::Sealed {}

/// Any [`Number`], for bindings.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Float(f64),
    Integer(i64),
    /// What [`Length::get`] gives.
    Length(usize),
}

pub(super) mod sealed {
    pub trait Sealed {
        fn literal(self) -> super::Literal;
    }
}

macro_rules! numbers {
    ($($rust:ty => $kind:ident),*) => {$(
        impl Number for $rust {}
        impl sealed::Sealed for $rust {
            fn literal(self) -> Literal {
                Literal::$kind(self.into())
            }
        }
    )*};
}

numbers!(f32 => Float, f64 => Float, i32 => Integer, i64 => Integer, u32 => Integer, i16 => Integer, u16 => Integer, i8 => Integer, u8 => Integer, bool => Integer);

impl Number for Length {}
impl sealed::Sealed for Length {
    fn literal(self) -> Literal {
        Literal::Length(self.get())
    }
}

impl Number for Literal {}
impl sealed::Sealed for Literal {
    fn literal(self) -> Literal {
        self
    }
}

/// The number of a length that an op cannot leave symbolic. A trace then holds only at that number.
pub(crate) fn specialized(length: usize) -> usize {
    Length::from(length).specialize()
}

impl Literal {
    /// Its value, or that in the traced example.
    pub(super) fn float(self) -> f64 {
        match self {
            Self::Float(float) => float,
            Self::Integer(integer) => integer as f64,
            Self::Length(length) => Length::from(length).example() as f64,
        }
    }

    /// As [`float`](Self::float), if it is a whole number.
    fn whole(self) -> Option<i128> {
        match self {
            Self::Float(float) => (float.fract() == 0.0).then_some(float as i128),
            Self::Integer(integer) => Some(integer.into()),
            Self::Length(length) => Some(Length::from(length).example() as i128),
        }
    }

    pub(super) fn is_symbolic(self) -> bool {
        matches!(self, Self::Length(length) if Length::is_placeholder(length))
    }

    pub(super) fn specialize(self) -> Self {
        if let Self::Length(length) = self { Self::Length(specialized(length)) } else { self }
    }

    /// The number as a tensor of `dtype` would hold it, so that the two can be equal.
    pub(super) fn rounded(self, context: &OpContext<'_>, dtype: DType) -> Result<Self> {
        let (digits, round): (u32, fn(f32) -> f64) = match dtype {
            DType::F16 => (f16::MANTISSA_DIGITS, |float| f16::from_f32(float).into()),
            DType::BF16 => (bf16::MANTISSA_DIGITS, |float| bf16::from_f32(float).into()),
            _ => return Ok(self),
        };
        match self {
            // It needs no rounding, and so may stay symbolic.
            Self::Length(length) if Length::from(length).less(1usize << digits) => return Ok(self),
            Self::Length(length) => context.dim(length).map(drop)?,
            Self::Float(_) | Self::Integer(_) => context.check_number(self.float())?,
        }
        Ok(Self::Float(round(self.specialize().float() as f32)))
    }

    /// The number as an operand of an op on `dtype`.
    pub(super) fn resolve(self, context: &OpContext<'_>, dtype: DType) -> Result<graph::Number> {
        let Self::Length(length) = self else {
            context.check_number(self.float())?;
            return self.constant(context, dtype).map(Into::into);
        };
        let dim = context.dim(length)?;
        let constant = self.constant(context, dtype)?;
        let first_too_large: Option<usize> = match dtype {
            DType::Bool => Some(2),
            _ => dtype
                .integer_range()
                .filter(|_| dtype.size() < 4)
                .map(|[_, most]| most as usize + 1),
        };
        // The guard refuses the lengths that would wrap.
        let fits = first_too_large.is_none_or(|end| Length::from(length).less(end));
        Ok(match dim.is_symbolic() && fits {
            true => graph::Number::Length(dim, dtype.into()),
            false => constant.into(),
        })
    }

    /// The number as an expression on `dtype` holds it.
    pub(super) fn constant(self, context: &OpContext<'_>, dtype: DType) -> Result<Constant> {
        let float = self.float();
        let whole = || self.whole();
        let bits = match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Some((float as f32).to_bits().into()),
            DType::Bool => whole().filter(|n| (0..=1).contains(n)).map(|n| n as u64),
            _ => match dtype.integer_range() {
                Some([least, most]) => (whole().and_then(|n| i64::try_from(n).ok()))
                    .filter(|n| (least..=most).contains(n))
                    .map(|n| heapwise_backend::Scalar::from(dtype).constant(n).0),
                None => context.check(check::plain(dtype)).map(|()| None)?,
            },
        };
        bits.map(Constant).ok_or_else(|| {
            context.invalid(format_args!(
                "{dtype} cannot hold {float}; convert the tensor with `astype`"
            ))
        })
    }
}
