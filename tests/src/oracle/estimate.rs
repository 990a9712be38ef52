//! Numbers that know how far a backend's result may lie from them.

use std::ops::{Add, Div, Mul, Neg, RangeInclusive, Sub};

use heapwise_core::DType;

use super::noise;

/// A value in f64, and the variance of a right backend's error in it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub variance: f64,
}

impl Estimate {
    /// A value that a backend must give bit for bit.
    pub fn exact(value: f64) -> Self {
        Self { value, variance: 0.0 }
    }

    /// The nearest value of `dtype`, exactly.
    pub fn nearest(value: f64, dtype: DType) -> Self {
        Self::exact(round(value, dtype))
    }

    pub fn is_exact(self) -> bool {
        self.variance == 0.0
    }

    /// Allows a further error in proportion to the value.
    pub fn blur(self, relative: f64) -> Self {
        self.blur_by(relative * self.value.abs() + noise::FLUSH)
    }

    /// Allows a further error of a fixed size.
    pub fn blur_by(self, deviation: f64) -> Self {
        Self { variance: self.variance + deviation * deviation, ..self }
    }

    /// Allows for the value to have been rounded to `dtype`.
    pub fn maybe_rounded(self, dtype: DType) -> Self {
        if dtype.is_quantized() || self.is_exact() && round(self.value, dtype) == self.value {
            return self;
        }
        self.blur_by(spacing(self.value, dtype) / 12f64.sqrt())
    }

    /// A function of this number, given its value and its slope here.
    pub fn through(self, value: f64, slope: f64) -> Self {
        Self { value, variance: self.variance * slope * slope }
    }

    /// A smooth function of this number, with a relative error of its own.
    pub fn apply(self, function: impl Fn(f64) -> f64, error: f64) -> Self {
        let value = function(self.value);
        if !(value as f32).is_finite() {
            return Self::exact((value as f32).into());
        }
        let deviation = self.variance.sqrt();
        let change = |step: f64| (function(self.value + step) - value).abs();
        let moved = if self.is_exact() { 0.0 } else { change(deviation).max(change(-deviation)) };
        Self::exact(value).blur_by(moved).blur(if value == 0.0 { 0.0 } else { error })
    }

    pub fn sqrt(self) -> Self {
        self.apply(f64::sqrt, noise::DIVISION)
    }

    pub fn ln(self) -> Self {
        self.apply(f64::ln, noise::FUNCTION)
    }

    pub fn exp(self) -> Self {
        if self.value == f64::NEG_INFINITY {
            return Self::exact(0.0);
        }
        let power = self.value.exp();
        self.through(power, power).blur(noise::exponential(self.value))
    }

    /// The sum of products of operands in `dtype`, accumulated in f32.
    pub fn dot(left: &[Self], right: &[Self], dtype: DType) -> Self {
        let (mut total, mut squares) = (Self::exact(0.0), 0.0);
        for (&a, &b) in left.iter().zip(right) {
            let term = a * b;
            total = total + term;
            squares += term.value * term.value;
        }
        let partial_sums = (squares + total.value * total.value).sqrt();
        total.blur_by(noise::sum(left.len(), dtype) * partial_sums + noise::FLUSH)
    }

    /// The sum, accumulated in f32.
    pub fn sum(terms: &[Self]) -> Self {
        Self::dot(terms, &vec![Self::exact(1.0); terms.len()], DType::F32)
    }

    pub fn mean(terms: &[Self]) -> Self {
        Self::sum(terms) / Self::exact(terms.len() as f64)
    }

    /// The sum of the squared deviations from the mean, over `freedom`.
    pub fn spread(terms: &[Self], freedom: f64) -> Self {
        let mean = Self::mean(terms);
        let square = |&term: &Self| (term - mean).blur(noise::ARITHMETIC).apply(|x| x * x, 0.0);
        Self::sum(&Vec::from_iter(terms.iter().map(square))) / Self::exact(freedom)
    }

    /// The values that a right backend may store in `dtype`.
    pub fn allowed(self, dtype: DType) -> RangeInclusive<f64> {
        let slack = if self.value.is_finite() { self.tolerance() } else { 0.0 };
        round(self.value - slack, dtype)..=round(self.value + slack, dtype)
    }

    /// How far off a backend may be before it rounds the result.
    pub fn tolerance(self) -> f64 {
        noise::DEVIATIONS * self.variance.sqrt()
    }

    /// Whether a right backend may store `actual` in `dtype`.
    pub fn admits(self, actual: f64, dtype: DType) -> bool {
        if self.value.is_nan() {
            actual.is_nan()
        } else if self.is_exact() {
            actual.to_bits() == self.value.to_bits()
        } else {
            self.allowed(dtype).contains(&actual)
        }
    }
}

impl Add for Estimate {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, variance: self.variance + other.variance }
    }
}

impl Neg for Estimate {
    type Output = Self;

    fn neg(self) -> Self {
        Self { value: -self.value, ..self }
    }
}

impl Sub for Estimate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(-other)
    }
}

impl Mul for Estimate {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let (a, b) = (self.value, other.value);
        // Where both factors are within their errors of zero, the product of those errors is all there is.
        let both =
            if self.is_exact() || other.is_exact() { 0.0 } else { self.variance * other.variance };
        Self { value: a * b, variance: self.variance * b * b + other.variance * a * a + both }
    }
}

impl Div for Estimate {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let reciprocal = other.value.recip();
        self.mul(other.through(reciprocal, reciprocal.powi(2))).blur(noise::DIVISION)
    }
}

/// The bits after the point, and the least and greatest exponent, of a float type.
fn format(dtype: DType) -> (i32, i32, i32) {
    match dtype {
        DType::F32 => (23, -126, 127),
        DType::F16 => (10, -14, 15),
        DType::BF16 => (7, -126, 127),
        other => panic!("{other} is not a float type"),
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The gap between the values of `dtype` around `value`.
fn spacing(value: f64, dtype: DType) -> f64 {
    let (fraction_bits, least, greatest) = format(dtype);
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    power_of_two(exponent.clamp(least, greatest) - fraction_bits)
}

/// The value of `dtype` that comes after one, towards a target.
pub(super) fn neighbour(value: f64, target: f64, dtype: DType) -> f64 {
    if value.is_nan() || target.is_nan() || value == target {
        return if value.is_nan() { value } else { target };
    }
    let limit = power_of_two(format(dtype).2 + 1);
    let (start, direction) = (value.clamp(-limit, limit), if target > value { 1.0 } else { -1.0 });
    // Below a power of two, the gap is half of that above it.
    let gap = spacing(start + direction * spacing(start, dtype) / 4.0, dtype);
    let next = start + direction * gap;
    let size = if next.abs() < limit { next } else { f64::INFINITY };
    size.copysign(if value == 0.0 { direction } else { value })
}

/// Rounds to the nearest value of `dtype`, ties to even, and to infinity past its range.
fn round(value: f64, dtype: DType) -> f64 {
    let gap = spacing(value, dtype);
    let rounded = (value / gap).round_ties_even() * gap;
    let overflows = rounded.abs() >= power_of_two(format(dtype).2 + 1);
    if overflows { f64::INFINITY.copysign(value) } else { rounded }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn rounding_agrees_with_the_half_crate() {
        let mut rng = fastrand::Rng::with_seed(1);
        let ties = (0..=u16::MAX).map(|high| u32::from(high) << 16 | 0x8000);
        let others = (0..200_000).map(|_| rng.u32(..) & !rng.choice([0, 0xfff]).unwrap());
        for x in ties.chain(others).map(f32::from_bits).filter(|x| !x.is_nan()) {
            assert_eq!(round(x.into(), DType::F32), f64::from(x));
            assert_eq!(round(x.into(), DType::F16), f16::from_f32(x).to_f64(), "{x:e}");
            assert_eq!(round(x.into(), DType::BF16), bf16::from_f32(x).to_f64(), "{x:e}");
        }
    }

    #[test]
    fn a_sum_admits_an_f32_accumulator_but_not_an_f16_one() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut draw = || -> Vec<_> {
            (0..1024).map(|_| Estimate::nearest(rng.f64() - 0.5, DType::F16)).collect()
        };
        let mut rejected = 0;
        for _ in 0..100 {
            let (a, b) = (draw(), draw());
            let expected = Estimate::dot(&a, &b, DType::F16);
            let products: Vec<_> = a.iter().zip(&b).map(|(a, b)| a.value * b.value).collect();
            // As a tensor core does it: one rounding for every 16 terms.
            let accumulate = |dtype| {
                let blocks = products.chunks(16).map(|block| block.iter().sum::<f64>());
                round(blocks.fold(0.0, |sum, block| round(sum + block, dtype)), DType::F16)
            };
            assert!(expected.admits(accumulate(DType::F32), DType::F16));
            rejected += usize::from(!expected.admits(accumulate(DType::F16), DType::F16));
        }
        assert!(rejected > 60, "only {rejected} of 100 were rejected");
    }

    #[test]
    fn nan_and_the_sign_of_zero_are_told_apart() {
        let one = Estimate::exact(1.0).blur(noise::ARITHMETIC);
        assert!(!one.admits(f64::NAN, DType::F32));
        assert!(!Estimate::exact(f64::NAN).admits(1.0, DType::F32));
        assert!(!Estimate::exact(-0.0).admits(0.0, DType::F32));
    }
}
