//! Ops that treat each token alone.

use crate::backend::{Gather, Kernel, Layout, Norm, RmsNorm};
use crate::graph::maps;
use crate::runtime::{Call, Site};
use crate::tensor::push_linear;
use crate::{DType, Result, Tensor};

/// The function that a gate passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x * sigmoid(x)`, as in SwiGLU.
    Silu,
    /// `x * sigmoid(1.5957691216 * (x + 0.044715 x³))`: GELU's tanh form, as in GeGLU.
    GeluTanh,
}

/// The leading axes and the last one.
fn rows<'a>(site: &Site<'_>, x: &'a Tensor) -> Result<(&'a [usize], usize)> {
    let (&width, leading) =
        x.shape().split_last().ok_or_else(|| site.invalid("`x` needs at least one axis"))?;
    Ok((leading, width))
}

/// The rows of a `[rows, width]` table at some i32, u32 or i64 ids, as `[ids.., width]`. An id
/// outside the table gives zeros.
pub fn embedding(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let operands = [table, ids];
    let mut call = Call::new("embedding", &operands)?;
    let [rows, width] = call.axes("table", table, ["rows", "width"])?;
    call.require_countable("the number of rows", rows)?;
    call.require_form("ids", ids, &[DType::I32, DType::U32, DType::I64], ids.shape())?;
    let out = call.output(table.dtype(), &[ids.shape(), &[width]].concat())?;
    let kernel = match rows {
        0 => maps::zero(&out),
        _ => Kernel::Gather(Gather {
            table: call.input(table),
            ids: call.input_as(ids, &[ids.len()]),
            base: 0,
            keep_missing: false,
            out: out.with_layout(Layout::dense(&[ids.len(), width])),
        }),
    };
    call.graph.push(kernel);
    call.finish_one(out)
}

/// `x × weightᵀ`, from `[.., k]` and `[n, k]` to `[.., n]`. Add a bias or a residual with
/// [`Tensor::add`]; [`compile`](crate::compile) fuses the two.
pub fn linear(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let operands = [x, weight];
    let mut call = Call::new("linear", &operands)?;
    call.require_floats(&operands)?;
    let (leading, width) = rows(&call, x)?;
    let [n, k] = call.axes("weight", weight, ["outputs", "inputs"])?;
    call.require(
        k == width,
        format_args!(
            "the last axis of `x` is {width} and that of `weight` {k}, and they must match"
        ),
    )?;
    call.require_countable("the inner length", k)?;
    let out = call.output(x.dtype(), &[leading, &[n]].concat())?;
    let (x, weight) = (call.input(x), call.input(weight));
    push_linear(&mut call.graph, &x, &weight, &out);
    call.finish_one(out)
}

/// `x * weight / sqrt(mean(x²) + eps)` along the last axis, with one weight for each column.
pub fn rms_norm(x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
    let operands = [x, weight];
    let mut call = Call::new("rms_norm", &operands)?;
    call.require_floats(&operands)?;
    let (leading, width) = rows(&call, x)?;
    call.require_form("weight", weight, &[weight.dtype()], &[width])?;
    call.require(
        eps.is_finite() && eps >= 0.0,
        format_args!("`eps` must be finite and at least 0, not {eps}"),
    )?;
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

/// `activation(gate) * up`, for tensors of one dtype whose shapes broadcast.
pub fn gated(gate: &Tensor, up: &Tensor, activation: Activation) -> Result<Tensor> {
    let operands = [gate, up];
    let mut call = Call::new("gated", &operands)?;
    call.require_floats(&operands)?;
    call.require_same_dtype(gate, up)?;
    let shape = call.broadcast(gate.shape(), up.shape())?;
    let out = call.output(gate.dtype(), &shape)?;
    let (gate, up) = (call.input(gate), call.input(up));
    call.graph.push(maps::gated(activation, &gate, &up, &out));
    call.finish_one(out)
}
