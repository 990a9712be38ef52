//! The usual functions and activations.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::elementwise::Operand;
use super::noise::{DIVISION, FUNCTION, exponential};
use super::{Array, Estimate, Number, Result};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-gap).exp().ln_1p()
}

/// What the tanh form of GELU takes the sigmoid of.
fn gelu_inner(x: f64) -> f64 {
    2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))
}

/// The error of an exponential that only counts while `x` is negative, and the result not yet 0.
fn tail(x: f64) -> f64 {
    FUNCTION + exponential(x.clamp(-200.0, 0.0))
}

fn sine(x: Estimate) -> Estimate {
    x.apply(f64::sin, 0.0).blur(FUNCTION)
}

fn cosine(x: Estimate) -> Estimate {
    x.apply(f64::cos, 0.0).blur(FUNCTION)
}

macro_rules! functions {
    ($($name:ident: $function:expr, $error:expr;)*) => {
        impl Array {$(
            pub fn $name(&self) -> Result<Self> {
                self.function($function, $error)
            }
        )*}
    };
}

functions! {
    reciprocal: f64::recip, |_| DIVISION;
    sqrt: f64::sqrt, |_| DIVISION;
    rsqrt: |x| x.sqrt().recip(), |_| DIVISION;
    exp: f64::exp, exponential;
    expm1: f64::exp_m1, |x| FUNCTION + exponential(x.max(0.0));
    log: f64::ln, |_| FUNCTION;
    log1p: f64::ln_1p, |_| FUNCTION;
    log2: f64::log2, |_| FUNCTION;
    log10: f64::log10, |_| FUNCTION;
    asin: f64::asin, |_| FUNCTION;
    acos: f64::acos, |_| FUNCTION;
    atan: f64::atan, |_| FUNCTION;
    sinh: f64::sinh, exponential;
    cosh: f64::cosh, exponential;
    tanh: f64::tanh, |_| FUNCTION;
    asinh: libm::asinh, |_| FUNCTION;
    acosh: |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, |_| FUNCTION;
    atanh: libm::atanh, |_| FUNCTION;
    erf: libm::erf, |_| FUNCTION;
    sigmoid: sigmoid, tail;
    softplus: |x| log_add_exp(x, 0.0), tail;
}

impl Array {
    /// `error` gives the relative error at each argument.
    pub(super) fn function(&self, function: fn(f64) -> f64, error: fn(f64) -> f64) -> Result<Self> {
        self.each_real(|x| x.apply(function, error(x.value)))
    }

    fn each_real(&self, change: impl Fn(Estimate) -> Estimate) -> Result<Self> {
        self.each(self.dtype(), |x| Number::Real(change(x.real())))
    }

    pub fn sin(&self) -> Result<Self> {
        self.each_real(sine)
    }

    pub fn cos(&self) -> Result<Self> {
        self.each_real(cosine)
    }

    pub fn tan(&self) -> Result<Self> {
        self.each_real(|x| sine(x) / cosine(x))
    }

    pub fn hypot(&self, other: impl Operand) -> Result<Self> {
        self.zip_reals(other, |a, b| a.apply(|a| a.hypot(b.value), FUNCTION))
    }

    pub fn atan2(&self, x: impl Operand) -> Result<Self> {
        self.zip_reals(x, |y, x| y.apply(|y| y.atan2(x.value), FUNCTION))
    }

    pub fn logaddexp(&self, other: impl Operand) -> Result<Self> {
        self.zip_reals(other, |a, b| {
            // The larger and the logarithm may cancel, which leaves the error of the logarithm.
            let gap = (a.value - b.value).abs().min(200.0);
            a.apply(|a| log_add_exp(a, b.value), FUNCTION).blur_by((-gap).exp() * tail(-gap))
        })
    }

    pub fn relu(&self) -> Result<Self> {
        self.maximum(0i64)
    }

    pub fn leaky_relu(&self, slope: impl Operand) -> Result<Self> {
        self.zip_reals(slope, |x, slope| {
            x.apply(|x| if x < 0.0 { x * slope.value } else { x }, FUNCTION)
        })
    }

    pub fn elu(&self, alpha: impl Operand) -> Result<Self> {
        self.zip_reals(alpha, |x, alpha| {
            x.apply(|x| if x < 0.0 { x.exp_m1() * alpha.value } else { x }, FUNCTION)
        })
    }

    /// `x` times a share that may flush to zero.
    fn gate(&self, share: fn(f64) -> f64, error: fn(f64) -> f64) -> Result<Self> {
        self.each_real(|x| {
            let flushed =
                Estimate::exact(0.0).blur(0.0) * Estimate::exact(x.value.clamp(-100.0, 0.0));
            x.apply(|x| x * share(x), error(x.value)) + flushed
        })
    }

    pub fn silu(&self) -> Result<Self> {
        self.gate(sigmoid, tail)
    }

    pub fn gelu(&self) -> Result<Self> {
        self.gate(|x| libm::erfc(-x / SQRT_2) / 2.0, |x| tail(x * x.abs()))
    }

    pub fn gelu_tanh(&self) -> Result<Self> {
        self.gate(|x| sigmoid(gelu_inner(x)), |x| tail(2.0 * gelu_inner(x)))
    }
}
