//! The tensors that a row starts from.

use fastrand::Rng;
use heapwise_core::DType;

use crate::oracle::{Array, Estimate, Number, blocks};

type Fill = dyn Fn(&[usize], &mut Rng) -> Number;

/// What finite differences of the oracle can tell of an operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Slope {
    Smooth,
    /// Nothing, since the oracle rounds it. The row's other operands are checked.
    Rounded,
    /// It has ties or special values, which keep its row out of the gradient mode.
    Kinked,
}

/// A dtype, a shape, and a way to draw the elements.
pub struct Operand {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Whether it is drawn once and captured by a compiled program, as a weight is.
    pub is_constant: bool,
    pub slope: Slope,
    fill: Box<Fill>,
}

impl Operand {
    /// Floats of variance 1 around 0, or integers from the whole range.
    pub fn random(dtype: DType, shape: &[usize]) -> Self {
        if dtype.is_float() {
            Self::spread(dtype, shape, 0.0, 1.0)
        } else {
            Self::integers(dtype, shape, |_, rng| rng.i64(..))
        }
    }

    /// Floats with this mean and standard deviation.
    pub fn spread(dtype: DType, shape: &[usize], mean: f64, deviation: f64) -> Self {
        Self::reals(dtype, shape, move |_, rng| mean + deviation * Self::bell(rng))
    }

    /// Floats by index, rounded to `dtype`.
    pub fn reals(
        dtype: DType,
        shape: &[usize],
        value: impl Fn(&[usize], &mut Rng) -> f64 + 'static,
    ) -> Self {
        let fill = move |index: &[usize], rng: &mut Rng| {
            Number::Real(Estimate::nearest(value(index, rng), dtype))
        };
        Self::filled(dtype, shape, fill)
    }

    /// Integers by index, wrapped to `dtype`.
    pub fn integers(
        dtype: DType,
        shape: &[usize],
        value: impl Fn(&[usize], &mut Rng) -> i64 + 'static,
    ) -> Self {
        let fill = move |index: &[usize], rng: &mut Rng| Number::wrapping(value(index, rng), dtype);
        Self::filled(dtype, shape, fill)
    }

    fn filled(
        dtype: DType,
        shape: &[usize],
        fill: impl Fn(&[usize], &mut Rng) -> Number + 'static,
    ) -> Self {
        let (shape, fill) = (shape.to_vec(), Box::new(fill));
        Self { dtype, shape, is_constant: false, slope: Slope::Smooth, fill }
    }

    /// One i32 for each row of a batch: `values`, repeated as often as needed.
    pub fn per_row(batch: usize, values: &'static [i64]) -> Self {
        Self::integers(DType::I32, &[batch], move |index, _| values[index[0] % values.len()])
    }

    /// The `[n, k]` weight of a layer that keeps the size of its input.
    pub fn weight(dtype: DType, n: usize, k: usize) -> Self {
        Self::spread(dtype, &[n, k], 0.0, (k as f64).powf(-0.5)).constant()
    }

    /// The weight of a norm.
    pub fn gain(dtype: DType, width: usize) -> Self {
        Self::spread(dtype, &[width], 1.0, 0.25).constant()
    }

    pub fn constant(self) -> Self {
        Self { is_constant: true, ..self }
    }

    pub fn with_slope(self, slope: Slope) -> Self {
        Self { slope, ..self }
    }

    /// A number of variance 1, between -2.45 and 2.45.
    pub fn bell(rng: &mut Rng) -> f64 {
        (rng.f64() - rng.f64()) * 6f64.sqrt()
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes(self.shape.iter().product()) as usize
    }

    /// A quantised one is made of known blocks, whatever its elements were to be.
    pub fn draw(&self, rng: &mut Rng) -> Array {
        if self.dtype.is_quantized() {
            return blocks::draw(self.dtype, &self.shape, rng);
        }
        Array::from_fn(self.dtype, &self.shape, |index| (self.fill)(index, rng))
    }
}
