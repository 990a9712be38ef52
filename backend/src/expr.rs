//! The expression of an elementwise kernel, from which backends generate code.

use crate::DType;

/// A type that expressions compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// Holds every floating-point dtype. A store rounds to nearest, ties to even.
    F32,
    /// Wraps on overflow. Also holds an i16 or an i8, of which a store keeps the low bits.
    I32,
    /// Wraps on overflow, and keeps all 64 bits on a device without such integers.
    I64,
    /// Wraps on overflow. Also holds a u16, a u8, and the 0 or 1 of a bool or a comparison.
    U32,
}

impl From<DType> for Scalar {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Self::F32,
            DType::I32 | DType::I16 | DType::I8 => Self::I32,
            DType::I64 => Self::I64,
            // Quantised elements are in no expression but a copy, which planning turns into one of bytes.
            _ => Self::U32,
        }
    }
}

impl Scalar {
    /// The dtype that holds every value of it.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::U32 => DType::U32,
        }
    }

    /// The nearest `F32` to a whole number, or its low bits.
    pub fn constant(self, value: i64) -> Constant {
        Constant(match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::I32 | Self::U32 => (value as u32).into(),
            Self::I64 => value as u64,
        })
    }
}

/// The bits of a [`Scalar`], in the low half unless it is an `I64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Constant(pub u64);

/// A number that is the same at every index, and is no part of a compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Uniform {
    /// The plan holds it.
    Fixed(Constant),
    /// Each run gives it, at this place among its [arguments](crate::Executable::run).
    Argument(usize),
}

impl Uniform {
    /// Its value in a run with these arguments.
    pub fn value(self, arguments: &[Constant]) -> Constant {
        match self {
            Self::Fixed(constant) => constant,
            Self::Argument(index) => arguments[index],
        }
    }
}

impl From<Constant> for Uniform {
    fn from(constant: Constant) -> Self {
        Self::Fixed(constant)
    }
}

/// The position of a node in [`Expr::nodes`].
pub type NodeId = usize;

/// An expression. Each node refers to earlier ones, and the last is the result, whose type is the
/// [`Scalar`] of the output's dtype.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    /// The nodes, in an order in which they can be computed.
    pub nodes: Vec<Node>,
}

/// One value of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// How it is computed.
    pub op: Op,
    /// The type of the value.
    pub scalar: Scalar,
}

/// How a value is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The element of [`Map::inputs`](crate::Map::inputs)`[i]`.
    Input(usize),
    /// The element that one of [`Map::outputs`](super::Map::outputs) holds before it is written.
    Output(usize),
    /// The element number that [`Map::counters`](crate::Map::counters)`[i]` maps this index to,
    /// as a `U32` that wraps.
    Counter(usize),
    /// [`Map::constants`](crate::Map::constants)`[i]`, which is kept out of the expression so that
    /// one compiled kernel serves every value.
    Constant(usize),
    /// A number that is part of the expression.
    Literal(Constant),
    /// The same 32 bits as another type.
    Bits(NodeId),
    /// A conversion from another type, as Rust's `as` does it: floats truncate and saturate, NaN
    /// becomes 0, and integers wrap.
    Cast(NodeId),
    /// A function of an `F32`.
    Unary(UnaryOp, NodeId),
    /// A function of two values of one type.
    Binary(BinaryOp, NodeId, NodeId),
    /// The second value where the first, a `U32`, is not 0; else the third.
    Select(NodeId, NodeId, NodeId),
    /// The first value, which the nodes before it have computed as a function of the two others. A
    /// backend that has the function may compute that instead. One of a single value has it twice.
    Named(Function, NodeId, [NodeId; 2]),
}

/// A function of `F32`s that an expression spells out, with C's special cases and a relative error
/// of a few units in the last place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// The size of the first with the sign of the second.
    CopySign,
    /// The smaller, or NaN if either is. Of two equal ones, it is the second.
    Minimum,
    /// -1 or 1, or a zero or NaN as it is.
    Sign,
    /// `e^x - 1`.
    Expm1,
    /// `log(1 + x)`.
    Log1p,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `x * erfc(-x / √2) / 2`.
    Gelu,
    /// The angle of the point (second, first).
    Atan2,
    /// The first to the power of the second, which is exact if an f32 can hold it.
    Pow,
}

impl Function {
    /// A least-squares fit of `erfc(x) e^(x²) / t` in `2t - 1`, where `t = 2 / (2 + x)`, the highest
    /// power first. Its relative error is under 1e-7 for every x from 0.
    #[rustfmt::skip]
    pub const ERFC: [f32; 11] = [
        4.218_304e-5, -3.663_364_6e-5, -2.994_437_8e-4, 4.307_414_4e-4, 1.529_217_9e-3, -3.243_504_6e-3,
        -1.075_165_2e-2, 1.822_168_4e-2, 0.139_735_74, 0.343_580_3, 0.510_791_36,
    ];
}

impl Op {
    /// The same op on other nodes.
    pub fn renumbered(self, new: impl Fn(NodeId) -> NodeId) -> Self {
        match self {
            Self::Bits(x) => Self::Bits(new(x)),
            Self::Cast(x) => Self::Cast(new(x)),
            Self::Unary(op, x) => Self::Unary(op, new(x)),
            Self::Binary(op, a, b) => Self::Binary(op, new(a), new(b)),
            Self::Select(test, a, b) => Self::Select(new(test), new(a), new(b)),
            Self::Named(function, value, arguments) => {
                Self::Named(function, new(value), arguments.map(&new))
            }
            leaf => leaf,
        }
    }
}

/// A function of an `F32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// e^x, which is 0 at -∞.
    Exp,
    /// The natural logarithm, which is -∞ at 0, and keeps its relative accuracy near 1.
    Log,
    /// 1 / √x.
    Rsqrt,
    /// The sine, which keeps its relative accuracy at every finite angle, near its zeros too.
    Sin,
    /// The cosine, likewise.
    Cos,
    /// 1 / (1 + e^-x), which is 0 or 1, never NaN, far from zero.
    Sigmoid,
    /// √x.
    Sqrt,
    /// The greatest whole number that is not above x.
    Floor,
    /// The nearest whole number, ties to even.
    RoundEven,
    /// What a store as f16 would leave.
    ToF16,
    /// What a store as bf16 would leave.
    ToBf16,
}

/// A function of two values of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// a + b.
    Add,
    /// a - b.
    Sub,
    /// a * b.
    Mul,
    /// a / b. Integers truncate, and b is never 0, nor -1 under the least a.
    Div,
    /// The exact remainder of a truncating division, with the sign of a; for `F32` only.
    Rem,
    /// The larger, or NaN if either is.
    Max,
    /// a < b as a `U32`, which is 0 if either is NaN.
    Less,
    /// a == b as a `U32`, which is 0 if either is NaN.
    Equal,
    /// a & b, for integers.
    And,
    /// a | b, for integers.
    Or,
    /// a ^ b, for integers.
    Xor,
    /// a << b, for integers, with b from 0 to under their width.
    ShiftLeft,
    /// a >> b, likewise. It copies the sign of a signed type.
    ShiftRight,
}
