//! Bessel's functions.

use std::f64::consts::{FRAC_2_PI, PI};

use super::noise::{FUNCTION, exponential};
use super::{Array, Number, Result};

/// `e^-|x|` times Bessel's I, by its series, or far out by its asymptotic one.
fn scaled_bessel(x: f64, order: i32) -> f64 {
    let (size, n) = (x.abs(), f64::from(order));
    let sum = |count: i32, ratio: &dyn Fn(f64) -> f64| {
        (1..count).rev().fold(1.0, |rest, k| 1.0 + rest * ratio(f64::from(k)))
    };
    let value = match size < 30.0 {
        true => sum(80, &|k| x * x / 4.0 / k / (k + n)) * (size / 2.0).powi(order) * (-size).exp(),
        false => {
            sum(20, &|k| ((2.0 * k - 1.0).powi(2) - 4.0 * n) / (8.0 * k * size))
                / (2.0 * PI * size).sqrt()
        }
    };
    value * x.signum().powi(order)
}

/// `e^x` times Bessel's K, as the integral of `e^(x - x cosh t) cosh(order t)` by the trapezoid rule.
fn scaled_bessel_k(x: f64, order: i32) -> f64 {
    if x == 0.0 || x == f64::INFINITY {
        return x.abs().recip();
    }
    let step = 2.0 * (30.0 / x).sqrt().asinh() / 400.0;
    let integrand =
        |t: f64| (-2.0 * x * (t / 2.0).sinh().powi(2)).exp() * (f64::from(order) * t).cosh();
    step * (0.5 + (1..=400).map(|k| integrand(f64::from(k) * step)).sum::<f64>())
}

impl Array {
    pub fn i0e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel(x, 0), |x| FUNCTION + exponential(x.abs().min(8.0)))
    }

    pub fn i1e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel(x, 1), |x| FUNCTION + exponential(x.abs().min(8.0)))
    }

    pub fn k0e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel_k(x, 0), |x| FUNCTION + exponential(x.min(1.0)))
    }

    pub fn k1e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel_k(x, 1), |x| FUNCTION + exponential(x.min(1.0)))
    }

    /// Near its roots, the error is in proportion to the height of its waves.
    fn wave(&self, function: fn(f64) -> f64) -> Result<Self> {
        self.each(self.dtype(), |x| {
            let size = x.real().value.abs();
            let height = if size > 0.5 { (FRAC_2_PI / size).sqrt() } else { 0.0 };
            Number::Real(x.real().apply(function, FUNCTION).blur_by(FUNCTION * height))
        })
    }

    pub fn j0(&self) -> Result<Self> {
        self.wave(libm::j0)
    }

    pub fn j1(&self) -> Result<Self> {
        self.wave(libm::j1)
    }

    pub fn y0(&self) -> Result<Self> {
        self.wave(libm::y0)
    }

    pub fn y1(&self) -> Result<Self> {
        self.wave(libm::y1)
    }
}
