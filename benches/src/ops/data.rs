//! The operands of a step, which are the same on every device.

use heapwise::prelude::*;
use heapwise::{bf16, f16};

use crate::Result;

/// Random values repeat after this many, a prime, so that a large tensor is made by copying.
const PERIOD: usize = 262_139;

pub struct Operand {
    dtype: DType,
    shape: Vec<usize>,
    values: Values,
}

enum Values {
    Random { mean: f32, deviation: f32 },
    Given(Vec<u8>),
}

impl Operand {
    pub fn random(dtype: DType, shape: &[usize], mean: f32, deviation: f32) -> Self {
        Self { dtype, shape: shape.into(), values: Values::Random { mean, deviation } }
    }

    pub fn vector<T: heapwise::Element>(values: &[T]) -> Self {
        let bytes = bytemuck::cast_slice(values).into();
        Self { dtype: T::DTYPE, shape: vec![values.len()], values: Values::Given(bytes) }
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    fn contents(&self, seed: usize) -> Vec<u8> {
        let (mean, deviation) = match self.values {
            Values::Random { mean, deviation } => (mean, deviation),
            Values::Given(ref bytes) => return bytes.clone(),
        };
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut bytes = Vec::with_capacity(self.bytes());
        for _ in 0..PERIOD.min(self.shape.iter().product()) {
            let value = mean + (random.f32() - 0.5) * 12f32.sqrt() * deviation;
            match self.dtype {
                DType::F16 => bytes.extend(f16::from_f32(value).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f32(value).to_ne_bytes()),
                _ => bytes.extend(value.to_ne_bytes()),
            }
        }
        while bytes.len() < self.bytes() {
            bytes.extend_from_within(..bytes.len().min(self.bytes() - bytes.len()));
        }
        bytes
    }
}

/// Makes `copies` of all the operands, one set after another, each in memory of its own.
pub fn upload(
    device: &Device,
    operands: &[Operand],
    first_seed: usize,
    copies: usize,
) -> Result<Vec<Tensor>> {
    let seeded = operands.iter().zip(first_seed..);
    let contents: Vec<_> =
        seeded.map(|(operand, seed)| (operand, operand.contents(seed))).collect();
    let all = contents.iter().cycle().take(copies * operands.len());
    all.map(|(operand, bytes)| {
        Ok(Tensor::from_bytes(device, operand.dtype, &operand.shape, bytes)?)
    })
    .collect()
}
