//! Numbers as arguments of ops.

use heapwise_backend::Constant;

use crate::runtime::Site;
use crate::{DType, Result};

/// A Rust number that takes the dtype of the tensor that it meets. An integer dtype must hold it
/// exactly.
pub trait Number: Copy + sealed::Sealed {}

pub(super) mod sealed {
    #[derive(Clone, Copy)]
    pub enum Literal {
        Float(f64),
        Integer(i64),
    }

    pub trait Sealed {
        fn literal(self) -> Literal;
    }
}

use sealed::Literal;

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

numbers!(f32 => Float, f64 => Float, i32 => Integer, i64 => Integer, u32 => Integer, i8 => Integer, u8 => Integer, bool => Integer);

impl Literal {
    pub(super) fn float(self) -> f64 {
        match self {
            Self::Float(float) => float,
            Self::Integer(integer) => integer as f64,
        }
    }
}

/// The number as a formula on `dtype` holds it.
pub(super) fn constant(site: &Site<'_>, literal: Literal, dtype: DType) -> Result<Constant> {
    let (float, whole) = match literal {
        Literal::Float(float) => (float, (float.fract() == 0.0).then_some(float as i128)),
        Literal::Integer(integer) => (integer as f64, Some(integer.into())),
    };
    let bits = match dtype {
        DType::F32 | DType::F16 | DType::BF16 => Some((float as f32).to_bits().into()),
        DType::I32 => whole.and_then(|n| i32::try_from(n).ok()).map(|n| u64::from(n as u32)),
        DType::U32 => whole.and_then(|n| u32::try_from(n).ok()).map(u64::from),
        DType::I8 => {
            whole.and_then(|n| i8::try_from(n).ok()).map(|n| u64::from(i32::from(n) as u32))
        }
        DType::U8 => whole.and_then(|n| u8::try_from(n).ok()).map(u64::from),
        DType::Bool => whole.filter(|n| (0..=1).contains(n)).map(|n| n as u64),
        DType::I64 => whole.and_then(|n| i64::try_from(n).ok()).map(|n| n as u64),
        _ => site.require_plain(dtype).map(|()| None)?,
    };
    bits.map(Constant).ok_or_else(|| {
        site.invalid(format_args!("{dtype} cannot hold {float}; convert the tensor with `astype`"))
    })
}
