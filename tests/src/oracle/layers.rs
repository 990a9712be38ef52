//! Products, gates and lookups.

use heapwise_core::DType;
use heapwise_core::nn::Activation;

use super::array::common_shape;
use super::{Array, Estimate, Number, Result, noise};

impl Array {
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        if self.shape().len() == 1 {
            let product = self.expand_dims(0)?.matmul(other)?;
            return product.squeeze(if other.shape().len() == 1 { -1 } else { -2 });
        }
        if other.shape().len() == 1 {
            return self.matmul(&other.expand_dims(1)?)?.squeeze(-1);
        }
        if !self.dtype().is_float() {
            let terms = self.expand_dims(-1)?.multiply(&other.expand_dims(-3)?)?;
            return terms.sum(-2, false)?.astype(self.dtype());
        }
        self.product_in(self.dtype(), other)
    }

    /// The product of two float matrices or batches of them, rounded to `result`.
    fn product_in(&self, result: DType, other: &Self) -> Result<Self> {
        let (left_batch, &[m, k]) = self.shape().split_last_chunk().expect("a matrix");
        let (right_batch, &[_, n]) = other.shape().split_last_chunk().expect("a matrix");
        let batch = common_shape(left_batch, right_batch);
        let batched = |rows, columns| [&batch[..], &[rows, columns]].concat();
        let dtype = self.dtype();

        let rows = self.broadcast_to(&batched(m, k))?.reals();
        let mut columns = other.transpose(-1, -2)?.broadcast_to(&batched(n, k))?.reals();
        if other.dtype() != dtype {
            // The contract lets a backend round the right side to the dtype of the left.
            columns.iter_mut().for_each(|real| *real = real.maybe_rounded(dtype));
        }
        let products = (0..batch.iter().product::<usize>() * m * n).map(|flat| {
            let (row, column) = (flat / n, flat / (m * n) * n + flat % n);
            Estimate::dot(&rows[row * k..][..k], &columns[column * k..][..k], dtype)
        });
        Ok(Self::from_reals(result, &batched(m, n), products))
    }
}

pub fn linear(x: &Array, weight: &Array) -> Result<Array> {
    linear_in(x.dtype(), x, weight)
}

pub fn linear_to_f32(x: &Array, weight: &Array) -> Result<Array> {
    linear_in(DType::F32, x, weight)
}

fn linear_in(result: DType, x: &Array, weight: &Array) -> Result<Array> {
    let leading = &x.shape()[..x.shape().len() - 1];
    let rows = x.reshape(&[leading.iter().product(), x.width()])?;
    rows.product_in(result, &weight.transpose(0, 1)?)?
        .reshape(&[leading, &weight.shape()[..1]].concat())
}

pub fn linear_with_bias(x: &Array, weight: &Array, bias: &Array) -> Result<Array> {
    let (products, bias) = (linear(x, weight)?, bias.reals());
    let sums = products.reals().into_iter().zip(bias.into_iter().cycle());
    let sums = sums.map(|(product, bias)| (product + bias).blur(noise::ARITHMETIC));
    Ok(Array::from_reals(x.dtype(), products.shape(), sums))
}

pub fn gated(gate: &Array, up: &Array, activation: Activation) -> Result<Array> {
    let products = gate.reals().into_iter().zip(up.reals());
    let products =
        products.map(|(gate, up)| (activate(gate, activation) * up).blur(noise::ARITHMETIC));
    Ok(Array::from_reals(gate.dtype(), gate.shape(), products))
}

/// Both activations are `x * sigmoid(inner(x))`.
fn activate(input: Estimate, activation: Activation) -> Estimate {
    let x = input.value;
    let (inner, inner_slope) = match activation {
        Activation::Silu => (x, 1.0),
        Activation::GeluTanh => {
            let factor = 2.0 * std::f64::consts::FRAC_2_PI.sqrt();
            (factor * (x + 0.044715 * x.powi(3)), factor * (1.0 + 3.0 * 0.044715 * x * x))
        }
        other => unimplemented!("the oracle has no {other:?}"),
    };
    let sigmoid = 1.0 / (1.0 + (-inner).exp());
    let bell = sigmoid * (1.0 - sigmoid);
    // A sigmoid made from tanh has an absolute error, however small it is itself.
    let sigmoid_error = bell * noise::exponential(inner) + noise::DIVISION;
    input.through(x * sigmoid, sigmoid + x * bell * inner_slope).blur_by(x * sigmoid_error)
}

pub fn embedding(table: &Array, ids: &Array) -> Result<Array> {
    let [rows, width] = table.dims();
    let dtype = if table.dtype().is_quantized() { DType::F32 } else { table.dtype() };
    Ok(Array::from_fn(dtype, &[ids.shape(), &[width]].concat(), |index| {
        let (&column, place) = index.split_last().expect("the result has a last axis");
        match usize::try_from(ids.at(place).integer()) {
            Ok(row) if row < rows => table.at(&[row, column]),
            _ => Number::zero(dtype),
        }
    }))
}
