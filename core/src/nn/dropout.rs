//! Dropout.

use heapwise_graph::check::DTypeClass;
use heapwise_graph::ops::{Distribution, Random};

use crate::runtime::OpContext;
use crate::{DType, Result, Tensor};

/// Zeroes each float with a `probability` from 0 to 1, and divides the rest by `1 - probability`.
///
/// The [key](crate::random) picks the elements: those where `random::uniform` in f32 is below the
/// probability. So they are the same on every backend.
pub fn dropout(x: &Tensor, probability: f32, key: &Tensor) -> Result<Tensor> {
    let operands = [x, key];
    let context = OpContext::new("dropout", &operands)?;
    context.check(DTypeClass::Floats.check(x.dtype()))?;
    context.require(
        (0.0..=1.0).contains(&probability),
        format_args!("`probability` must be 0 to 1, not {probability}"),
    )?;
    let shape = context.shape(x.shape())?;
    let op = Random { distribution: Distribution::Uniform, dtype: DType::F32, shape };
    let is_dropped = context.apply_one(op, &[key], &[])?.less(probability)?;
    // At 1, no element is kept.
    let scale = if probability < 1.0 { (1.0 - f64::from(probability)).recip() } else { 0.0 };
    is_dropped.r#where(0, x.multiply(scale)?)
}
