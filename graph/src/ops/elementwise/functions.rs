//! The elementwise functions. A row of the table here is all that one needs: it becomes a method of
//! `Tensor`, has a gradient, and runs on every backend, fused with other ops and as the gate of a matmul.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG10_E};

use heapwise_backend::UnaryOp::{self, Cos, Rsqrt, Sigmoid, Sin};
use heapwise_backend::{BinaryOp, Scalar};

use crate::autodiff::Var;
use crate::check::DTypeClass;
use crate::expr::ExprRef;

/// Gives the table to a macro. A row is
/// `Variant method(further operands): dtypes -> Same or Bool = |operands| expression, gradient;`.
/// The gradient is `|operands, result, cotangent| [the share of each operand]`, in f32, or `flat`.
/// A share that is `None` is refused. At a kink the gradient is the one that PyTorch gives.
#[macro_export]
macro_rules! elementwise_functions {
    ($declare:ident) => {
        $declare! {
            /// `self + other`. Integers wrap, here and in every other op.
            Add add(other): Numbers -> Same = |[a, b]| a + b, |_, _, g| [g, g];
            /// `self - other`.
            Subtract subtract(other): Numbers -> Same = |[a, b]| a - b, |_, _, g| [g, -g];
            /// `self * other`.
            Multiply multiply(other): Numbers -> Same = |[a, b]| a * b, |[a, b], _, g| [g * b, g * a];
            /// `self / other`, for floats.
            Divide divide(other): Floats -> Same = |[a, b]| a / b, |[a, b], _, g| [g / b, -g * (a / b / b)];
            /// The quotient rounded down, as Python's `//`. An integer over 0 gives 0.
            FloorDivide floor_divide(other): Numbers -> Same = |[a, b]| a.divide_flooring(b).quotient, flat;
            /// What [`floor_divide`](Self::floor_divide) leaves over, with the sign of `other`.
            Remainder remainder(other): Numbers -> Same = |[a, b]| a.divide_flooring(b).remainder,
                |[a, b], _, g| [g, -g * a.floor_divide(b)];
            /// The quotient rounded towards zero, as Rust's `/` on integers. An integer over 0 gives 0.
            TruncDivide trunc_divide(other): Numbers -> Same = |[a, b]| a.divide_truncating(b).quotient, flat;
            /// What [`trunc_divide`](Self::trunc_divide) leaves over, with the sign of `self`.
            Fmod fmod(other): Numbers -> Same = |[a, b]| a.divide_truncating(b).remainder,
                |[a, b], _, g| [g, -g * a.trunc_divide(b)];
            /// The larger, or NaN if either is.
            Maximum maximum(other): Any -> Same = |[a, b]| a.maximum(b),
                |[a, b], _, g| [unless_less(g, a, b), unless_less(g, b, a)];
            /// The smaller, or NaN if either is.
            Minimum minimum(other): Any -> Same = |[a, b]| a.minimum(b),
                |[a, b], _, g| [unless_less(g, b, a), unless_less(g, a, b)];
            /// Each element, raised to `min` and then lowered to `max`. NaN stays.
            Clip clip(min, max): Numbers -> Same = |[x, min, max]| x.maximum(min).minimum(max), clip_gradient;
            /// The size of `self` with the sign of `other`.
            Copysign copysign(other): Floats -> Same = |[a, b]| a.copy_sign(b),
                |[a, _], y, g| [g * a.sign() * y.sign(), g.zeros_like()];
            /// The next number of the dtype after `self`, towards `other`.
            Nextafter nextafter(other): Floats -> Same = |[a, b]| a.next_after(b),
                |[a, b], _, g| [g.unless(a.equals(b), 0.0), g.zeros_like()];
            /// `-self`.
            Negative negative(): Numbers -> Same = |[x]| -x, |_, _, g| [-g];
            /// The size of each element.
            Abs abs(): Numbers -> Same = |[x]| x.abs(), |[x], _, g| [g * x.sign()];
            /// -1, 0 or 1, or NaN for NaN.
            Sign sign(): Numbers -> Same = |[x]| x.sign(), flat;
            /// `self * self`.
            Square square(): Numbers -> Same = |[x]| x * x, |[x], _, g| [g * x * 2.0];
            /// `1 / self`.
            Reciprocal reciprocal(): Floats -> Same = |[x]| x.reciprocal(), |_, y, g| [-g * y * y];
            /// Rounds down.
            Floor floor(): Numbers -> Same = |[x]| whole(x, ExprRef::floor), flat;
            /// Rounds up.
            Ceil ceil(): Numbers -> Same = |[x]| whole(x, |x| (-x).floor()), flat;
            /// Rounds towards zero.
            Trunc trunc(): Numbers -> Same = |[x]| whole(x, |x| x.abs().floor()), flat;
            /// Rounds to the nearest whole number, ties to even.
            Round round(): Numbers -> Same = |[x]| whole(x, |x| x.unary(UnaryOp::RoundEven)), flat;
            /// The square root.
            Sqrt sqrt(): Floats -> Same = |[x]| x.sqrt(), |_, y, g| [g / (y * 2.0)];
            /// `1 / sqrt(x)`.
            Rsqrt rsqrt(): Floats -> Same = |[x]| x.of_positive(Rsqrt), |_, y, g| [g * y * y * y * -0.5];
            /// `sqrt(x² + other²)`, with no overflow on the way.
            Hypot hypot(other): Floats -> Same = |[a, b]| a.hypot(b),
                |[a, b], y, g| [a, b].map(|leg| (g * (leg / y)).unless(y.equals(0.0), 0.0));
            /// `e^x`.
            Exp exp(): Floats -> Same = |[x]| x.exp(), |_, y, g| [g * y];
            /// `e^x - 1`, accurate near 0.
            Expm1 expm1(): Floats -> Same = |[x]| x.expm1(), |[x], _, g| [g * x.exp()];
            /// The natural logarithm.
            Log log(): Floats -> Same = |[x]| x.log(), |[x], _, g| [g / x];
            /// `log(1 + x)`, accurate near 0.
            Log1p log1p(): Floats -> Same = |[x]| x.log1p(), |[x], _, g| [g / (x + 1.0)];
            /// The logarithm to base 2, which is exact for a power of two.
            Log2 log2(): Floats -> Same = |[x]| x.log2(), |[x], _, g| [g / (x * LN_2)];
            /// The logarithm to base 10.
            Log10 log10(): Floats -> Same = |[x]| x.log() * LOG10_E, |[x], _, g| [g / x * LOG10_E];
            /// `log(e^x + e^other)`, with no overflow on the way.
            Logaddexp logaddexp(other): Floats -> Same = |[a, b]| a.log_add_exp(b),
                |[a, b], _, g| [a - b, b - a].map(|gap| g * gap.unless(a.equals(b) & gap.is_nan(), 0.0).sigmoid());
            /// The sine.
            Sin sin(): Floats -> Same = |[x]| x.unary(Sin), |[x], _, g| [g * x.cos()];
            /// The cosine.
            Cos cos(): Floats -> Same = |[x]| x.unary(Cos), |[x], _, g| [-g * x.sin()];
            /// The tangent.
            Tan tan(): Floats -> Same = |[x]| x.unary(Sin) / x.unary(Cos), |_, y, g| [g * (y * y + 1.0)];
            /// The inverse sine.
            Asin asin(): Floats -> Same = |[x]| x.atan2(x.other_leg()),
                |[x], _, g| [g * ((1.0 - x) * (x + 1.0)).rsqrt()];
            /// The inverse cosine.
            Acos acos(): Floats -> Same = |[x]| x.other_leg().atan2(x),
                |[x], _, g| [-g * ((1.0 - x) * (x + 1.0)).rsqrt()];
            /// The inverse tangent.
            Atan atan(): Floats -> Same = |[x]| x.atan2(x.number(1.0)), |[x], _, g| [g / (x * x + 1.0)];
            /// The angle of the point `(x, self)`.
            Atan2 atan2(x): Floats -> Same = |[y, x]| y.atan2(x), atan2_gradient;
            /// The hyperbolic sine.
            Sinh sinh(): Floats -> Same = |[x]| x.sinh(), |[x], _, g| [g * x.cosh()];
            /// The hyperbolic cosine.
            Cosh cosh(): Floats -> Same = |[x]| x.cosh(), |[x], _, g| [g * x.sinh()];
            /// The hyperbolic tangent.
            Tanh tanh(): Floats -> Same = |[x]| x.tanh(), |_, y, g| [g * (1.0 - y * y)];
            /// The inverse hyperbolic sine.
            Asinh asinh(): Floats -> Same = |[x]| x.asinh(), |[x], _, g| [g / x.hypot(1.0)];
            /// The inverse hyperbolic cosine.
            Acosh acosh(): Floats -> Same = |[x]| x.acosh(), |[x], _, g| [g * ((x - 1.0) * (x + 1.0)).rsqrt()];
            /// The inverse hyperbolic tangent.
            Atanh atanh(): Floats -> Same = |[x]| x.atanh(), |[x], _, g| [g / ((1.0 - x) * (x + 1.0))];
            /// The error function.
            Erf erf(): Floats -> Same = |[x]| x.erf(), |[x], _, g| [g * (-x * x).exp() * FRAC_2_SQRT_PI];
            /// `1 - erf(x)`, accurate where that is small.
            Erfc erfc(): Floats -> Same = |[x]| x.erfc(), |[x], _, g| [-g * (-x * x).exp() * FRAC_2_SQRT_PI];
            /// `e^(x²) erfc(x)`, which is finite where that would vanish.
            Erfcx erfcx(): Floats -> Same = |[x]| x.erfcx(), |[x], y, g| [g * (x * y * 2.0 - FRAC_2_SQRT_PI)];
            /// The inverse error function.
            Erfinv erfinv(): Floats -> Same = |[x]| x.erfinv(), |_, y, g| [g * (y * y).exp() / FRAC_2_SQRT_PI];
            /// The logarithm of the size of the gamma function.
            Lgamma lgamma(): Floats -> Same = |[x]| x.lgamma(), |[x], _, g| [g * x.call(Function::Digamma, &[])];
            /// The derivative of [`lgamma`](Self::lgamma).
            Digamma digamma(): Floats -> Same = |[x]| x.digamma(), |[x], _, g| [g * x.call(Function::Polygamma, &[1.0.into()])];
            /// The derivative of [`digamma`](Self::digamma) of an order from 1 up, which is rounded down.
            Polygamma polygamma(order): Floats -> Same = |[x, order]| x.polygamma(order),
                |[x, order], _, g| [g * x.call(Function::Polygamma, &[(order + 1.0).into()]), g.zeros_like()];
            /// Hurwitz's zeta function: the sum of `(q + k)^-self` over k from 0 up. Only `q` has a gradient.
            Zeta zeta(q): Floats -> Same = |[s, q]| q.hurwitz_zeta(s),
                |[s, q], _, g| [None, Some(-g * s * (s + 1.0).call(Function::Zeta, &[q.into()]))];
            /// The regularised lower incomplete gamma function: the share below `x` of the gamma distribution of
            /// shape `self`. Only `x` has a gradient.
            Igamma igamma(x): Floats -> Same = |[a, x]| a.incomplete_gamma(x, false),
                |[a, x], _, g| [None, Some(g * gamma_density(a, x))];
            /// `1 - igamma(x)`, accurate where that is small.
            Igammac igammac(x): Floats -> Same = |[a, x]| a.incomplete_gamma(x, true),
                |[a, x], _, g| [None, Some(-g * gamma_density(a, x))];
            /// `e^-|x|` times the modified Bessel function of the first kind and order 0.
            I0e i0e(): Floats -> Same = |[x]| x.scaled_bessel_i(0), |[x], y, g| [g * (x.call(Function::I1e, &[]) - y * x.sign())];
            /// The same, of order 1.
            I1e i1e(): Floats -> Same = |[x]| x.scaled_bessel_i(1).copy_sign(x),
                |[x], y, g| [g * (x.call(Function::I0e, &[]) - y * x.sign() - order_one_over(y, x))];
            /// `e^x` times the modified Bessel function of the second kind and order 0.
            K0e k0e(): Floats -> Same = |[x]| x.scaled_bessel_k(0), |[x], y, g| [g * (y - x.call(Function::K1e, &[]))];
            /// The same, of order 1.
            K1e k1e(): Floats -> Same = |[x]| x.scaled_bessel_k(1), |[x], y, g| [g * (y - x.call(Function::K0e, &[]) - y / x)];
            /// The Bessel function of the first kind and order 0.
            J0 j0(): Floats -> Same = |[x]| x.bessel_j(0), |[x], _, g| [-g * x.call(Function::J1, &[])];
            /// The same, of order 1.
            J1 j1(): Floats -> Same = |[x]| x.bessel_j(1), |[x], y, g| [g * (x.call(Function::J0, &[]) - order_one_over(y, x))];
            /// The Bessel function of the second kind and order 0.
            Y0 y0(): Floats -> Same = |[x]| x.bessel_y(0), |[x], _, g| [-g * x.call(Function::Y1, &[])];
            /// The same, of order 1.
            Y1 y1(): Floats -> Same = |[x]| x.bessel_y(1), |[x], y, g| [g * (x.call(Function::Y0, &[]) - y / x)];
            /// `1 / (1 + e^-x)`.
            Sigmoid sigmoid(): Floats -> Same = |[x]| x.unary(Sigmoid), |_, y, g| [g * y * (1.0 - y)];
            /// `max(x, 0)`, of integers too.
            Relu relu(): Numbers -> Same = |[x]| x.unless(x.less(0), 0), |_, y, g| [g.unless(y.at_most(0.0), 0.0)];
            /// `x` from 0 up, and `x * slope` below.
            LeakyRelu leaky_relu(slope): Floats -> Same = |[x, slope]| x.unless(x.less(0), x * slope),
                |[x, slope], _, g| [(g * slope).unless(x.greater(0.0), g), (g * x).only(x.less(0.0))];
            /// `x` from 0 up, and `alpha * (e^x - 1)` below.
            Elu elu(alpha): Floats -> Same = |[x, alpha]| x.unless(x.less(0), x.expm1() * alpha), elu_gradient;
            /// `log(1 + e^x)`.
            Softplus softplus(): Floats -> Same = |[x]| x.log_add_exp(x.number(0)), |[x], _, g| [g * x.sigmoid()];
            /// `x * sigmoid(x)`.
            Silu silu(): Floats -> Same = |[x]| x.silu(), |[x], _, g| [g * gate_slope(x.sigmoid(), x)];
            /// `x` times the normal distribution's share below `x`.
            Gelu gelu(): Floats -> Same = |[x]| x.gelu(), gelu_gradient;
            /// The approximation of [`gelu`](Self::gelu) by a hyperbolic tangent, as in GPT-2.
            GeluTanh gelu_tanh(): Floats -> Same = |[x]| x.gelu_tanh(), gelu_tanh_gradient;
            /// `self == other`, as bool. Each comparison first rounds a number to the tensor's dtype.
            Equal equal(other): Any -> Bool = |[a, b]| a.equals(b), flat;
            /// `self != other`, which holds if either is NaN.
            NotEqual not_equal(other): Any -> Bool = |[a, b]| !a.equals(b), flat;
            /// `self < other`.
            Less less(other): Any -> Bool = |[a, b]| a.less(b), flat;
            /// `self <= other`.
            LessEqual less_equal(other): Any -> Bool = |[a, b]| a.less(b) | a.equals(b), flat;
            /// `self > other`.
            Greater greater(other): Any -> Bool = |[a, b]| a.greater(b), flat;
            /// `self >= other`.
            GreaterEqual greater_equal(other): Any -> Bool = |[a, b]| a.greater(b) | a.equals(b), flat;
            /// Whether each element is NaN.
            Isnan isnan(): Numbers -> Bool = |[x]| x.is_nan(), flat;
            /// Whether each element is an infinity.
            Isinf isinf(): Numbers -> Bool = |[x]| x.cast(Scalar::F32).is_infinite(), flat;
            /// Whether each element is neither NaN nor an infinity.
            Isfinite isfinite(): Numbers -> Bool = |[x]| x.cast(Scalar::F32).is_finite(), flat;
            /// Whether the sign bit is set, as it is in -0.
            Signbit signbit(): Floats -> Bool = |[x]| x.sign_bit(), flat;
            /// Whether both are true.
            LogicalAnd logical_and(other): Bool -> Same = |[a, b]| a & b, flat;
            /// Whether either is true.
            LogicalOr logical_or(other): Bool -> Same = |[a, b]| a | b, flat;
            /// Whether just one is true.
            LogicalXor logical_xor(other): Bool -> Same = |[a, b]| a ^ b, flat;
            /// Whether each is false.
            LogicalNot logical_not(): Bool -> Same = |[x]| !x, flat;
            /// `self & other`.
            BitwiseAnd bitwise_and(other): Bits -> Same = |[a, b]| a & b, flat;
            /// `self | other`.
            BitwiseOr bitwise_or(other): Bits -> Same = |[a, b]| a | b, flat;
            /// `self ^ other`.
            BitwiseXor bitwise_xor(other): Bits -> Same = |[a, b]| a ^ b, flat;
            /// `!self`.
            BitwiseInvert bitwise_invert(): Bits -> Same = |[x]| if x.is_bool() { !x } else { x.mirrored() }, flat;
            /// `self << count`. A count that is negative or past the width gives 0.
            BitwiseLeftShift bitwise_left_shift(count): Integers -> Same = |[x, count]| x.shift(BinaryOp::ShiftLeft, count), flat;
            /// `self >> count`, which keeps a sign. A count that is negative or past the width leaves
            /// only that.
            BitwiseRightShift bitwise_right_shift(count): Integers -> Same = |[x, count]| x.shift(BinaryOp::ShiftRight, count), flat;

            ; // These have methods of their own.
            Pow pow(exponent): Numbers -> Same = power, power_gradient;
            Cube cube(): Numbers -> Same = |[x]| x * x * x, |[x], _, g| [g * x * x * 3.0];
        }
    };
}

macro_rules! declare {
    ($($(#[$doc:meta])* $variant:ident $name:ident($($other:ident),*): $takes:ident -> $gives:ident = $expression:expr, $gradient:expr;)*
     ; $($rest:tt)+) => {
        declare! { $($variant $name($($other),*): $takes -> $gives = $expression, $gradient;)* $($rest)+ }
    };
    ($($variant:ident $name:ident($($other:ident),*): $takes:ident -> $gives:ident = $expression:expr, $gradient:expr;)*) => {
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

            /// Each operand's share of a cotangent. There is none if the function is a step.
            pub(super) fn gradient<'a>(self, operands: &[Var<'a>], y: Var<'a>, g: Var<'a>) -> Vec<Option<Var<'a>>> {
                match self {
                    $(Self::$variant => {
                        shares::<{ ["self" $(, stringify!($other))*].len() }, _>($gradient, operands, y, g)
                    })*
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

fn shares<'a, const N: usize, Shares: IntoIterator<Item: Into<Option<Var<'a>>>>>(
    gradient: fn([Var<'a>; N], Var<'a>, Var<'a>) -> Shares,
    operands: &[Var<'a>],
    y: Var<'a>,
    g: Var<'a>,
) -> Vec<Option<Var<'a>>> {
    gradient(std::array::from_fn(|place| operands[place]), y, g)
        .into_iter()
        .map(Into::into)
        .collect()
}

fn flat<'a, const N: usize>(_: [Var<'a>; N], _: Var<'a>, _: Var<'a>) -> [Var<'a>; 0] {
    []
}

/// All of a cotangent if `own` is the greater, and half at a tie.
fn unless_less<'a>(g: Var<'a>, own: Var<'a>, other: Var<'a>) -> Var<'a> {
    g.unless(own.equals(other), g * 0.5).unless(own.less(other), 0.0)
}

fn clip_gradient<'a>([x, min, max]: [Var<'a>; 3], _: Var<'a>, g: Var<'a>) -> [Var<'a>; 3] {
    let is_inside = x.at_least(min) & x.at_most(max);
    [is_inside, x.less(min) & min.at_most(max), x.greater(max) | max.less(min)]
        .map(|own| g.only(own))
}

fn atan2_gradient<'a>([y, x]: [Var<'a>; 2], _: Var<'a>, g: Var<'a>) -> [Var<'a>; 2] {
    let radius = y.hypot(x);
    [x, -y].map(|leg| (g * (leg / radius / radius)).unless(radius.equals(0.0), 0.0))
}

fn elu_gradient<'a>([x, alpha]: [Var<'a>; 2], _: Var<'a>, g: Var<'a>) -> [Var<'a>; 2] {
    let below = x.unless(x.greater(0.0), 0.0);
    [(g * alpha * below.exp()).unless(x.greater(0.0), g), g * below.call(Function::Expm1, &[])]
}

/// The slope of `x * gate`, where the gate is a sigmoid, and `rise` is `x` times the slope of its argument.
fn gate_slope<'a>(gate: Var<'a>, rise: Var<'a>) -> Var<'a> {
    gate + gate * (1.0 - gate) * rise
}

fn gelu_gradient<'a>([x]: [Var<'a>; 1], _: Var<'a>, g: Var<'a>) -> [Var<'a>; 1] {
    let density = (x * x * -0.5).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
    [g * (((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5 + x * density)]
}

fn gelu_tanh_gradient<'a>([x]: [Var<'a>; 1], _: Var<'a>, g: Var<'a>) -> [Var<'a>; 1] {
    let (cubic, scale) = (x * x * x * 0.044_715, 1.595_769_2);
    [g * gate_slope(((x + cubic) * scale).sigmoid(), (x + cubic * 3.0) * scale)]
}

/// `y / x` for a Bessel function of order 1, which starts as `x / 2`.
fn order_one_over<'a>(y: Var<'a>, x: Var<'a>) -> Var<'a> {
    let is_tiny = x.abs().less(1e-15);
    (y / x.unless(is_tiny, 1.0)).unless(is_tiny, 0.5)
}

fn gamma_density<'a>(shape: Var<'a>, x: Var<'a>) -> Var<'a> {
    let logarithm = x.unless(shape.equals(1.0) & x.equals(0.0), 1.0).log();
    ((shape - 1.0) * logarithm - x - shape.call(Function::Lgamma, &[])).exp()
}

fn power_gradient<'a>([base, exponent]: [Var<'a>; 2], y: Var<'a>, g: Var<'a>) -> [Var<'a>; 2] {
    // The operands change, not the results, so that a second derivative meets no infinity either.
    let lowered = (exponent - 1.0).unless(exponent.equals(0.0) & base.equals(0.0), 1.0);
    let logarithm = base.unless(base.equals(0.0) & exponent.at_least(0.0), 1.0).log();
    [g * (exponent * base.pow(lowered)), g * (y * logarithm)]
}
