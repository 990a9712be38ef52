//! The values of an expression, and the arithmetic that backends do on them.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use heapwise_backend::{BinaryOp, Constant, Function, NodeId, Op, Scalar, UnaryOp};

use super::ExprBuilder;
use heapwise_backend::DType;

pub(super) const SIGN: i64 = 1 << 31;

/// One value of an expression.
#[derive(Clone, Copy)]
pub struct ExprRef<'a> {
    pub(super) builder: &'a ExprBuilder,
    pub(super) id: NodeId,
    pub scalar: Scalar,
    /// A dtype that is known to hold the value.
    pub(super) fits: DType,
}

/// The other side of an op: a term, or a number that is written into the expression in its type.
pub trait Beside<'a> {
    fn beside(self, term: ExprRef<'a>) -> ExprRef<'a>;
}

impl<'a> Beside<'a> for ExprRef<'a> {
    fn beside(self, _: ExprRef<'a>) -> ExprRef<'a> {
        self
    }
}

impl<'a> Beside<'a> for f32 {
    fn beside(self, term: ExprRef<'a>) -> ExprRef<'a> {
        term.builder.node(Op::Literal(Constant(self.to_bits().into())), Scalar::F32)
    }
}

impl<'a> Beside<'a> for i64 {
    fn beside(self, term: ExprRef<'a>) -> ExprRef<'a> {
        term.builder.node(Op::Literal(term.scalar.constant(self)), term.scalar)
    }
}

impl<'a> ExprRef<'a> {
    /// A number of this term's type.
    pub fn number(self, value: impl Beside<'a>) -> Self {
        value.beside(self)
    }

    pub(super) fn fitting(self, fits: DType) -> Self {
        Self { fits, ..self }
    }

    /// Whether it is known to be 0 or 1.
    pub fn is_bool(self) -> bool {
        self.fits == DType::Bool
    }

    pub fn cast(self, scalar: Scalar) -> Self {
        if scalar == self.scalar { self } else { self.builder.node(Op::Cast(self.id), scalar) }
    }

    /// The value as `astype` converts it, short of the rounding to 16 bits, which a store does.
    pub fn convert(self, dtype: DType) -> Self {
        let converted = match dtype.integer_range().filter(|_| dtype.size() < 4) {
            _ if dtype == self.fits => self,
            _ if dtype == DType::Bool => !self.equals(0),
            Some([least, most]) if self.scalar == Scalar::F32 => {
                self.maximum(least).minimum(most).cast(dtype.into())
            }
            Some([0, most]) => self.cast(Scalar::U32) & most,
            Some([least, most]) => ((self.cast(Scalar::I32) & (most - least)) ^ -least) - -least,
            None => self.cast(dtype.into()),
        };
        converted.fitting(dtype)
    }

    /// The same 32 bits as another type.
    pub fn bits(self, scalar: Scalar) -> Self {
        self.builder.node(Op::Bits(self.id), scalar)
    }

    /// Tells backends which function this value is.
    pub(super) fn named(self, function: Function, arguments: [Self; 2]) -> Self {
        self.builder.node(Op::Named(function, self.id, arguments.map(|own| own.id)), self.scalar)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.builder.node(Op::Unary(op, self.id), Scalar::F32)
    }

    pub fn binary(self, op: BinaryOp, other: impl Beside<'a>) -> Self {
        let other = other.beside(self);
        let node = |scalar| self.builder.node(Op::Binary(op, self.id, other.id), scalar);
        match op {
            BinaryOp::Less | BinaryOp::Equal => node(Scalar::U32).fitting(DType::Bool),
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Max
                if self.fits == other.fits =>
            {
                node(self.scalar).fitting(self.fits)
            }
            _ => node(self.scalar),
        }
    }

    pub fn equals(self, other: impl Beside<'a>) -> Self {
        self.binary(BinaryOp::Equal, other)
    }

    pub fn less(self, other: impl Beside<'a>) -> Self {
        self.binary(BinaryOp::Less, other)
    }

    pub fn greater(self, other: impl Beside<'a>) -> Self {
        other.beside(self).less(self)
    }

    /// The larger, or NaN if either is.
    pub fn maximum(self, other: impl Beside<'a>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    /// The smaller, or NaN if either is.
    pub fn minimum(self, other: impl Beside<'a>) -> Self {
        let other = other.beside(self);
        let least = self.mirrored().maximum(other.mirrored()).mirrored();
        if self.scalar == Scalar::F32 {
            least.named(Function::Minimum, [self, other])
        } else {
            least
        }
    }

    /// A value whose order is the reverse. Done twice, it gives the value back.
    pub fn mirrored(self) -> Self {
        if self.scalar == Scalar::F32 { -self } else { self ^ -1 }
    }

    /// `yes` where this comparison holds, else `no`.
    pub fn select(self, yes: Self, no: Self) -> Self {
        let chosen = self.builder.node(Op::Select(self.id, yes.id, no.id), yes.scalar);
        if yes.fits == no.fits { chosen.fitting(yes.fits) } else { chosen }
    }

    /// This value, but `other` where a comparison holds.
    pub fn unless(self, comparison: Self, other: impl Beside<'a>) -> Self {
        comparison.select(other.beside(self), self)
    }
}

impl Neg for ExprRef<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        match self.scalar {
            Scalar::F32 => (self.bits(Scalar::U32) ^ SIGN).bits(Scalar::F32),
            _ => self.number(0) - self,
        }
    }
}

/// The opposite of a comparison.
impl Not for ExprRef<'_> {
    type Output = Self;

    fn not(self) -> Self {
        (self ^ 1).fitting(DType::Bool)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, Other: Beside<'a>> $trait<Other> for ExprRef<'a> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
);
