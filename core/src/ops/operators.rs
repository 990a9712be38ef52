//! Rust's operators. Each gives a `Result`, which the next operator takes beside a tensor.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use heapwise_graph::ops::Function;

use super::Operand;
use super::elementwise::apply;
use super::elementwise::sealed::Sealed;
use crate::{Result, Tensor};

/// Implements an operator for a tensor, owned or borrowed, beside an operand or a `Result`.
macro_rules! binary {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        binary!($trait $method $op for Tensor);
        binary!($trait $method $op for &Tensor);
    )*};
    ($trait:ident $method:ident $op:ident for $tensor:ty) => {
        impl<Other: Operand> $trait<Other> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, other: Other) -> Result<Tensor> {
                Tensor::$op(&self, other)
            }
        }

        impl $trait<Result<Tensor>> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, other: Result<Tensor>) -> Result<Tensor> {
                Tensor::$op(&self, other?)
            }
        }

        impl $trait<$tensor> for Result<Tensor> {
            type Output = Self;

            fn $method(self, other: $tensor) -> Self {
                Tensor::$op(&self?, other)
            }
        }
    };
}

// `%` is the remainder that Rust's own numbers give.
binary!(
    Add add add, Sub sub subtract, Mul mul multiply, Div div divide, Rem rem fmod,
    BitAnd bitand bitwise_and, BitOr bitor bitwise_or, BitXor bitxor bitwise_xor,
    Shl shl bitwise_left_shift, Shr shr bitwise_right_shift
);

/// Implements an operator with a number on its left. One float and one integer type have it, so
/// that the type of a literal can be inferred.
macro_rules! after_a_number {
    ($($trait:ident $method:ident $function:ident;)*) => {$(
        after_a_number!(@each $trait $method $function;
            f64: Tensor, f64: &Tensor, i64: Tensor, i64: &Tensor);
    )*};
    (@each $trait:ident $method:ident $function:ident;
        $($number:ty: $tensor:ty),*) => {$(
        impl $trait<$tensor> for $number {
            type Output = Result<Tensor>;

            fn $method(self, tensor: $tensor) -> Result<Tensor> {
                apply(Function::$function, &[self.side(), tensor.side()])
            }
        }
    )*};
}

after_a_number! {
    Add add Add;
    Sub sub Subtract;
    Mul mul Multiply;
    Div div Divide;
    Rem rem Fmod;
}

macro_rules! unary {
    ($($trait:ident $method:ident $op:ident for $tensor:ty),*) => {$(
        impl $trait for $tensor {
            type Output = Result<Tensor>;

            fn $method(self) -> Result<Tensor> {
                self.$op()
            }
        }
    )*};
}

unary!(
    Neg neg negative for Tensor, Neg neg negative for &Tensor,
    Not not bitwise_invert for Tensor, Not not bitwise_invert for &Tensor
);
