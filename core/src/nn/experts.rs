//! The ops of a mixture of experts. The choice stays on the device, so a step waits for nothing.

use heapwise_graph::ops::{GroupedLinear, Route};

use super::Activation;
use crate::ops::{pair, specialized};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// Top-k routing: from logits `[.., experts]` to f32 weights and i32 experts, each `[.., k]`.
///
/// The experts are in the order of [`Tensor::top_k`]. The weights are the softmax of all the logits,
/// or with `normalize` of the chosen ones alone, so that they add up to 1.
pub fn route(logits: &Tensor, k: usize, normalize: bool) -> Result<(Tensor, Tensor)> {
    let (operands, op) = ([logits], Route { choices: specialized(k), normalize });
    OpContext::new("route", &operands)?.apply(op, &operands, &[]).map(pair)
}

/// A grouped matmul: each row of `x` times the transpose of its own expert's matrix.
///
/// `weight` is `[all experts, n, k]` and may be quantised. `experts` is i32, such as `[tokens, choices]`.
/// `x` has those axes and then `k`, with length 1 for any that it is shared along, and the result has
/// them and then `n`. Only the chosen experts are read, and an id that names none gives zeros.
pub fn grouped_linear(x: &Tensor, weight: &Tensor, experts: &Tensor) -> Result<Tensor> {
    let operands = [x, experts, weight];
    OpContext::packed("grouped_linear", &operands)?.apply_one(GroupedLinear(None), &operands, &[])
}

/// [`gated`](super::gated) of the [`grouped_linear`]s with `gate` and with `up`, in one kernel.
pub fn grouped_gated(
    x: &Tensor,
    gate: &Tensor,
    up: &Tensor,
    experts: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let (operands, op) = ([x, experts, up, gate], GroupedLinear(Some(activation)));
    OpContext::packed("grouped_gated", &operands)?.apply_one(op, &operands, &[])
}
