//! The values of a gradient rule, and the arithmetic on them.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use heapwise_backend::{Constant, DType, Dims, Scalar};

use super::Builder;
use crate::ops::{
    Cast, Elementwise, End, Function, MatMul, NumberPlaces, Reduction, Statistic, Where, WideMatMul,
};
use crate::{Number, Numbers, Op, Type, Value};

/// One value of a graph that is being written. Its operands must have one dtype, as a tensor's must.
#[derive(Clone, Copy)]
pub struct Var<'a> {
    pub(crate) builder: &'a Builder,
    pub(super) value: Value,
}

/// A further operand: a value, or a number that takes the dtype of the one it meets.
#[derive(Clone, Copy)]
pub enum Side<'a> {
    Var(Var<'a>),
    Float(f32),
    Integer(i64),
}

impl<'a> From<Var<'a>> for Side<'a> {
    fn from(var: Var<'a>) -> Self {
        Self::Var(var)
    }
}

impl From<f32> for Side<'_> {
    fn from(number: f32) -> Self {
        Self::Float(number)
    }
}

impl From<i64> for Side<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

/// The tensors and the numbers among some operands.
fn separate<'a>(sides: &[Side<'a>], dtype: DType) -> (Vec<Var<'a>>, Numbers, NumberPlaces) {
    let (mut vars, mut numbers, mut places) = (Vec::new(), Numbers::new(), NumberPlaces::default());
    for (place, &side) in sides.iter().enumerate() {
        let constant = match side {
            Side::Var(var) => {
                vars.push(var);
                continue;
            }
            Side::Float(number) => Constant(number.to_bits().into()),
            Side::Integer(number) => Scalar::from(dtype).constant(number),
        };
        numbers.push(Number::from(constant));
        places = places.with(place);
    }
    (vars, numbers, places)
}

macro_rules! functions {
    ($($name:ident $function:ident($($other:ident)?)),*) => {$(
        pub(crate) fn $name(self $(, $other: impl Into<Side<'a>>)?) -> Self {
            self.call(Function::$function, &[$($other.into())?])
        }
    )*};
}

impl<'a> Var<'a> {
    pub(crate) fn ty(self) -> Type {
        self.builder.graph.borrow().type_of(self.value).clone()
    }

    pub(crate) fn dtype(self) -> DType {
        self.builder.graph.borrow().type_of(self.value).dtype
    }

    pub(crate) fn shape(self) -> Dims {
        self.builder.graph.borrow().type_of(self.value).lengths()
    }

    /// The first lengths of its shape.
    pub(crate) fn lengths<const N: usize>(self) -> [usize; N] {
        let shape = self.shape();
        std::array::from_fn(|axis| shape[axis])
    }

    pub(crate) fn elements(self) -> usize {
        self.builder.graph.borrow().type_of(self.value).elements()
    }

    /// The first result of an op on it.
    pub(crate) fn then(self, op: impl Op) -> Self {
        self.builder.one(op, &[self], &[])
    }

    /// The same, with further operands.
    pub(crate) fn with(self, op: impl Op, others: &[Self]) -> Self {
        self.builder.one(op, &[&[self], others].concat(), &[])
    }

    pub(crate) fn zeros_like(self) -> Self {
        self.builder.zeros(self.dtype(), &self.shape())
    }

    pub(crate) fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.then(Cast(dtype)) }
    }

    pub(crate) fn f32(self) -> Self {
        self.cast(DType::F32)
    }

    pub(crate) fn call(self, function: Function, others: &[Side<'a>]) -> Self {
        let (vars, numbers, places) = separate(&[&[self.into()], others].concat(), self.dtype());
        self.builder.one(Elementwise { function, numbers: places }, &vars, &numbers)
    }

    functions!(
        abs Abs(), sign Sign(), floor Floor(), square Square(), rsqrt Rsqrt(), exp Exp(), log Log(),
        sin Sin(), cos Cos(), sinh Sinh(), cosh Cosh(), tanh Tanh(), erf Erf(), sigmoid Sigmoid(),
        is_nan Isnan(), pow Pow(other), hypot Hypot(other), floor_divide FloorDivide(other),
        trunc_divide TruncDivide(other), remainder Remainder(other), minimum Minimum(other),
        maximum Maximum(other), equals Equal(other), less Less(other), greater Greater(other),
        at_most LessEqual(other), at_least GreaterEqual(other)
    );

    /// This value, but `other` where a condition holds. Unlike a product with 0, it stops a NaN.
    pub(crate) fn unless(self, condition: Self, other: impl Into<Side<'a>>) -> Self {
        let dtype = self.dtype();
        let (vars, numbers, places) =
            separate(&[condition.into(), other.into(), self.into()], dtype);
        self.builder.one(Where { dtype, numbers: places }, &vars, &numbers)
    }

    /// This value where a condition holds, and else 0.
    pub(crate) fn only(self, condition: Self) -> Self {
        let dtype = self.dtype();
        let (vars, numbers, places) = separate(&[condition.into(), self.into(), 0.into()], dtype);
        self.builder.one(Where { dtype, numbers: places }, &vars, &numbers)
    }

    /// The axes keep length 1, here and in the other reductions.
    pub(crate) fn reduce(self, statistic: Statistic, axes: &[usize]) -> Self {
        self.then(Reduction { statistic, axes: axes.into(), keepdims: true })
    }

    pub(crate) fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Statistic::Sum, axes)
    }

    pub(crate) fn mean(self, axes: &[usize]) -> Self {
        self.reduce(Statistic::Mean, axes)
    }

    /// The index of the first NaN, or else of the first greatest element.
    pub(crate) fn argmax(self, axis: usize) -> Self {
        self.reduce(Statistic::IndexOf(End::Greatest), &[axis])
    }

    /// Undoes a broadcast from this shape, in f32.
    pub(crate) fn sum_to(self, shape: &[usize]) -> Self {
        let own = self.shape();
        let wanted =
            |axis: usize| (shape.len() + axis).checked_sub(own.len()).map_or(1, |at| shape[at]);
        let axes = Dims::from_iter((0..own.len()).filter(|&axis| own[axis] != wanted(axis)));
        if axes.is_empty() { self } else { self.f32().sum(&axes) }.reshape(shape)
    }

    /// A matrix product whose sums are rounded only to `dtype`.
    pub(crate) fn matmul(self, other: Self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            return self.with(MatMul, &[other]);
        }
        self.with(WideMatMul, &[other]).cast(dtype)
    }
}

impl Neg for Var<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.call(Function::Negative, &[])
    }
}

impl Not for Var<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.call(Function::LogicalNot, &[])
    }
}

impl<'a> Sub<Var<'a>> for f32 {
    type Output = Var<'a>;

    fn sub(self, other: Var<'a>) -> Var<'a> {
        -other + self
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<'a, Other: Into<Side<'a>>> $trait<Other> for Var<'a> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.call(Function::$function, &[other.into()])
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand LogicalAnd,
    BitOr bitor LogicalOr
);
