//! Seeded random numbers. Each element is a function of the seed and its own index, so the backend,
//! the shards and the threads change nothing.

use std::ops::Range;

use heapwise_backend::{Constant, Scalar};
use heapwise_graph::check::DTypeClass;
use heapwise_graph::ops::{Distribution, Random};
use heapwise_graph::{Number, Numbers};

use super::Literal;
use crate::runtime::OpContext;
use crate::{DType, Device, Result, Tensor};

/// The key that a seed stands for.
pub(crate) fn seed_words(seed: u64) -> [u32; 2] {
    [seed as u32, (seed >> 32) as u32]
}

pub(crate) fn seed_numbers(seed: u64) -> [Number; 2] {
    seed_words(seed).map(|word| Constant(word.into()).into())
}

/// What to draw.
pub(crate) enum Draw {
    Uniform,
    Normal,
    Integers(Range<i64>),
}

impl Draw {
    fn name(&self) -> &'static str {
        match self {
            Self::Uniform => "random_uniform",
            Self::Normal => "random_normal",
            Self::Integers(_) => "random_integers",
        }
    }

    fn by_seed(self, device: &Device, dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
        let context = OpContext::making(self.name(), device, dtype, shape);
        self.apply(&context, dtype, shape, seed_numbers(seed).into())
    }

    pub fn by_key(self, key: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let operands = [key];
        self.apply(&OpContext::new(self.name(), &operands)?, dtype, shape, Numbers::new())
    }

    /// The key is the context's operand, or else `numbers`.
    fn apply(
        &self,
        context: &OpContext<'_>,
        dtype: DType,
        shape: &[usize],
        mut numbers: Numbers,
    ) -> Result<Tensor> {
        let distribution = match self {
            Self::Uniform => Distribution::Uniform,
            Self::Normal => Distribution::Normal,
            Self::Integers(range) => {
                numbers.extend(least_and_count(context, dtype, range)?);
                Distribution::Integers
            }
        };
        let op = Random { distribution, dtype, shape: context.shape(shape)? };
        context.apply_one(op, context.operands, &numbers)
    }
}

fn least_and_count(
    context: &OpContext<'_>,
    dtype: DType,
    range: &Range<i64>,
) -> Result<[Number; 2]> {
    context.check(DTypeClass::Bits.check(dtype))?;
    let Some(count) = range.end.checked_sub(range.start).filter(|&count| count > 0) else {
        return Err(context.invalid(format_args!("{range:?} must hold 1 to {} numbers", i64::MAX)));
    };
    for end in [range.start, range.end - 1] {
        Literal::Integer(end).resolve(context, dtype)?;
    }
    Ok([range.start, count].map(|number| Scalar::I64.constant(number).into()))
}

impl Tensor {
    /// Floats from 0 to under 1. A seed gives the same bits on every backend.
    pub fn random_uniform(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        seed: u64,
    ) -> Result<Self> {
        Draw::Uniform.by_seed(device, dtype, shape, seed)
    }

    /// Normal floats of mean 0 and variance 1. A seed gives the same on every backend, but for
    /// the rounding of a logarithm and a cosine.
    pub fn random_normal(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        seed: u64,
    ) -> Result<Self> {
        Draw::Normal.by_seed(device, dtype, shape, seed)
    }

    /// Integers from a range of under 2^63. A seed gives the same on every backend.
    pub fn random_integers(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        range: Range<i64>,
        seed: u64,
    ) -> Result<Self> {
        Draw::Integers(range).by_seed(device, dtype, shape, seed)
    }
}
