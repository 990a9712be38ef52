//! Products, norms, gates and lookups.

use heapwise_core::nn::Activation;

use super::array::common_shape;
use super::{Array, Estimate, Number, Result, noise};

impl Array {
    pub fn matmul(&self, other: &Self) -> Result<Self> {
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
        Ok(Self::from_reals(dtype, &batched(m, n), products))
    }
}

pub fn linear(x: &Array, weight: &Array) -> Result<Array> {
    let leading = &x.shape()[..x.shape().len() - 1];
    let rows = x.reshape(&[leading.iter().product(), x.width()])?;
    rows.matmul(&weight.transpose(0, 1)?)?.reshape(&[leading, &weight.shape()[..1]].concat())
}

pub fn rms_norm(x: &Array, weight: &Array, eps: f32) -> Result<Array> {
    let weight = weight.reals();
    let mut normalised = Vec::new();
    for row in x.reals().chunks(x.width().max(1)) {
        let squares: Vec<_> =
            row.iter().map(|x| x.through(x.value.powi(2), 2.0 * x.value)).collect();
        let mean = Estimate::sum(&squares) / Estimate::exact(row.len() as f64);
        let shifted = mean + Estimate::exact(eps.into());
        let root = shifted.value.sqrt();
        let root = shifted.through(root, 0.5 / root);
        normalised.extend(row.iter().zip(&weight).map(|(&x, &weight)| x * weight / root));
    }
    Ok(Array::from_reals(x.dtype(), x.shape(), normalised))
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
        other => panic!("the oracle does not know {other:?}"),
    };
    let sigmoid = 1.0 / (1.0 + (-inner).exp());
    let bell = sigmoid * (1.0 - sigmoid);
    // A sigmoid made from tanh has an absolute error, however small it is itself.
    let sigmoid_error = bell * noise::exponential(inner) + noise::DIVISION;
    input.through(x * sigmoid, sigmoid + x * bell * inner_slope).blur_by(x * sigmoid_error)
}

pub fn embedding(table: &Array, ids: &Array) -> Result<Array> {
    let [rows, width] = table.dims();
    Ok(Array::from_fn(table.dtype(), &[ids.shape(), &[width]].concat(), |index| {
        let (&column, place) = index.split_last().expect("the result has a last axis");
        match usize::try_from(ids.at(place).integer()) {
            Ok(row) if row < rows => table.at(&[row, column]),
            _ => Number::zero(table.dtype()),
        }
    }))
}
