//! The relatives of the error function, and the Fourier transform.

use std::f64::consts::PI;

use super::noise::{FUNCTION, exponential};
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
}
