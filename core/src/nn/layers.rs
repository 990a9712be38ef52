//! Ops that treat each token alone.

use heapwise_backend::{Activation, BinaryOp, Gather, Layout, Step, View};

use crate::graph::maps;
use crate::ops::push_linear;
use crate::runtime::{Call, Site};
use crate::{DType, Result, Tensor};

/// The leading axes and the last one.
pub(super) fn rows<'a>(site: &Site<'_>, shape: &'a [usize]) -> Result<(&'a [usize], usize)> {
    let (&width, leading) =
        shape.split_last().ok_or_else(|| site.invalid("`x` needs at least one axis"))?;
    Ok((leading, width))
}

/// The rows of a `[rows, width]` table at some i32, u32 or i64 ids, as `[ids.., width]`. An id
/// outside the table is reported as [`Tensor::take`] says. The rows of a quantised table are f32.
pub fn embedding(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let operands = [table, ids];
    let mut call = Call::from(Site::packed("embedding", &operands)?);
    let [rows, width] = call.axes("table", table, ["rows", "width"])?;
    call.require_countable("the number of rows", rows)?;
    call.require_form("ids", ids, &[DType::I32, DType::U32, DType::I64], ids.shape())?;
    let dtype = if table.dtype().is_quantized() { DType::F32 } else { table.dtype() };
    let out = call.output(dtype, &[ids.shape(), &[width]].concat())?;
    let ids = call.input_as(ids, &[ids.len()]);
    call.check_indices(&ids, 0..rows as i64);
    let kernel = match rows {
        0 => maps::zero(&out),
        _ => Step::Gather(Gather {
            table: call.input(table),
            base: 0,
            keep_missing: false,
            skip: 0,
            out: out.with_layout(Layout::dense(&[ids.len(), width])),
            ids,
        }),
    };
    call.graph.push(kernel);
    call.finish_one(out)
}

/// `x × weightᵀ`, from `[.., k]` and `[n, k]` to `[.., n]`. [`compile`](crate::compile) fuses it
/// with a residual that is added next. The weight may be quantised.
pub fn linear(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    Call::run_packed("linear", [x, weight], |call, [x, weight]| product(call, &x, &weight, x.dtype))
}

/// As [`linear`], but it gives the f32 sums without rounding them to the dtype of `x`, as logits
/// need. It is faster than a product of `x` in f32.
pub fn linear_to_f32(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    Call::run_packed("linear_to_f32", [x, weight], |call, [x, weight]| {
        product(call, &x, &weight, DType::F32)
    })
}

/// `x × weightᵀ + bias`, with a float bias of the shape `[n]`.
pub fn linear_with_bias(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    Call::run_packed("linear_with_bias", [x, weight, bias], |call, [x, weight, addend]| {
        let product = product(call, &x, &weight, x.dtype)?;
        call.require_form("bias", bias, &[bias.dtype()], &weight.shape[..1])?;
        let out = call.output(x.dtype, &product.shape)?;
        call.graph.push(maps::binary(BinaryOp::Add, &product, &addend, &out));
        Ok(out)
    })
}

fn product(call: &mut Call<'_>, x: &View, weight: &View, dtype: DType) -> Result<View> {
    call.require_floats(&call.operands[..1])?;
    call.require_floats(&call.operands[1 + usize::from(weight.dtype.is_quantized())..])?;
    let (leading, width) = rows(call, &x.shape)?;
    let [n, k] = call.axes("weight", call.operands[1], ["outputs", "inputs"])?;
    call.require(
        k == width,
        format_args!(
            "the last axis of `x` is {width} and that of `weight` {k}, and they must match"
        ),
    )?;
    call.require_countable("the inner length", k)?;
    let out = call.output(dtype, &[leading, &[n]].concat())?;
    push_linear(&mut call.graph, x, weight, &out);
    Ok(out)
}

/// `activation(gate) * up`, for tensors of one dtype whose shapes broadcast.
pub fn gated(gate: &Tensor, up: &Tensor, activation: Activation) -> Result<Tensor> {
    let operands = [gate, up];
    let mut call = Call::new("gated", &operands)?;
    call.require_floats(&operands)?;
    call.require_same_dtype(gate.dtype(), up.dtype())?;
    let shape = call.broadcast(gate.shape(), up.shape())?;
    let out = call.output(gate.dtype(), &shape)?;
    let (gate, up) = (call.input(gate), call.input(up));
    call.graph.push(maps::gated(activation, &gate, &up, &out));
    call.finish_one(out)
}
