//! Fuses the weighted sum of a token's experts into their last matmul.

use heapwise_backend::{
    BinaryOp, Combine, DType, Expr, GroupedLinear, Map, NodeId, Op, Reduce, ReduceOp, Step,
    UnaryOp, View,
};

use super::{Fusion, Merger};

/// What a node computes, but for any rounding.
fn unrounded(expr: &Expr, node: NodeId) -> Op {
    match expr.nodes[node].op {
        Op::Unary(UnaryOp::ToF16 | UnaryOp::ToBf16, inner) => unrounded(expr, inner),
        Op::Cast(inner) if expr.nodes[inner].scalar == expr.nodes[node].scalar => {
            unrounded(expr, inner)
        }
        op => op,
    }
}

/// The two floats of a map that only applies `wanted` to them, in both orders.
fn operands_of(map: &Map, wanted: BinaryOp) -> Option<[[&View; 2]; 2]> {
    let Op::Binary(op, left, right) = unrounded(&map.expr, map.expr.nodes.len() - 1) else {
        return None;
    };
    let input = |node| match unrounded(&map.expr, node) {
        Op::Input(at) => Some(&map.inputs[at]).filter(|own| own.dtype.is_float()),
        _ => None,
    };
    let (left, right) = (input(left)?, input(right)?);
    (op == wanted && map.side_outputs.is_empty()).then_some([[left, right], [right, left]])
}

fn reshaped(view: &View, shape: &[usize]) -> Option<View> {
    (view.len() == shape.iter().product()).then(|| Some(view.with_layout(view.reshape(shape)?)))?
}

/// A sum over the choices of each result times its weight.
pub(super) fn combine(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Reduce(sum @ Reduce { op: ReduceOp::Sum, terms }) = merger.step(at)? else {
        return None;
    };
    operands_of(terms, BinaryOp::Mul)?.into_iter().find_map(|[results, weights]| {
        let (maker_at, Step::GroupedLinear(step)) = merger.sole_writer(results.slot)? else {
            return None;
        };
        let [tokens, choices, n] = [0, 1, 2].map(|axis| step.out.shape[axis]);
        let by_choice = |view: &View| {
            reshaped(view, &[tokens, n, choices]).map(|own| own.with_layout(own.transpose(1, 2)))
        };
        let (results, weights) = (by_choice(results)?, by_choice(weights)?);
        let is_free = step.is_plain() && step.gate.is_none() && !step.keep_missing;
        let is_summed = merger.is_whole(&results) && merger.is_whole(&step.out);
        if !is_free || !step.has_few_tokens() || !is_summed || weights.strides[2] != 0 {
            return None;
        }
        let out = reshaped(&sum.results(), &[tokens, 1, n])?;
        let weights = weights.with_layout(weights.select(2, 0));
        let combine = Some(Combine { weights, addend: None });
        let merged = GroupedLinear { combine, out, ..step.clone() };
        merger.offer(&[at, maker_at], Step::GroupedLinear(merged))
    })
}

/// That sum plus a residual.
pub(super) fn addend(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(map) = merger.step(at)? else { return None };
    operands_of(map, BinaryOp::Add)?.into_iter().find_map(|[sum, other]| {
        let (maker_at, Step::GroupedLinear(step)) = merger.maker(sum)? else { return None };
        let mut merged = step.clone();
        let combine = merged.combine.as_mut().filter(|own| own.addend.is_none())?;
        if !merger.is_whole(&step.out) || ![DType::F32, step.x.dtype].contains(&map.out.dtype) {
            return None;
        }
        combine.addend = Some(reshaped(other, &step.out.shape)?);
        merged.out = reshaped(&map.out, &step.out.shape)?;
        merger.offer(&[at, maker_at], Step::GroupedLinear(merged))
    })
}
