//! The special functions of statistics.

use std::f64::consts::PI;

use super::noise::{FUNCTION, exponential};
use super::{Array, Result};

/// By bisection, which needs only `erf`.
fn erfinv(x: f64) -> f64 {
    let is_under = |y: f64| match x.abs() < 0.5 {
        true => libm::erf(y) < x.abs(),
        false => libm::erfc(y) > 1.0 - x.abs(),
    };
    let (mut low, mut high) = (0.0, 7.0 * x.abs());
    for _ in 0..64 {
        let middle = f64::midpoint(low, high);
        *(if is_under(middle) { &mut low } else { &mut high }) = middle;
    }
    match x.abs() {
        1.0 => x * f64::INFINITY,
        0.0..1.0 => low.copysign(x),
        _ => f64::NAN,
    }
}

/// The terms that add up to ψ(x), by its reflection, its recurrence and its asymptotic series.
fn digamma_terms(x: f64) -> Vec<f64> {
    if x < 0.0 {
        let turns = if x == x.floor() { f64::NAN } else { x - x.round() };
        return [digamma_terms(1.0 - x), vec![-PI / (PI * turns).tan()]].concat();
    }
    let far = x + 40.0;
    let series =
        [far.ln(), -0.5 / far, far.powi(-2) / -12.0, far.powi(-4) / 120.0, far.powi(-6) / -252.0];
    Vec::from_iter(
        series.into_iter().chain([-1.0 / x]).chain((1..40).map(|k| -1.0 / (x + f64::from(k)))),
    )
}

fn digamma(x: f64) -> f64 {
    digamma_terms(x).iter().sum()
}

impl Array {
    pub fn erfc(&self) -> Result<Self> {
        self.function(libm::erfc, |x| FUNCTION + exponential(x.clamp(0.0, 15.0).powi(2)))
    }

    pub fn erfinv(&self) -> Result<Self> {
        self.function(erfinv, |_| FUNCTION)
    }

    pub fn lgamma(&self) -> Result<Self> {
        // Below zero, the terms of the reflection may cancel.
        self.function(libm::lgamma, |x| match x < 0.0 {
            true => FUNCTION * (1.0 + (1.0 + libm::lgamma(-x).abs()) / libm::lgamma(x).abs()),
            false => FUNCTION,
        })
    }

    pub fn digamma(&self) -> Result<Self> {
        // Its terms cancel near each root. Over a half turn, the cotangent has the error of its angle.
        self.function(digamma, |x| FUNCTION * (1.0 + (2.0 + x.abs().ln_1p()) / digamma(x).abs()))
    }
}
