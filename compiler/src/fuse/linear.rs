//! Fuses linear layers with each other, and with their epilogues.

use heapwise_backend::{
    BinaryOp, DType, Epilogue, Expr, Gate, Linear, Map, Op, Step, Uniform, View,
};
use heapwise_graph::steps::maps;
use smallvec::SmallVec;

use super::merge::REACH;
use super::{Fusion, Merger};
use crate::Sequence;

const MAX_PARTS: usize = 3;

/// The matmul that makes all of `view`, if nothing has been fused into it.
fn plain_matmul<'a>(sequence: &'a Sequence, view: &View) -> Option<(usize, &'a Linear)> {
    match sequence.maker(view)? {
        (at, step @ Step::Linear(linear)) if step.inputs().len() == 2 => Some((at, linear)),
        _ => None,
    }
}

/// Sees an operand of the map that follows a matmul in that matmul's shape.
fn as_operand(view: &View, matmul: &Linear) -> Option<View> {
    Some(view.with_layout(view.reshape(&matmul.parts[0].out.shape)?))
}

/// The same for the map's output, if a matmul can write that.
fn as_result(view: &View, matmul: &Linear) -> Option<View> {
    [DType::F32, matmul.x.dtype].contains(&view.dtype).then(|| as_operand(view, matmul))?
}

/// The places of the maps that depend on two matmuls alone. Once each is one map, it may be a gate.
pub(super) fn gate_maps(sequence: &Sequence) -> Vec<usize> {
    let mut sources = vec![SmallVec::<[usize; 2]>::new(); sequence.slots.len()];
    let mut places = Vec::new();
    for at in 0..sequence.len() {
        let Some(Step::Map(map)) = sequence.step(at) else { continue };
        let mut own = SmallVec::<[usize; 2]>::new();
        let is_from_matmuls = map.inputs.iter().all(|input| {
            let matmul = plain_matmul(sequence, input).map(|(at, _)| at);
            own.extend(matmul.into_iter().chain(sources[input.slot].iter().copied()));
            matmul.is_some() || !sources[input.slot].is_empty()
        });
        own.sort_unstable();
        own.dedup();
        let x = |index: usize| sequence.step(own[index]).map(|matmul| matmul.inputs()[0]);
        if is_from_matmuls && (own.len() == 1 || own.len() == 2 && x(0) == x(1)) {
            places.extend((own.len() == 2).then_some(at));
            sources[map.out.slot] = own;
        }
    }
    places
}

/// A map's expression as a matmul can hold it, with the part's sum as input 1 and any other as 0.
fn as_epilogue(map: &Map, sum: usize) -> Option<Expr> {
    self_contained(map, |input| usize::from(input == sum))
}

/// A map's expression with new numbers for its inputs, if it can do without all else that the map holds.
pub(super) fn self_contained(map: &Map, renumber: impl Fn(usize) -> usize) -> Option<Expr> {
    if map.expr.nodes.len() > Gate::MAX_NODES || !map.side_outputs.is_empty() {
        return None;
    }
    let mut expr = map.expr.clone();
    for node in &mut expr.nodes {
        node.op = match node.op {
            Op::Input(input) => Op::Input(renumber(input)),
            Op::Constant(index) => match map.constants[index] {
                Uniform::Fixed(constant) => Op::Literal(constant),
                Uniform::Argument(_) => return None,
            },
            Op::Output(_) | Op::Counter(_) => return None,
            other => other,
        };
    }
    Some(expr)
}

/// Any function of `x × aᵀ` and `x × bᵀ`, such as SwiGLU.
pub(super) fn gate(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(map @ Map { inputs, out, .. }) = merger.step(at)? else { return None };
    let [gate, up] = &inputs[..] else { return None };
    let (gate_at, gate_matmul) = plain_matmul(merger, gate)?;
    let (up_at, up_matmul) = plain_matmul(merger, up)?;
    if gate_matmul.x != up_matmul.x {
        return None;
    }
    let (expr, mut merged) = (as_epilogue(map, 1)?, up_matmul.clone());
    merged.gate = Some(Gate { weight: gate_matmul.parts[0].weight.clone(), expr });
    merged.parts[0].out = as_result(out, up_matmul)?;
    merger.offer(&[at, gate_at, up_at], Step::Linear(merged))
}

/// A matmul plus a bias or a residual.
pub(super) fn addend(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let step @ Step::Map(Map { inputs, out, .. }) = merger.step(at)? else { return None };
    let [left, right] = &inputs[..] else { return None };
    [(left, right), (right, left)].into_iter().find_map(|(product, other)| {
        let (matmul_at, Step::Linear(linear)) = merger.maker(product)? else { return None };
        let is_free = linear.parts.len() == 1 && linear.parts[0].addend.is_none();
        if !is_free
            || !merger.is_whole(&linear.parts[0].out)
            || *step != maps::binary(BinaryOp::Add, left, right, out)
        {
            return None;
        }
        let mut merged = linear.clone();
        merged.parts[0].addend = Some(as_operand(other, linear)?);
        merged.parts[0].out = as_result(out, linear)?;
        merger.offer(&[at, matmul_at], Step::Linear(merged))
    })
}

/// Any function of a matmul and at most one other float, such as GELU or a residual after a bias.
pub(super) fn epilogue(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(map @ Map { inputs, out, .. }) = merger.step(at)? else { return None };
    if inputs.len() > 2 || !inputs.iter().all(|input| input.dtype.is_float()) {
        return None;
    }
    (0..inputs.len()).find_map(|sum| {
        let (matmul_at, Step::Linear(linear)) = merger.maker(&inputs[sum])? else { return None };
        let is_free = linear.parts.len() == 1 && linear.expr().is_none();
        if !is_free || !merger.is_whole(&linear.parts[0].out) {
            return None;
        }
        let operand = match inputs.get(1 - sum) {
            Some(other) => Some(as_operand(other, linear)?),
            None => None,
        };
        let mut merged = linear.clone();
        merged.epilogue = Some(Epilogue { operand, expr: as_epilogue(map, sum)? });
        merged.parts[0].out = as_result(out, linear)?;
        merger.offer(&[at, matmul_at], Step::Linear(merged))
    })
}

/// Matmuls of one input, such as Q, K and V.
pub(super) fn siblings(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let ungated = |at: usize| match merger.step(at)? {
        Step::Linear(linear) if linear.gate.is_none() => Some((at, linear)),
        _ => None,
    };
    let (_, linear) = ungated(at)?;
    let earlier = merger.users(linear.x.slot).range(..at).rev().take(REACH);
    let mut earlier = earlier.filter_map(|&at| ungated(at));
    let (sibling_at, sibling) = earlier.find(|(_, sibling)| sibling.x == linear.x)?;
    let parts = [&sibling.parts[..], &linear.parts[..]].concat();
    if parts.len() > MAX_PARTS || parts.iter().any(|part| part.out.dtype != parts[0].out.dtype) {
        return None;
    }
    let merged = Linear::new(linear.x.clone(), parts);
    merger.offer(&[sibling_at, at], Step::Linear(merged))
}
