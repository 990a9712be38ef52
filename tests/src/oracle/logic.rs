//! Comparisons, logic, bits and choice.

use std::cmp::Ordering::{Equal, Greater, Less};

use heapwise_core::DType::{self, Bool};

use super::array::common_shape;
use super::elementwise::Operand;
use super::{Array, Number, Result};

macro_rules! comparisons {
    ($($name:ident: $holds:pat,)*) => {
        impl Array {$(
            pub fn $name(&self, other: impl Operand) -> Result<Self> {
                self.zip(other, Bool, |a, b| Number::truth(matches!(a.compare(b), $holds)))
            }
        )*}
    };
}

comparisons! {
    equal: Some(Equal),
    not_equal: None | Some(Less | Greater),
    less: Some(Less),
    less_equal: Some(Less | Equal),
    greater: Some(Greater),
    greater_equal: Some(Greater | Equal),
}

macro_rules! bits {
    ($($name:ident: $combine:expr,)*) => {
        impl Array {$(
            pub fn $name(&self, other: impl Operand) -> Result<Self> {
                self.zip_integers(other, $combine)
            }
        )*}
    };
}

bits! {
    logical_and: |a, b| a & b,
    logical_or: |a, b| a | b,
    logical_xor: |a, b| a ^ b,
    bitwise_and: |a, b| a & b,
    bitwise_or: |a, b| a | b,
    bitwise_xor: |a, b| a ^ b,
    bitwise_left_shift: |a, count| if (0..64).contains(&count) { a << count } else { 0 },
    bitwise_right_shift: |a, count| a >> if (0..64).contains(&count) { count } else { 64 },
}

impl Array {
    fn test(&self, holds: fn(f64) -> bool) -> Result<Self> {
        self.astype(DType::F32)?.each(Bool, |x| Number::truth(holds(x.real().value)))
    }

    pub fn isnan(&self) -> Result<Self> {
        self.test(f64::is_nan)
    }

    pub fn isinf(&self) -> Result<Self> {
        self.test(f64::is_infinite)
    }

    pub fn isfinite(&self) -> Result<Self> {
        self.test(f64::is_finite)
    }

    pub fn signbit(&self) -> Result<Self> {
        self.test(f64::is_sign_negative)
    }

    pub fn logical_not(&self) -> Result<Self> {
        self.bitwise_invert()
    }

    pub fn bitwise_invert(&self) -> Result<Self> {
        self.each(self.dtype(), |x| Number::wrapping(!x.integer(), self.dtype()))
    }

    pub fn r#where(&self, yes: &Self, no: impl Operand) -> Result<Self> {
        let (dtype, no) = (yes.dtype(), no.into_array(yes.dtype()));
        let shape = common_shape(&common_shape(self.shape(), yes.shape()), no.shape());
        let [Ok(condition), Ok(yes), Ok(no)] = [self, yes, &no].map(|x| x.broadcast_to(&shape));
        let choose =
            |index: &[usize]| if condition.at(index).is_zero() { &no } else { &yes }.at(index);
        Ok(Self::from_fn(dtype, &shape, choose))
    }
}
