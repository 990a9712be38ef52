//! Softmax and the norms. Their statistics are in f32.

use heapwise_backend::{Layout, Norm, Normalize, RmsNorm, RowForm, Step, View};

use super::layers::rows;
use crate::runtime::{Call, Site, Takes};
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
    Call::run(form.name(), [x], |call, [x]| {
        call.require_dtype(Takes::Floats, x.dtype)?;
        let (axis, out) = (call.axis(x.rank(), axis)?, call.output(x.dtype, &x.shape)?);
        let step = Normalize { x, form, eps: 0.0, weight: None, bias: None, out };
        push_along(call, &step, axis);
        Ok(step.out)
    })
}

/// Adds one kernel if the device has it, and otherwise the parts, which can then fuse with others.
fn push_along(call: &mut Call<'_>, step: &Normalize, axis: usize) {
    let by_rows = || {
        let columns = *step.x.shape.last().filter(|_| !step.x.is_empty())?;
        let matrix =
            |view: &View| Some(view.with_layout(view.reshape(&[view.len() / columns, columns])?));
        let (x, out) = (matrix(&step.x)?, matrix(&step.out)?);
        Some(Step::Normalize(Normalize { x, out, ..step.clone() }))
    };
    match by_rows().filter(|kernel| axis + 1 == step.x.rank() && call.device.supports(kernel)) {
        Some(kernel) => call.graph.push(kernel),
        None => call.graph.normalize(step, &[axis]),
    }
}

fn require_eps(site: &Site<'_>, eps: f32) -> Result<()> {
    let problem = format_args!("`eps` must be finite and at least 0, not {eps}");
    site.require(eps.is_finite() && eps >= 0.0, problem)
}

/// `x * weight / sqrt(mean(x²) + eps)` along the last axis, with one weight for each column.
pub fn rms_norm(x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
    let operands = [x, weight];
    let mut call = Call::new("rms_norm", &operands)?;
    call.require_floats(&operands)?;
    let (leading, width) = rows(&call, x.shape())?;
    call.require_form("weight", weight, &[weight.dtype()], &[width])?;
    require_eps(&call, eps)?;
    let out = call.output(x.dtype(), x.shape())?;
    let matrix = [leading.iter().product(), width];
    let kernel = RmsNorm {
        x: call.input_as(x, &matrix),
        norm: Norm { weight: call.input(weight), eps },
        out: out.with_layout(Layout::dense(&matrix)),
    };
    call.graph.push(Step::RmsNorm(kernel));
    call.finish_one(out)
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, with one weight and one
/// bias for each column.
pub fn layer_norm(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    let operands = Vec::from_iter([Some(x), weight, bias].into_iter().flatten());
    let mut call = Call::new("layer_norm", &operands)?;
    let (_, width) = rows(&call, x.shape())?;
    let step = standard(&mut call, [weight, bias], width, eps)?;
    push_along(&mut call, &step, x.rank() - 1);
    call.finish_one(step.out)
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
    let operands = Vec::from_iter([Some(x), weight, bias].into_iter().flatten());
    let mut call = Call::new("group_norm", &operands)?;
    let channels = x.shape()[call.axis(x.rank(), 1)?];
    call.require(
        (1..=channels.max(1)).contains(&groups) && channels.is_multiple_of(groups),
        format_args!("{channels} channels do not divide into {groups} groups"),
    )?;
    let mut step = standard(&mut call, [weight, bias], channels, eps)?;
    for vector in step.weight.iter_mut().chain(&mut step.bias) {
        *vector = vector.with_layout(vector.split_axis(0, groups)).leading(3);
    }
    let (planes, out) = (call.graph.around(&step.x, 1), step.out.clone());
    step.x = planes.with_layout(planes.split_axis(1, groups));
    step.out.layout = Layout::dense(&step.x.shape);
    call.graph.normalize(&step, &[2, 3]);
    call.finish_one(out)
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
    let operands = Vec::from_iter([x, mean, variance].into_iter().chain(weight).chain(bias));
    let mut call = Call::new("batch_norm", &operands)?;
    let channels = x.shape()[call.axis(x.rank(), 1)?];
    call.require_form("mean", mean, &[mean.dtype()], &[channels])?;
    call.require_form("variance", variance, &[variance.dtype()], &[channels])?;
    let by_channel = |view: &View| view.leading(x.rank() - 1);
    let mut step = standard(&mut call, [weight, bias], channels, eps)?;
    step.weight.iter_mut().chain(&mut step.bias).for_each(|vector| *vector = by_channel(vector));
    let [mean, variance] = [mean, variance].map(|tensor| by_channel(&call.input(tensor)));
    call.graph.standardise(&step, &variance, |f| f.load(&step.x) - f.load(&mean));
    call.finish_one(step.out)
}

/// A norm that centres the call's first operand, with a weight and a bias of this length.
fn standard<'a>(
    call: &mut Call<'a>,
    vectors: [Option<&'a Tensor>; 2],
    length: usize,
    eps: f32,
) -> Result<Normalize> {
    call.require_floats(call.operands)?;
    require_eps(call, eps)?;
    for (name, vector) in ["weight", "bias"].into_iter().zip(vectors) {
        vector.map_or(Ok(()), |own| call.require_form(name, own, &[own.dtype()], &[length]))?;
    }
    let [weight, bias] = vectors.map(|vector| vector.map(|vector| call.input(vector)));
    let x = call.input(call.operands[0]);
    let out = call.output(x.dtype, &x.shape)?;
    Ok(Normalize { x, form: RowForm::Standard, eps, weight, bias, out })
}
