//! The special functions of statistics and signals, and the Fourier transform.

use std::f64::consts::PI;

use super::noise::{FLUSH, FUNCTION, exponential};
use super::{Array, Estimate, Number, Result};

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

/// The terms that add up to the derivative of ψ of this order, over its factorial and its sign.
fn polygamma_terms(x: f64, order: i32) -> Vec<f64> {
    let (s, first) = (f64::from(order + 1), if x < -40.0 { x - x.floor() - 40.0 } else { x });
    let from = |far: f64| {
        let bends = s / 12.0 / far - s * (s + 1.0) * (s + 2.0) / 720.0 / far.powi(3);
        far.powi(-order) / (s - 1.0) + far.powi(-order - 1) * (0.5 + bends)
    };
    let mut terms = Vec::from_iter((0..140).map(|k| (first + f64::from(k)).powi(-order - 1)));
    terms.push(from(first + 140.0));
    if x < -40.0 {
        terms.push((from(1.0 - first) - from(1.0 - x)) * (-1f64).powi(order + 1));
    }
    terms
}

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

fn erfcx(x: f64) -> f64 {
    match x > 25.0 {
        true => {
            (1..12).rev().fold(1.0, |rest, k| 1.0 - rest * (f64::from(k) - 0.5) / (x * x))
                / x
                / PI.sqrt()
        }
        false => libm::erfc(x) * (x * x).exp(),
    }
}

impl Array {
    pub fn erfcx(&self) -> Result<Self> {
        self.function(erfcx, |x| FUNCTION + exponential(x.clamp(-15.0, 0.0).powi(2)))
    }

    pub fn i0e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel(x, 0), |x| FUNCTION + exponential(x.abs().min(8.0)))
    }

    pub fn i1e(&self) -> Result<Self> {
        self.function(|x| scaled_bessel(x, 1), |x| FUNCTION + exponential(x.abs().min(8.0)))
    }

    pub fn polygamma(&self, order: i64) -> Result<Self> {
        let (order, scale) = (order as i32, -(1..=order).map(|k| -k as f64).product::<f64>());
        self.each(self.dtype(), |x| {
            let (x, terms) = (x.real(), |x| polygamma_terms(x, order));
            let is_pole = x.value <= 0.0 && x.value == x.value.floor() && x.value.is_finite();
            let value =
                |x: f64| scale * if is_pole { f64::INFINITY } else { terms(x).iter().sum() };
            // Each term is the exponential of a logarithm, and those on either side of zero may cancel.
            let errors = terms(x.value)
                .into_iter()
                .map(|own| own.abs() * exponential(own.abs().ln().clamp(-99.0, 99.0)));
            let estimate = x.apply(value, FUNCTION);
            Number::Real(if estimate.value.is_finite() {
                estimate.blur_by(scale.abs() * (errors.sum::<f64>() + FLUSH))
            } else {
                estimate
            })
        })
    }

    /// Straight from its definition. Every result has an error in proportion to the length of its line.
    pub fn dft(&self, axis: isize, is_inverse: bool) -> Result<Self> {
        let (axis, last) = (self.axis(axis), self.shape().len() - 1);
        let n = self.shape()[axis];
        Ok(Self::from_fn(self.dtype(), self.shape(), |index| {
            let (mut at, mut sum, mut squares) = (index.to_vec(), 0.0, 0.0);
            for (j, part) in (0..2 * n).map(|own| (own / 2, own % 2)) {
                (at[axis], at[last]) = (j, part);
                let turns =
                    (j * index[axis] % n) as f64 / if is_inverse { n as f64 } else { -(n as f64) };
                let quarters = part as f64 - index[last] as f64;
                let x = self.at(&at).real().value;
                (sum, squares) =
                    (sum + x * (PI * (2.0 * turns + quarters / 2.0)).cos(), squares + x * x);
            }
            Number::Real(Estimate::exact(sum).blur_by(2.0 * FUNCTION * f64::sqrt(squares)))
        }))
    }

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
