//! Comparisons, logic, bits and choice.

use heapwise_backend::{BinaryOp, Dims, Scalar};

use super::Operand;
use super::elementwise::Side;
use super::elementwise::elementwise;
use super::number::sealed::Literal;
use crate::runtime::{Call, Takes};
use crate::{DType, Result, Tensor};

elementwise! {
    test:
    /// `self == other`, as bool. Each comparison first rounds a number to the tensor's dtype.
    Any equal(other) = |[a, b]| a.equals(b);
    /// `self != other`, which holds if either is NaN.
    Any not_equal(other) = |[a, b]| !a.equals(b);
    /// `self < other`.
    Any less(other) = |[a, b]| a.less(b);
    /// `self <= other`.
    Any less_equal(other) = |[a, b]| a.less(b) | a.equals(b);
    /// `self > other`.
    Any greater(other) = |[a, b]| a.greater(b);
    /// `self >= other`.
    Any greater_equal(other) = |[a, b]| a.greater(b) | a.equals(b);
    /// Whether each element is NaN.
    Numbers isnan() = |[x]| x.is_nan();
    /// Whether each element is an infinity.
    Numbers isinf() = |[x]| x.cast(Scalar::F32).is_infinite();
    /// Whether each element is neither NaN nor an infinity.
    Numbers isfinite() = |[x]| x.cast(Scalar::F32).is_finite();
    /// Whether the sign bit is set, as it is in -0.
    Floats signbit() = |[x]| x.sign_bit();
}

elementwise! {
    new:
    /// Whether both are true.
    Bool logical_and(other) = |[a, b]| a & b;
    /// Whether either is true.
    Bool logical_or(other) = |[a, b]| a | b;
    /// Whether just one is true.
    Bool logical_xor(other) = |[a, b]| a ^ b;
    /// Whether each is false.
    Bool logical_not() = |[x]| !x;
    /// `self & other`.
    Bits bitwise_and(other) = |[a, b]| a & b;
    /// `self | other`.
    Bits bitwise_or(other) = |[a, b]| a | b;
    /// `self ^ other`.
    Bits bitwise_xor(other) = |[a, b]| a ^ b;
    /// `!self`.
    Bits bitwise_invert() = |[x]| if x.is_bool() { !x } else { x.mirrored() };
    /// `self << count`. A count that is negative or past the width gives 0.
    Integers bitwise_left_shift(count) = |[x, count]| x.shift(BinaryOp::ShiftLeft, count);
    /// `self >> count`, which keeps a sign. A count that is negative or past the width leaves
    /// only that.
    Integers bitwise_right_shift(count) = |[x, count]| x.shift(BinaryOp::ShiftRight, count);
}

impl Tensor {
    /// `yes` where this bool tensor is true, and `no` elsewhere. Two numbers give i64 if both are
    /// integers, and else f32.
    pub fn r#where(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        let sides = [yes.side(), no.side()];
        let tensors = sides.iter().filter_map(|side| side.tensor());
        let operands = Vec::from_iter([self].into_iter().chain(tensors));
        let mut call = Call::new("where", &operands)?;
        call.require_dtype(Takes::Bool, self.dtype)?;
        let are_whole = sides.iter().all(|side| matches!(side, Side::Number(Literal::Integer(_))));
        let of_numbers = if are_whole { DType::I64 } else { DType::F32 };
        let dtype = operands.get(1).map_or(of_numbers, |tensor| tensor.dtype);
        let (condition, mut shape) = (call.input(self), Dims::from(self.shape()));
        let yes = sides[0].resolve(&mut call, dtype, &mut shape)?;
        let no = sides[1].resolve(&mut call, dtype, &mut shape)?;
        call.require_shape(&shape)?;
        let out = call
            .graph
            .compute(dtype, &shape, |f| f.load(&condition).select(yes.term(f), no.term(f)));
        call.finish_one(out)
    }
}
