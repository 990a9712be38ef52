//! Softmax and the norms. Their statistics are in f32.

use heapwise_backend::RowForm;
use heapwise_graph::Float;
use heapwise_graph::ops::{Affine, BatchNorm, GroupNorm, Norm};

use super::given;
use crate::ops::specialized;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// `e^x` over its sum along an axis. A line that is all -∞ gives NaN.
pub fn softmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    exponentials(RowForm::Softmax, x, axis)
}

/// The logarithm of [`softmax`], which stays finite where that would be 0.
pub fn log_softmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    exponentials(RowForm::LogSoftmax, x, axis)
}

fn exponentials(form: RowForm, x: &Tensor, axis: isize) -> Result<Tensor> {
    let operands = [x];
    let context = OpContext::new(form.name(), &operands)?;
    let axis = context.axis(x.rank(), axis)?;
    context.apply_one(Norm::plain(form, axis), &operands, &[])
}

fn affine(weight: Option<&Tensor>, bias: Option<&Tensor>) -> Affine {
    Affine { has_weight: weight.is_some(), has_bias: bias.is_some() }
}

fn by_rows(
    name: &'static str,
    form: RowForm,
    x: &Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    eps: f32,
) -> Result<Tensor> {
    let operands = given([Some(x), weight, bias]);
    let op = Norm {
        form,
        axis: x.rank().saturating_sub(1),
        eps: Float(eps),
        affine: affine(weight, bias),
    };
    OpContext::new(name, &operands)?.apply_one(op, &operands, &[])
}

/// `x * weight / sqrt(mean(x²) + eps)` along the last axis, with one weight for each column.
pub fn rms_norm(x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
    by_rows("rms_norm", RowForm::RootMeanSquare, x, [Some(weight), None], eps)
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, with one weight and one
/// bias for each column.
pub fn layer_norm(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    by_rows("layer_norm", RowForm::Standard, x, [weight, bias], eps)
}

/// As [`layer_norm`] for `[batch, channels, ..]`, with statistics over each of so many `groups` of
/// channels, and one weight and one bias for each channel.
pub fn group_norm(
    x: &Tensor,
    groups: usize,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    let operands = given([Some(x), weight, bias]);
    let op =
        GroupNorm { groups: specialized(groups), eps: Float(eps), affine: affine(weight, bias) };
    OpContext::new("group_norm", &operands)?.apply_one(op, &operands, &[])
}

/// As [`layer_norm`] for `[batch, channels, ..]`, with a given mean, variance, weight and bias for
/// each channel.
pub fn batch_norm(
    x: &Tensor,
    mean: &Tensor,
    variance: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    let operands = given([Some(x), Some(mean), Some(variance), weight, bias]);
    let op = BatchNorm { eps: Some(Float(eps)), affine: affine(weight, bias) };
    OpContext::new("batch_norm", &operands)?.apply_one(op, &operands, &[])
}
