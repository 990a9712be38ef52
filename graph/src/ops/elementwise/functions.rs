//! The elementwise functions. A row of the table here is all that one needs: it becomes a method of
//! `Tensor`, and runs on every backend, fused with other ops and as the gate of a matmul.

use std::f32::consts::LOG10_E;

use heapwise_backend::UnaryOp::{self, Cos, Rsqrt, Sigmoid, Sin};
use heapwise_backend::{BinaryOp, Scalar};

use crate::check::DTypeClass;
use crate::expr::ExprRef;

/// Gives the table to a macro. A row is
/// `Variant method(further operands): dtypes -> Same or Bool = |operands| expression;`.
#[macro_export]
macro_rules! elementwise_functions {
    ($declare:ident) => {
        $declare! {
            /// `self + other`. Integers wrap, here and in every other op.
            Add add(other): Numbers -> Same = |[a, b]| a + b;
            /// `self - other`.
            Subtract subtract(other): Numbers -> Same = |[a, b]| a - b;
            /// `self * other`.
            Multiply multiply(other): Numbers -> Same = |[a, b]| a * b;
            /// `self / other`, for floats.
            Divide divide(other): Floats -> Same = |[a, b]| a / b;
            /// The quotient rounded down, as Python's `//`. An integer over 0 gives 0.
            FloorDivide floor_divide(other): Numbers -> Same = |[a, b]| a.divide_flooring(b).quotient;
            /// What [`floor_divide`](Self::floor_divide) leaves over, with the sign of `other`.
            Remainder remainder(other): Numbers -> Same = |[a, b]| a.divide_flooring(b).remainder;
            /// The quotient rounded towards zero, as Rust's `/` on integers. An integer over 0 gives 0.
            TruncDivide trunc_divide(other): Numbers -> Same = |[a, b]| a.divide_truncating(b).quotient;
            /// What [`trunc_divide`](Self::trunc_divide) leaves over, with the sign of `self`.
            Fmod fmod(other): Numbers -> Same = |[a, b]| a.divide_truncating(b).remainder;
            /// The larger, or NaN if either is.
            Maximum maximum(other): Any -> Same = |[a, b]| a.maximum(b);
            /// The smaller, or NaN if either is.
            Minimum minimum(other): Any -> Same = |[a, b]| a.minimum(b);
            /// Each element, raised to `min` and then lowered to `max`. NaN stays.
            Clip clip(min, max): Numbers -> Same = |[x, min, max]| x.maximum(min).minimum(max);
            /// The size of `self` with the sign of `other`.
            Copysign copysign(other): Floats -> Same = |[a, b]| a.copy_sign(b);
            /// `-self`.
            Negative negative(): Numbers -> Same = |[x]| -x;
            /// The size of each element.
            Abs abs(): Numbers -> Same = |[x]| x.abs();
            /// -1, 0 or 1, or NaN for NaN.
            Sign sign(): Numbers -> Same = |[x]| x.unless(x.greater(0), 1).unless(x.less(0), -1);
            /// `self * self`.
            Square square(): Numbers -> Same = |[x]| x * x;
            /// `1 / self`.
            Reciprocal reciprocal(): Floats -> Same = |[x]| x.reciprocal();
            /// Rounds down.
            Floor floor(): Numbers -> Same = |[x]| whole(x, ExprRef::floor);
            /// Rounds up.
            Ceil ceil(): Numbers -> Same = |[x]| whole(x, |x| (-x).floor());
            /// Rounds towards zero.
            Trunc trunc(): Numbers -> Same = |[x]| whole(x, |x| x.abs().floor());
            /// Rounds to the nearest whole number, ties to even.
            Round round(): Numbers -> Same = |[x]| whole(x, |x| x.unary(UnaryOp::RoundEven));
            /// The square root.
            Sqrt sqrt(): Floats -> Same = |[x]| x.sqrt();
            /// `1 / sqrt(x)`.
            Rsqrt rsqrt(): Floats -> Same = |[x]| x.of_positive(Rsqrt);
            /// `sqrt(x² + other²)`, with no overflow on the way.
            Hypot hypot(other): Floats -> Same = |[a, b]| a.hypot(b);
            /// `e^x`.
            Exp exp(): Floats -> Same = |[x]| x.exp();
            /// `e^x - 1`, accurate near 0.
            Expm1 expm1(): Floats -> Same = |[x]| x.expm1();
            /// The natural logarithm.
            Log log(): Floats -> Same = |[x]| x.log();
            /// `log(1 + x)`, accurate near 0.
            Log1p log1p(): Floats -> Same = |[x]| x.log1p();
            /// The logarithm to base 2, which is exact for a power of two.
            Log2 log2(): Floats -> Same = |[x]| x.log2();
            /// The logarithm to base 10.
            Log10 log10(): Floats -> Same = |[x]| x.log() * LOG10_E;
            /// `log(e^x + e^other)`, with no overflow on the way.
            Logaddexp logaddexp(other): Floats -> Same = |[a, b]| a.log_add_exp(b);
            /// The sine.
            Sin sin(): Floats -> Same = |[x]| x.unary(Sin);
            /// The cosine.
            Cos cos(): Floats -> Same = |[x]| x.unary(Cos);
            /// The tangent.
            Tan tan(): Floats -> Same = |[x]| x.unary(Sin) / x.unary(Cos);
            /// The inverse sine.
            Asin asin(): Floats -> Same = |[x]| x.atan2(x.other_leg());
            /// The inverse cosine.
            Acos acos(): Floats -> Same = |[x]| x.other_leg().atan2(x);
            /// The inverse tangent.
            Atan atan(): Floats -> Same = |[x]| x.atan2(x.number(1.0));
            /// The angle of the point `(x, self)`.
            Atan2 atan2(x): Floats -> Same = |[y, x]| y.atan2(x);
            /// The hyperbolic sine.
            Sinh sinh(): Floats -> Same = |[x]| x.sinh();
            /// The hyperbolic cosine.
            Cosh cosh(): Floats -> Same = |[x]| x.cosh();
            /// The hyperbolic tangent.
            Tanh tanh(): Floats -> Same = |[x]| x.tanh();
            /// The inverse hyperbolic sine.
            Asinh asinh(): Floats -> Same = |[x]| x.asinh();
            /// The inverse hyperbolic cosine.
            Acosh acosh(): Floats -> Same = |[x]| x.acosh();
            /// The inverse hyperbolic tangent.
            Atanh atanh(): Floats -> Same = |[x]| x.atanh();
            /// The error function.
            Erf erf(): Floats -> Same = |[x]| x.erf();
            /// `1 / (1 + e^-x)`.
            Sigmoid sigmoid(): Floats -> Same = |[x]| x.unary(Sigmoid);
            /// `max(x, 0)`, of integers too.
            Relu relu(): Numbers -> Same = |[x]| x.unless(x.less(0), 0);
            /// `x` from 0 up, and `x * slope` below.
            LeakyRelu leaky_relu(slope): Floats -> Same = |[x, slope]| x.unless(x.less(0), x * slope);
            /// `x` from 0 up, and `alpha * (e^x - 1)` below.
            Elu elu(alpha): Floats -> Same = |[x, alpha]| x.unless(x.less(0), x.expm1() * alpha);
            /// `log(1 + e^x)`.
            Softplus softplus(): Floats -> Same = |[x]| x.log_add_exp(x.number(0));
            /// `x * sigmoid(x)`.
            Silu silu(): Floats -> Same = |[x]| x.silu();
            /// `x` times the normal distribution's share below `x`.
            Gelu gelu(): Floats -> Same = |[x]| x.gelu();
            /// The approximation of [`gelu`](Self::gelu) by a hyperbolic tangent, as in GPT-2.
            GeluTanh gelu_tanh(): Floats -> Same = |[x]| x.gelu_tanh();
            /// `self == other`, as bool. Each comparison first rounds a number to the tensor's dtype.
            Equal equal(other): Any -> Bool = |[a, b]| a.equals(b);
            /// `self != other`, which holds if either is NaN.
            NotEqual not_equal(other): Any -> Bool = |[a, b]| !a.equals(b);
            /// `self < other`.
            Less less(other): Any -> Bool = |[a, b]| a.less(b);
            /// `self <= other`.
            LessEqual less_equal(other): Any -> Bool = |[a, b]| a.less(b) | a.equals(b);
            /// `self > other`.
            Greater greater(other): Any -> Bool = |[a, b]| a.greater(b);
            /// `self >= other`.
            GreaterEqual greater_equal(other): Any -> Bool = |[a, b]| a.greater(b) | a.equals(b);
            /// Whether each element is NaN.
            Isnan isnan(): Numbers -> Bool = |[x]| x.is_nan();
            /// Whether each element is an infinity.
            Isinf isinf(): Numbers -> Bool = |[x]| x.cast(Scalar::F32).is_infinite();
            /// Whether each element is neither NaN nor an infinity.
            Isfinite isfinite(): Numbers -> Bool = |[x]| x.cast(Scalar::F32).is_finite();
            /// Whether the sign bit is set, as it is in -0.
            Signbit signbit(): Floats -> Bool = |[x]| x.sign_bit();
            /// Whether both are true.
            LogicalAnd logical_and(other): Bool -> Same = |[a, b]| a & b;
            /// Whether either is true.
            LogicalOr logical_or(other): Bool -> Same = |[a, b]| a | b;
            /// Whether just one is true.
            LogicalXor logical_xor(other): Bool -> Same = |[a, b]| a ^ b;
            /// Whether each is false.
            LogicalNot logical_not(): Bool -> Same = |[x]| !x;
            /// `self & other`.
            BitwiseAnd bitwise_and(other): Bits -> Same = |[a, b]| a & b;
            /// `self | other`.
            BitwiseOr bitwise_or(other): Bits -> Same = |[a, b]| a | b;
            /// `self ^ other`.
            BitwiseXor bitwise_xor(other): Bits -> Same = |[a, b]| a ^ b;
            /// `!self`.
            BitwiseInvert bitwise_invert(): Bits -> Same = |[x]| if x.is_bool() { !x } else { x.mirrored() };
            /// `self << count`. A count that is negative or past the width gives 0.
            BitwiseLeftShift bitwise_left_shift(count): Integers -> Same = |[x, count]| x.shift(BinaryOp::ShiftLeft, count);
            /// `self >> count`, which keeps a sign. A count that is negative or past the width leaves
            /// only that.
            BitwiseRightShift bitwise_right_shift(count): Integers -> Same = |[x, count]| x.shift(BinaryOp::ShiftRight, count);

            ; // These have methods of their own.
            Pow pow(exponent): Numbers -> Same = power;
            Cube cube(): Numbers -> Same = |[x]| x * x * x;
        }
    };
}

macro_rules! declare {
    ($($(#[$doc:meta])* $variant:ident $name:ident($($other:ident),*): $takes:ident -> $gives:ident = $expression:expr;)*
     ; $($rest:tt)+) => {
        declare! { $($variant $name($($other),*): $takes -> $gives = $expression;)* $($rest)+ }
    };
    ($($variant:ident $name:ident($($other:ident),*): $takes:ident -> $gives:ident = $expression:expr;)*) => {
        /// A function of one element of each operand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($variant,)*
        }

        impl Function {
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($name) => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)*
                }
            }

            /// The number of its operands.
            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => ["self" $(, stringify!($other))*].len(),)*
                }
            }

            pub fn takes(self) -> DTypeClass {
                match self {
                    $(Self::$variant => DTypeClass::$takes,)*
                }
            }

            /// Whether it gives bools, and not the dtype of its operands.
            pub fn is_test(self) -> bool {
                match self {
                    $(Self::$variant => stringify!($gives) == "Bool",)*
                }
            }

            /// Its value, given that of the operand at each place.
            pub fn expression<'a>(self, operand: &dyn Fn(usize) -> ExprRef<'a>) -> ExprRef<'a> {
                match self {
                    $(Self::$variant => evaluate($expression, operand),)*
                }
            }
        }
    };
}

elementwise_functions!(declare);

fn evaluate<'a, const N: usize>(
    expression: fn([ExprRef<'a>; N]) -> ExprRef<'a>,
    operand: &dyn Fn(usize) -> ExprRef<'a>,
) -> ExprRef<'a> {
    expression(std::array::from_fn(operand))
}

/// Applies a way of rounding to a float, and leaves an integer as it is.
fn whole<'a>(x: ExprRef<'a>, round: impl FnOnce(ExprRef<'a>) -> ExprRef<'a>) -> ExprRef<'a> {
    if x.scalar == Scalar::F32 { round(x).copy_sign(x) } else { x }
}

fn power<'a>([base, exponent]: [ExprRef<'a>; 2]) -> ExprRef<'a> {
    let bits = match base.scalar {
        Scalar::F32 => return base.float_power(exponent),
        Scalar::I64 => 63,
        Scalar::I32 | Scalar::U32 => 32,
    };
    base.repeated_product(exponent, bits).unless(exponent.less(0) & !base.abs().equals(1), 0)
}
