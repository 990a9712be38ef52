//! Fuses a linear layer's prologue and epilogue.

use heapwise_backend::{BinaryOp, Gate, Linear, Map, Step, View};

use super::Merger;
use super::merge::REACH;
use crate::graph::maps;
use crate::nn::Activation;

const MAX_PARTS: usize = 3;

/// The product that makes all of `view`, if nothing has been fused into it.
fn plain_product<'a>(merger: &'a Merger<'_>, view: &View) -> Option<(usize, &'a Linear)> {
    match merger.maker(view)? {
        (at, step @ Step::Linear(linear)) if step.inputs().len() == 2 => Some((at, linear)),
        _ => None,
    }
}

/// The two inputs and the output of a map.
fn binary_operands(step: &Step) -> Option<[&View; 3]> {
    let Step::Map(Map { inputs, out, .. }) = step else { return None };
    let [left, right] = &inputs[..] else { return None };
    Some([left, right, out])
}

/// Sees an operand of the map that follows a product in that product's shape.
fn as_result(view: &View, product: &Linear) -> Option<View> {
    Some(view.with_layout(view.reshape(&product.parts[0].out.shape)?))
}

/// `activation(x × aᵀ) * (x × bᵀ)`.
pub(super) fn gate(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    let step = merger.step(at)?;
    let [gate, up, out] = binary_operands(step)?;
    let (gate_at, gate_product) = plain_product(merger, gate)?;
    let (up_at, up_product) = plain_product(merger, up)?;
    let mut activations = [Activation::Silu, Activation::GeluTanh].into_iter();
    let activation = activations.find(|&kind| *step == maps::gated(kind, gate, up, out))?;
    if gate_product.x != up_product.x {
        return None;
    }
    let mut merged = up_product.clone();
    merged.gate = Some(Gate { weight: gate_product.parts[0].weight.clone(), activation });
    merged.parts[0].out = as_result(out, up_product)?;
    merger.offer(&[at, gate_at, up_at], Step::Linear(merged))
}

/// A product plus a bias or a residual.
pub(super) fn addend(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    [(0, 1), (1, 0)].into_iter().find_map(|(product, other)| {
        let step = merger.step(at)?;
        let operands @ [left, right, out] = binary_operands(step)?;
        let (product_at, Step::Linear(linear)) = merger.maker(operands[product])? else {
            return None;
        };
        let is_free = linear.parts.len() == 1 && linear.parts[0].addend.is_none();
        if !is_free || *step != maps::binary(BinaryOp::Add, left, right, out) {
            return None;
        }
        let mut merged = linear.clone();
        merged.parts[0].addend = Some(as_result(operands[other], linear)?);
        merged.parts[0].out = as_result(out, linear)?;
        merger.offer(&[at, product_at], Step::Linear(merged))
    })
}

/// Products of one input, such as Q, K and V.
pub(super) fn siblings(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    let ungated = |at: usize| match merger.step(at)? {
        Step::Linear(linear) if linear.gate.is_none() => Some((at, linear)),
        _ => None,
    };
    let (_, linear) = ungated(at)?;
    let earlier = merger.users(&linear.x).range(..at).rev().take(REACH);
    let mut earlier = earlier.filter_map(|&at| ungated(at));
    let (sibling_at, sibling) = earlier.find(|(_, sibling)| sibling.x == linear.x)?;
    let parts = [&sibling.parts[..], &linear.parts[..]].concat();
    if parts.len() > MAX_PARTS || parts.iter().any(|part| part.out.dtype != parts[0].out.dtype) {
        return None;
    }
    let merged = Linear { parts, ..linear.clone() };
    merger.offer(&[sibling_at, at], Step::Linear(merged))
}

/// The norm that makes a product's input.
pub(super) fn norm(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    let Step::Linear(linear @ Linear { norm: None, .. }) = merger.step(at)? else { return None };
    let (norm_at, Step::RmsNorm(norm)) = merger.maker(&linear.x)? else { return None };
    if norm.out.shape != linear.x.shape {
        return None;
    }
    let merged = Linear { x: norm.x.clone(), norm: Some(norm.norm.clone()), ..linear.clone() };
    merger.offer(&[at, norm_at], Step::Linear(merged))
}
