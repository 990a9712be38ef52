//! The operands of a step, which are the same on every device.

use std::fmt;

use heapwise::prelude::*;
use heapwise_models::random_tensor;

use crate::Result;

pub struct Operand {
    dtype: DType,
    shape: Vec<usize>,
    values: Values,
}

enum Values {
    Random { mean: f32, deviation: f32 },
    Given(Vec<u8>),
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            Vec::from_iter(self.shape.iter().map(usize::to_string)).join("x"),
            self.dtype
        )
    }
}

impl Operand {
    pub fn random(dtype: DType, shape: &[usize], mean: f32, deviation: f32) -> Self {
        Self { dtype, shape: shape.into(), values: Values::Random { mean, deviation } }
    }

    /// A matrix that keeps the scale of what it multiplies.
    pub fn weight(dtype: DType, outputs: usize, inputs: usize) -> Self {
        Self::random(dtype, &[outputs, inputs], 0.0, (inputs as f32).sqrt().recip())
    }

    pub fn vector<T: heapwise::Element>(values: &[T]) -> Self {
        let bytes = bytemuck::cast_slice(values).into();
        Self { dtype: T::DTYPE, shape: vec![values.len()], values: Values::Given(bytes) }
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.shape.iter().product())
    }

    pub fn upload(&self, device: &Device, seed: usize) -> Result<Tensor> {
        let Self { dtype, shape, values } = self;
        Ok(match *values {
            Values::Given(ref bytes) => Tensor::from_bytes(device, *dtype, shape, bytes)?,
            Values::Random { mean, deviation } => {
                random_tensor(device, *dtype, shape, (mean, deviation), (seed as u64) << 32)?
            }
        })
    }
}

/// Makes `copies` of all the operands, one set after another, each in memory of its own.
pub fn upload(
    device: &Device,
    operands: &[Operand],
    first_seed: usize,
    copies: usize,
) -> Result<Vec<Tensor>> {
    let all = operands.iter().zip(first_seed..).cycle().take(copies * operands.len());
    all.map(|(operand, seed)| operand.upload(device, seed)).collect()
}
