//! RMSNorm, layer norm and softmax that are spelled out along the last axis, and batch norms whose
//! statistics are constants.

use std::cmp::Reverse;

use heapwise_backend::{Constant, DType, Dims, Layout, RowForm};

use super::Operand::{self, Tensor};
use super::access::both_orders;
use super::{Access, Knowledge, Rewriter, wider};
use crate::ops::{Affine, BatchNorm, End, Function, Norm, Statistic};
use crate::{Float, Value};

/// The function of a root that is a float with rows.
fn root_function(r: &Rewriter<'_>, root: Value) -> Option<Function> {
    let ty = r.graph.type_of(root);
    r.function(root).filter(|_| ty.dtype.is_float() && ty.shape.last().is_some_and(|n| n.get() > 1))
}

/// `x * rsqrt(mean(x²) + eps)` in any of its spellings, where `x` may be centred.
pub(super) fn standardised(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let is_product = match root_function(r, root)? {
        Function::Multiply => true,
        Function::Divide => false,
        _ => return None,
    };
    let (_, operands) = r.call(&r.whole(root))?;
    let mut orders = both_orders(&operands).take(if is_product { 2 } else { 1 });
    let (x, form, eps) = orders.find_map(|(x, scale)| {
        let Tensor(scale) = scale else { return None };
        let (variance, eps) = less_eps(r, &under_root(r, scale, is_product)?);
        let centre = centred(r, x);
        match (r.reduction(&variance), centre) {
            (Some((Statistic::Variance(Float(0.0)), of)), Some(centre)) => {
                is_same(r, &of, &centre).then_some((centre, RowForm::Standard, eps))
            }
            (_, centre) if is_same(r, &squared(r, &averaged(r, &variance)?)?, x) => match centre {
                Some(centre) => Some((centre, RowForm::Standard, eps)),
                None => Some((x.clone(), RowForm::RootMeanSquare, eps)),
            },
            _ => None,
        }
    })?;
    add_norm(r, root, &x, (form, Float(eps)), [None, None])
}

/// `e / sum(e)`, where `e = exp(x - max(x))`.
pub(super) fn softmax(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let Function::Divide = root_function(r, root)? else { return None };
    let (_, operands) = r.call(&r.whole(root))?;
    let [Tensor(exponentials), Tensor(total)] = &operands[..] else { return None };
    let (Statistic::Sum, summed) = r.reduction(total)? else { return None };
    let (Function::Exp, exponent) = r.call(exponentials)? else { return None };
    let [Tensor(exponent)] = &exponent[..] else { return None };
    let (Function::Subtract, sides) = r.call(exponent)? else { return None };
    let [Tensor(x), Tensor(top)] = &sides[..] else { return None };
    let (Statistic::Extreme(End::Greatest), of) = r.reduction(top)? else { return None };
    let matches = is_same(r, &summed, exponentials) && is_same(r, &of, x);
    matches.then(|| add_norm(r, root, x, (RowForm::Softmax, Float(0.0)), [None, None]))?
}

/// A norm times a weight for each column, or a layer norm plus a bias.
pub(super) fn affine(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let is_bias = match root_function(r, root)? {
        Function::Multiply => false,
        Function::Add => true,
        _ => return None,
    };
    let (_, operands) = r.call(&r.whole(root))?;
    let (norm, x, vectors) = both_orders(&operands).find_map(|(normed, vector)| {
        let (normed, Tensor(vector)) = (r.uncast(normed), vector) else { return None };
        let (&norm, inputs): (&Norm, _) = r.op(normed.value)?;
        let (all, last) = (r.dense(normed.value), vector.layout.rank() - 1);
        let has_room = match norm.form {
            RowForm::Standard => !norm.affine.has_bias && (is_bias || !norm.affine.has_weight),
            RowForm::RootMeanSquare => !is_bias && norm.affine == Affine::default(),
            RowForm::Softmax | RowForm::LogSoftmax => false,
        };
        let width = all.shape[norm.axis];
        let is_by_rows =
            normed.layout.shape[last] == width && normed.layout.has_aligned_rows(width);
        let is_vector = (0..last).all(|axis| !vector.varies_along(axis));
        if !(has_room && is_by_rows && is_vector && normed.layout.len() == all.len()) {
            return None;
        }
        let Layout { strides, offset, .. } = &vector.layout;
        let line =
            Layout { shape: [width][..].into(), strides: strides[last..].into(), offset: *offset };
        let (vector, weight) =
            (Some(r.unwidened(&vector.with(line))), inputs.get(1).map(|&w| r.whole(w)));
        let vectors = if is_bias { [weight, vector] } else { [vector, None] };
        Some((norm, r.resolve(inputs[0], normed.layout), vectors))
    })?;
    add_norm(r, root, &x, (norm.form, norm.eps), vectors)
}

/// Folds the variance of a batch norm into its weight, which constant folding then computes once.
pub(super) fn batch_norm(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&BatchNorm { eps: Some(Float(eps)), affine }, inputs) = r.op(root)? else { return None };
    let inputs = inputs.to_vec();
    let (factors, bias) = inputs[2..].split_at(1 + usize::from(affine.has_weight));
    if factors.iter().any(|&factor| r.knowledge(factor) != Knowledge::Constant) {
        return None;
    }
    let variance = r.cast(factors[0], DType::F32)?;
    let variance = r.compute(Function::Add, &[variance], &[Constant(eps.to_bits().into())])?;
    let mut scale = r.compute(Function::Rsqrt, &[variance], &[])?;
    if let Some(&weight) = factors.get(1) {
        let weight = r.cast(weight, DType::F32)?;
        scale = r.compute(Function::Multiply, &[scale, weight], &[])?;
    }
    let folded = BatchNorm { eps: None, affine: Affine { has_weight: true, ..affine } };
    r.add(folded, &[&inputs[..2], &[scale], bias].concat())
}

fn add_norm(
    r: &mut Rewriter<'_>,
    root: Value,
    x: &Access,
    (form, eps): (RowForm, Float),
    vectors: [Option<Access>; 2],
) -> Option<Value> {
    let x = r.unwidened(x);
    let axis = x.layout.rank() - 1;
    // Rows are taken in the order of memory, so that a transposed operand needs no copy.
    let mut order = Dims::from_iter(0..=axis);
    if (0..axis).all(|at| x.varies_along(at) || x.layout.shape[at] == 1) {
        order[..axis].sort_by_key(|&at| Reverse(x.layout.strides[at]));
    }
    let rows = r.value_of(&x.with(x.layout.permute(&order)))?;
    let mut inputs = vec![r.cast(rows, wider(r.dtype(rows), r.dtype(root)))?];
    for vector in vectors.iter().flatten() {
        inputs.push(r.value_of(vector)?);
    }
    let affine = Affine { has_weight: vectors[0].is_some(), has_bias: vectors[1].is_some() };
    let normed = r.add(Norm { form, axis, eps, affine }, &inputs)?;
    let normed = r.cast(normed, r.dtype(root))?;
    r.unpermute(normed, &x.layout.shape, &order)
}

fn is_same(r: &Rewriter<'_>, first: &Access, second: &Access) -> bool {
    r.unwidened(first) == r.unwidened(second)
}

/// `x` of `sqrt(x)`, or of its reciprocal if `is_inverse`.
fn under_root(r: &Rewriter<'_>, access: &Access, is_inverse: bool) -> Option<Access> {
    if access.varies_along(access.layout.rank() - 1) {
        return None;
    }
    let (function, operands) = r.call(access)?;
    let power = if is_inverse { -0.5 } else { 0.5 };
    match (function, &operands[..], is_inverse) {
        (Function::Sqrt, [Tensor(x)], false) | (Function::Rsqrt, [Tensor(x)], true) => {
            Some(x.clone())
        }
        (Function::Pow, [Tensor(x), exponent], _) if r.float(exponent)? == power => Some(x.clone()),
        (Function::Reciprocal, [Tensor(root)], true) => under_root(r, root, false),
        (Function::Divide, [one, Tensor(root)], true) if r.float(one)? == 1.0 => {
            under_root(r, root, false)
        }
        _ => None,
    }
}

/// `x` and `eps` of `x + eps`, or else the access itself and 0.
fn less_eps(r: &Rewriter<'_>, access: &Access) -> (Access, f32) {
    let sum = r.call(access).filter(|(function, _)| *function == Function::Add);
    let parts = |(_, operands): (_, super::access::Operands)| {
        both_orders(&operands).find_map(|(x, eps)| Some((x.clone(), r.float(eps)?)))
    };
    sum.and_then(parts).unwrap_or_else(|| (access.clone(), 0.0))
}

/// `x` of its mean along the last axis.
fn averaged(r: &Rewriter<'_>, access: &Access) -> Option<Access> {
    if let Some((Statistic::Mean, x)) = r.reduction(access) {
        return Some(x);
    }
    let count = *access.layout.shape.last()? as f32;
    let (function, operands) = r.call(access)?;
    let (factor, orders) = match function {
        Function::Divide if matches!(operands[0], Tensor(_)) => (count, 1),
        Function::Multiply => (count.recip(), 2),
        _ => return None,
    };
    both_orders(&operands).take(orders).find_map(|(sum, by): (_, &Operand)| {
        let (Statistic::Sum, x) = r.reduction(sum)? else { return None };
        (r.float(by)? == factor).then_some(x)
    })
}

/// `x` of `x²`.
fn squared(r: &Rewriter<'_>, access: &Access) -> Option<Access> {
    let (function, operands) = r.call(access)?;
    match (function, &operands[..]) {
        (Function::Square, [Tensor(x)]) => Some(x.clone()),
        (Function::Multiply, [Tensor(x), Tensor(again)]) if is_same(r, x, again) => Some(x.clone()),
        _ => None,
    }
}

/// `x` of `x - mean(x)`.
fn centred(r: &Rewriter<'_>, access: &Access) -> Option<Access> {
    let (Function::Subtract, operands) = r.call(access)? else { return None };
    let [Tensor(x), Tensor(mean)] = &operands[..] else { return None };
    is_same(r, &averaged(r, mean)?, x).then(|| x.clone())
}
