//! Ops that treat each token alone.

use heapwise_graph::ops::{Embedding, Gated, Linear};

use super::Activation;
use crate::ops::flag_bad_indices;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// The rows of a `[rows, width]` table at some i32, u32 or i64 ids, as `[ids.., width]`. An id
/// outside the table is reported as [`Tensor::take`] says. The rows of a quantised table are f32.
pub fn embedding(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let operands = [table, ids];
    let context = OpContext::packed("embedding", &operands)?;
    let rows = context.apply_one(Embedding, &operands, &[])?;
    flag_bad_indices(&context, ids, table.shape()[0], false, rows)
}

/// `x × weightᵀ`, from `[.., k]` and `[n, k]` to `[.., n]`. [`compile`](crate::compile) fuses it
/// with a residual that is added next. The weight may be quantised.
pub fn linear(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    project("linear", Linear { gives_f32: false }, &[x, weight])
}

/// As [`linear`], but it gives the f32 sums without rounding them to the dtype of `x`, as logits
/// need. It is faster than a product of `x` in f32.
pub fn linear_to_f32(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    project("linear_to_f32", Linear { gives_f32: true }, &[x, weight])
}

/// `x × weightᵀ + bias`, with a float bias of the shape `[n]`.
pub fn linear_with_bias(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    project("linear_with_bias", Linear { gives_f32: false }, &[x, weight, bias])
}

fn project(name: &'static str, op: Linear, operands: &[&Tensor]) -> Result<Tensor> {
    OpContext::packed(name, operands)?.apply_one(op, operands, &[])
}

/// `activation(gate) * up`, for tensors of one dtype whose shapes broadcast.
pub fn gated(gate: &Tensor, up: &Tensor, activation: Activation) -> Result<Tensor> {
    let operands = [gate, up];
    OpContext::new("gated", &operands)?.apply_one(Gated(activation), &operands, &[])
}
