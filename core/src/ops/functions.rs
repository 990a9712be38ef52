//! The usual functions and activations, of floats.

use std::f32::consts::LOG10_E;

use heapwise_backend::UnaryOp::{Cos, Rsqrt, Sigmoid, Sin};

use super::elementwise::elementwise;

elementwise! {
    new:
    /// The square root.
    Floats sqrt() = |[x]| x.sqrt();
    /// `1 / sqrt(x)`.
    Floats rsqrt() = |[x]| x.of_positive(Rsqrt);
    /// `sqrt(x² + other²)`, with no overflow on the way.
    Floats hypot(other) = |[a, b]| a.hypot(b);
    /// `e^x`.
    Floats exp() = |[x]| x.exp();
    /// `e^x - 1`, accurate near 0.
    Floats expm1() = |[x]| x.expm1();
    /// The natural logarithm.
    Floats log() = |[x]| x.log();
    /// `log(1 + x)`, accurate near 0.
    Floats log1p() = |[x]| x.log1p();
    /// The logarithm to base 2, which is exact for a power of two.
    Floats log2() = |[x]| x.log2();
    /// The logarithm to base 10.
    Floats log10() = |[x]| x.log() * LOG10_E;
    /// `log(e^x + e^other)`, with no overflow on the way.
    Floats logaddexp(other) = |[a, b]| a.log_add_exp(b);
    /// The sine.
    Floats sin() = |[x]| x.unary(Sin);
    /// The cosine.
    Floats cos() = |[x]| x.unary(Cos);
    /// The tangent.
    Floats tan() = |[x]| x.unary(Sin) / x.unary(Cos);
    /// The inverse sine.
    Floats asin() = |[x]| x.atan2(x.other_leg());
    /// The inverse cosine.
    Floats acos() = |[x]| x.other_leg().atan2(x);
    /// The inverse tangent.
    Floats atan() = |[x]| x.atan2(x.number(1.0));
    /// The angle of the point `(x, self)`.
    Floats atan2(x) = |[y, x]| y.atan2(x);
    /// The hyperbolic sine.
    Floats sinh() = |[x]| x.sinh();
    /// The hyperbolic cosine.
    Floats cosh() = |[x]| x.cosh();
    /// The hyperbolic tangent.
    Floats tanh() = |[x]| x.tanh();
    /// The inverse hyperbolic sine.
    Floats asinh() = |[x]| x.asinh();
    /// The inverse hyperbolic cosine.
    Floats acosh() = |[x]| x.acosh();
    /// The inverse hyperbolic tangent.
    Floats atanh() = |[x]| x.atanh();
    /// The error function.
    Floats erf() = |[x]| x.erf();
    /// `1 / (1 + e^-x)`.
    Floats sigmoid() = |[x]| x.unary(Sigmoid);
    /// `max(x, 0)`, of integers too.
    Numbers relu() = |[x]| x.unless(x.less(0), 0);
    /// `x` from 0 up, and `x * slope` below.
    Floats leaky_relu(slope) = |[x, slope]| x.unless(x.less(0), x * slope);
    /// `x` from 0 up, and `alpha * (e^x - 1)` below.
    Floats elu(alpha) = |[x, alpha]| x.unless(x.less(0), x.expm1() * alpha);
    /// `log(1 + e^x)`.
    Floats softplus() = |[x]| x.log_add_exp(x.number(0));
    /// `x * sigmoid(x)`.
    Floats silu() = |[x]| x * x.unary(Sigmoid);
    /// `x` times the normal distribution's share below `x`.
    Floats gelu() = |[x]| x.gelu();
    /// The approximation of [`gelu`](Self::gelu) by a hyperbolic tangent, as in GPT-2.
    Floats gelu_tanh() = |[x]| x.gelu_tanh();
}
