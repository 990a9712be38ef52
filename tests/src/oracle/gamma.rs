//! The gamma function's relatives.

use std::f64::consts::PI;

use super::elementwise::Operand;
use super::noise::{FLUSH, FUNCTION, exponential};
use super::{Array, Estimate, Number, Result};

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

/// The terms that add up to ζ(s, x), which has no pole there.
fn zeta_terms(s: f64, x: f64) -> Vec<f64> {
    let first = if x < -40.0 { x - x.floor() - 40.0 } else { x };
    let from = |far: f64| {
        let bends = s / 12.0 / far - s * (s + 1.0) * (s + 2.0) / 720.0 / far.powi(3);
        let rest = if far.powf(-s) == 0.0 { 0.0 } else { far.powf(-s) * (0.5 + bends) };
        far.powf(1.0 - s) / (s - 1.0) + rest
    };
    let mut terms = Vec::from_iter((0..140).map(|k| (first + f64::from(k)).powf(-s)));
    terms.push(from(first + 140.0));
    if x < -40.0 {
        terms.push((from(1.0 - first) - from(1.0 - x)) * (-1f64).powf(s));
    }
    terms
}

fn scaled_zeta(s: f64, x: Estimate, scale: f64) -> Estimate {
    let is_pole = x.value <= 0.0 && x.value == x.value.floor() && x.value.is_finite();
    let value = |x: f64| match s {
        ..1.0 => f64::NAN,
        _ if is_pole || s == 1.0 => scale * f64::INFINITY,
        _ => scale * zeta_terms(s, x).iter().sum::<f64>(),
    };
    // Each term is the exponential of a logarithm, and those on either side of zero may cancel.
    let error = |own: f64| own.abs() * exponential(own.abs().ln().clamp(-99.0, 99.0));
    let errors: f64 = zeta_terms(s, x.value).into_iter().map(error).sum();
    match x.apply(value, FUNCTION) {
        finite if finite.value.is_finite() => finite.blur_by(scale.abs() * (errors + FLUSH)),
        other => other,
    }
}

/// The shares of the gamma distribution below and above `x`.
fn gamma_shares(a: f64, x: f64) -> [f64; 2] {
    let (is_below, is_above) = (x == 0.0 || a.is_infinite(), a == 0.0 || x.is_infinite());
    if !(a >= 0.0 && x >= 0.0) || is_below && is_above {
        return [f64::NAN; 2];
    } else if is_below || is_above {
        return [is_above, is_below].map(f64::from);
    }
    let density = (a * x.ln() - x - libm::lgamma(a)).exp();
    if x >= a.max(1.0) + 1.0 {
        let level = |k: f64| x - a + 2.0 * k - 1.0;
        let levels = (1..1000).rev().map(f64::from);
        let above = density / levels.fold(level(1000.0), |rest, k| level(k) + k * (a - k) / rest);
        return [1.0 - above, above];
    }
    let terms = (0..).scan(density / x, |term, k| {
        *term *= x / (a + f64::from(k));
        Some(*term)
    });
    let below: f64 = terms.take_while(|&term| term > 1e-20 * density / a).sum();
    if a >= 1.0 {
        return [below, 1.0 - below];
    }
    // `1 - below` would cancel, so the density is integrated up to 2, term by term.
    let term = |k: i32| {
        let (n, power) = (f64::from(k), a + f64::from(k));
        (-2f64).powi(k) / libm::tgamma(n + 1.0) * -(power * (x / 2.0).ln()).exp_m1() / power
    };
    [
        below,
        (0..40).map(term).sum::<f64>() * 2f64.powf(a) / libm::tgamma(a) + gamma_shares(a, 2.0)[1],
    ]
}

/// The smaller share has the error of its exponent, whose terms cancel less from a shape of 10 up.
fn gamma_share(a: f64, x: Estimate, side: usize) -> Estimate {
    let [below, above] = gamma_shares(a, x.value);
    let exponent = match a < 10.0 {
        true => a * x.value.ln().abs() + x.value + libm::lgamma(a + 1.0),
        false => 3.0 * below.min(above).ln(),
    };
    // Near the median, either may be the one that is computed.
    let smaller = if below.min(above) > 0.05 { 0.5 } else { below.min(above) };
    let error =
        if smaller > 0.0 { smaller * (2.0 * FUNCTION + exponential(exponent)) } else { 0.0 };
    x.apply(|x| gamma_shares(a, x)[side], FUNCTION).blur_by(error + FLUSH)
}

impl Array {
    pub fn zeta(&self, q: impl Operand) -> Result<Self> {
        self.zip_reals(q, |s, q| scaled_zeta(s.value, q, 1.0))
    }

    pub fn polygamma(&self, order: i64) -> Result<Self> {
        let scale = -(1..=order).map(|k| -k as f64).product::<f64>();
        self.each(self.dtype(), |x| Number::Real(scaled_zeta(order as f64 + 1.0, x.real(), scale)))
    }

    pub fn igamma(&self, x: impl Operand) -> Result<Self> {
        self.zip_reals(x, |a, x| gamma_share(a.value, x, 0))
    }

    pub fn igammac(&self, x: impl Operand) -> Result<Self> {
        self.zip_reals(x, |a, x| gamma_share(a.value, x, 1))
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
