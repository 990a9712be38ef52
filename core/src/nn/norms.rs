//! Softmax and the norms. Their statistics are in f32.

use super::layers::rows;
use crate::backend::{Kernel, Layout, Norm, ReduceOp, RmsNorm, Scalar, UnaryOp, View};
use crate::graph::{Graph, Term};
use crate::runtime::{Call, Site, Takes};
use crate::{Result, Tensor};

/// `e^x` over its sum along an axis. A line that is all -∞ gives NaN.
pub fn softmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    exponentials("softmax", x, axis, |shifted, sum| shifted.exp() / sum)
}

/// The logarithm of [`softmax`], which stays finite where that would be 0.
pub fn log_softmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    exponentials("log_softmax", x, axis, |shifted, sum| shifted - sum.log())
}

/// `finish` takes an element less the greatest of its line, and the sum of the exponentials of those.
fn exponentials(
    name: &'static str,
    x: &Tensor,
    axis: isize,
    finish: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>,
) -> Result<Tensor> {
    Call::run(name, [x], |call, [x]| {
        call.require_dtype(Takes::Floats, x.dtype)?;
        let (axes, graph) = ([call.axis(x.rank(), axis)?], &mut call.graph);
        let top = graph.reduce((ReduceOp::Max, Scalar::F32), &x.shape, &axes, |f| f.load(&x));
        let sum = graph.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, &axes, |f| {
            (f.load(&x) - f.load(&top)).exp()
        });
        Ok(graph.compute(x.dtype, &x.shape, |f| finish(f.load(&x) - f.load(&top), f.load(&sum))))
    })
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
    call.graph.push(Kernel::RmsNorm(kernel));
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
    let (affine, x) = (Affine::new(&mut call, [weight, bias], width, eps)?, call.input(x));
    let out = affine.standardise(&mut call.graph, &x, &[x.rank() - 1]);
    call.finish_one(out)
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
    let affine = Affine::new(&mut call, [weight, bias], channels, eps)?;
    let affine = affine.map(|view| view.with_layout(view.split_axis(0, groups)).leading(3));
    let whole = call.input(x);
    let planes = call.graph.around(&whole, 1);
    let grouped = planes.with_layout(planes.split_axis(1, groups));
    let out = affine.standardise(&mut call.graph, &grouped, &[2, 3]);
    call.finish_one(out.with_layout(Layout::dense(x.shape())))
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
    let affine = Affine::new(&mut call, [weight, bias], channels, eps)?.map(by_channel);
    let [x, mean, variance] = [x, mean, variance].map(|tensor| call.input(tensor));
    let out = affine.apply(&mut call.graph, &x, &by_channel(&mean), &by_channel(&variance));
    call.finish_one(out)
}

/// The last step of a norm that centres its input.
struct Affine {
    weight: Option<View>,
    bias: Option<View>,
    eps: f32,
}

impl Affine {
    fn new<'a>(
        call: &mut Call<'a>,
        tensors: [Option<&'a Tensor>; 2],
        length: usize,
        eps: f32,
    ) -> Result<Self> {
        call.require_floats(call.operands)?;
        require_eps(call, eps)?;
        for (name, tensor) in ["weight", "bias"].into_iter().zip(tensors) {
            tensor.map_or(Ok(()), |tensor| {
                call.require_form(name, tensor, &[tensor.dtype()], &[length])
            })?;
        }
        let [weight, bias] = tensors.map(|tensor| tensor.map(|tensor| call.input(tensor)));
        Ok(Self { weight, bias, eps })
    }

    fn map(self, change: impl Fn(&View) -> View) -> Self {
        Self {
            weight: self.weight.as_ref().map(&change),
            bias: self.bias.as_ref().map(&change),
            ..self
        }
    }

    fn standardise(&self, graph: &mut Graph, x: &View, axes: &[usize]) -> View {
        // Each use of the mean has its own division, which folds into that step.
        let sum = graph.sum(x, axes);
        let [first, second] = [(); 2].map(|()| graph.mean(x, &sum));
        let variance = graph.variance(x, &first, axes, 0.0);
        self.apply(graph, x, &second, &variance)
    }

    fn apply(&self, graph: &mut Graph, x: &View, mean: &View, variance: &View) -> View {
        graph.compute(x.dtype, &x.shape, |f| {
            let scale = (f.load(variance) + f.float(self.eps)).of_positive(UnaryOp::Rsqrt);
            let standard = (f.load(x) - f.load(mean)) * scale;
            let scaled = self.weight.iter().fold(standard, |x, weight| x * f.load(weight));
            self.bias.iter().fold(scaled, |x, bias| x + f.load(bias))
        })
    }
}
