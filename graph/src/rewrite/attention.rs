//! `softmax(mask(scale * q × kᵀ)) × v` that is spelled out, with no mask or a causal one.

use heapwise_backend::{Dims, Layout, RowForm};

use super::Operand::Tensor;
use super::access::both_orders;
use super::mask::Causal;
use super::{Access, Rewriter};
use crate::ops::{Attention, AttentionInputs, Broadcast, Function, Masking, MatMul, Norm, Where};
use crate::{Float, Value};

/// How many ops may stand between the scores and their softmax.
const MAX_DEPTH: usize = 4;

/// A score this far below the others has no weight. It is about the lowest f16.
const HIDDEN: f32 = -6e4;

/// What is done to `q × kᵀ` before its softmax.
struct Scores {
    product: Access,
    scale: f32,
    mask: Option<Mask>,
}

struct Mask {
    tensor: Access,
    shows_nonzero: bool,
    /// What a hidden score becomes, unless the mask is added.
    filler: Option<f32>,
    /// What the scores are multiplied by after the mask.
    later_scale: f32,
}

pub(super) fn attention(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (MatMul, &[weights, values]) = r.op(root)? else { return None };
    let shape = r.dense(root).shape;
    let [batch @ .., tokens, width] = &shape[..] else { return None };
    let keys = Some(*r.dense(weights).shape.last()?).filter(|&keys| keys > 1)?;
    let stacked = |value: Value, matrix: [usize; 2]| {
        let all = Some(r.dense(value)).filter(|all| all.rank() >= 2)?;
        Some(r.resolve(value, all.broadcast(&[batch, &matrix].concat())?))
    };
    let weights = r.uncast(&stacked(weights, [*tokens, keys])?);
    let (&Norm { form: RowForm::Softmax, axis, .. }, &[logits]) = r.op(weights.value)? else {
        return None;
    };
    if axis + 1 != r.dense(logits).rank() || !has_whole_rows(r, &weights) {
        return None;
    }
    let v = r.unwidened(&stacked(values, [keys, *width])?);
    let Scores { product, scale, mask } = scores(r, &r.resolve(logits, weights.layout), MAX_DEPTH)?;
    let [q, k] = sides(r, &product)?;
    let (q, scale) = match scaled(r, &q) {
        Some((q, factor)) => (r.unwidened(&q), scale * factor),
        None => (q, scale),
    };
    // The fused kernel may round its weights to the dtype of `q`.
    let is_alike = [&q, &k, &v].iter().all(|own| r.dtype(own.value) == r.dtype(root));
    if !is_alike || q.layout.shape.last() != Some(width) {
        return None;
    }
    let causal = match mask {
        Some(mask) => Some(causal(r, &mask)?),
        None => None,
    };
    let attended = add_attention(r, [q, k, v], causal, scale)?;
    r.reshape(attended, &shape)
}

/// Whether the last axis of an access is all of the last axis of its value.
fn has_whole_rows(r: &Rewriter<'_>, access: &Access) -> bool {
    let length = access.layout.shape.last();
    r.dense(access.value).shape.last() == length
        && length.is_some_and(|&length| access.layout.has_aligned_rows(length))
}

/// `x` and the factor, of `x` times or over a positive number.
fn scaled(r: &Rewriter<'_>, access: &Access) -> Option<(Access, f32)> {
    let (function, operands) = r.call(access)?;
    let is_single = |own: &super::Operand| !matches!(own, Tensor(own) if own.layout.span() > 1);
    let (x, factor) = match (function, &operands[..]) {
        (Function::Multiply, _) => {
            let mut orders = both_orders(&operands).filter(|(_, by)| is_single(by));
            orders.find_map(|(x, by)| Some((x, r.float(by)?)))?
        }
        (Function::Divide, [Tensor(x), by]) => (x, r.float(by)?.recip()),
        _ => return None,
    };
    (factor.is_normal() && factor > 0.0).then(|| (x.clone(), factor))
}

fn scores(r: &Rewriter<'_>, access: &Access, depth: usize) -> Option<Scores> {
    let access = r.uncast(access);
    if r.op::<MatMul>(access.value).is_some() {
        return Some(Scores { product: access, scale: 1.0, mask: None });
    }
    let depth = depth.checked_sub(1)?;
    if let Some((x, factor)) = scaled(r, &access) {
        let mut inner = scores(r, &x, depth)?;
        inner.scale *= factor;
        inner.mask.iter_mut().for_each(|mask| mask.later_scale *= factor);
        return Some(inner);
    }
    let masked = |x: &Access, tensor: &Access, shows_nonzero, filler| {
        let inner = scores(r, x, depth).filter(|inner| inner.mask.is_none())?;
        let mask = Mask { tensor: tensor.clone(), shows_nonzero, filler, later_scale: 1.0 };
        Some(Scores { mask: Some(mask), ..inner })
    };
    if let Some((&Where { numbers, .. }, _)) = r.op(access.value) {
        let operands = r.operands(&access, numbers, 3)?;
        let Tensor(condition) = &operands[0] else { return None };
        return [(1, 2), (2, 1)].into_iter().find_map(|(shown, hidden)| {
            let Tensor(x) = &operands[shown] else { return None };
            masked(x, condition, shown == 1, Some(r.float(&operands[hidden])?))
        });
    }
    let (Function::Add, operands) = r.call(&access)? else { return None };
    both_orders(&operands).find_map(|(x, mask)| match mask {
        Tensor(mask) => masked(x, mask, false, None),
        super::Operand::Number(_) => None,
    })
}

fn causal(r: &mut Rewriter<'_>, mask: &Mask) -> Option<Causal> {
    let causal = r.causal(&mask.tensor, mask.shows_nonzero)?;
    let hidden = mask.filler.or_else(|| r.greatest_nonzero(&mask.tensor))? * mask.later_scale;
    // With a finite filler, a query that sees no key takes the mean of them all.
    let sees_a_key = causal.past.is_none() && causal.offset >= 0;
    (hidden == f32::NEG_INFINITY || hidden <= HIDDEN && sees_a_key).then_some(causal)
}

/// The operands of the scores' matmul, as `[.., tokens, width]` and `[.., keys, width]`.
fn sides(r: &Rewriter<'_>, product: &Access) -> Option<[Access; 2]> {
    let (MatMul, &[a, b]) = r.op(product.value)? else { return None };
    let (all, rank) = (r.dense(product.value), product.layout.rank());
    let is_of_matrices = [a, b].iter().all(|&side| r.dense(side).rank() >= 2);
    if !is_of_matrices || !has_whole_rows(r, product) {
        return None;
    }
    // Each side is first seen at the start of the summed axis, which then takes the other's place.
    let side = |value: Value, from_end: usize| {
        let dense = r.dense(value);
        let summed = dense.rank() - from_end;
        let starts = dense.narrow(summed, 0, 1).repeat(&all.shape).compose(&product.layout)?;
        let mut layout = Some(starts).filter(|starts| starts.strides[rank - from_end] == 0)?;
        layout.shape[rank - from_end] = dense.shape[summed];
        layout.strides[rank - from_end] = dense.strides[summed];
        Some(r.unwidened(&r.resolve(value, layout.transpose(rank - from_end, rank - 1))))
    };
    Some([side(a, 1)?, side(b, 2)?])
}

/// If each head of `k` was repeated for a group of queries: the axis of heads, and how many are left.
fn repeated_heads(r: &Rewriter<'_>, k: &Access) -> Option<(usize, usize)> {
    let (Broadcast(_), &[distinct]) = r.op(k.value)? else { return None };
    let group = r.dense(k.value).len() / r.dense(distinct).len();
    (0..k.layout.rank() - 2).rev().find_map(|axis| {
        let heads = Some(k.layout.shape[axis]).filter(|heads| heads.is_multiple_of(group))? / group;
        (r.resolve(k.value, k.layout.split_axis(axis, heads)).value != k.value)
            .then_some((axis, heads))
    })
}

/// Names the leading axes as the batch and the heads, of which the last may share their keys.
fn add_attention(
    r: &mut Rewriter<'_>,
    mut operands: [Access; 3],
    mut causal: Option<Causal>,
    scale: f32,
) -> Option<Value> {
    let past = causal.as_mut().and_then(|causal| causal.past.take());
    let leading = operands[0].layout.rank() - 2;
    let has_batch = leading > 1 || leading == 1 && past.iter().any(|past| past.varies_along(0));
    let batch = has_batch.then(|| operands[0].layout.shape[0]);
    let mut change = |r: &Rewriter<'_>, change: &dyn Fn(&Layout) -> Layout| {
        operands =
            operands.each_ref().map(|own| r.unwidened(&r.resolve(own.value, change(&own.layout))));
        operands[1].clone()
    };
    let k = change(r, &|layout| if has_batch { layout.clone() } else { layout.insert_axis(0, 1) });
    if let Some((axis @ 1.., heads)) = repeated_heads(r, &k) {
        change(r, &|layout| layout.split_axis(axis, heads));
    }
    let [mut q, mut k, mut v] = operands;
    // Queries that all see the same keys are a group of heads with one token.
    if causal.as_ref().is_some_and(|causal| !causal.advances) {
        let rows = q.layout.rank() - 2;
        [k, v] = [k, v].map(|own| own.with(own.layout.insert_axis(rows, q.layout.shape[rows])));
        q = q.with(q.layout.insert_axis(rows + 1, 1));
    }

    let (shape, rows) = (q.layout.shape.clone(), q.layout.rank() - 2);
    let shares_keys = |&axis: &usize| !k.varies_along(axis) && !v.varies_along(axis);
    let first_shared = (1..rows).rev().take_while(shares_keys).last().unwrap_or(rows);
    let order = Dims::from_iter([0, rows].into_iter().chain(1..rows).chain([rows + 1]));
    let mut inputs = Vec::new();
    for (own, heads) in [(q, 1..rows), (k, 1..first_shared), (v, 1..first_shared)] {
        let layout = (heads.end..rows).fold(own.layout.clone(), |all, axis| all.narrow(axis, 0, 1));
        let sequence = r.value_of(&own.with(layout.permute(&order)))?;
        let heads = shape[heads].iter().product();
        inputs.push(r.reshape(sequence, &[shape[0], layout.shape[rows], heads, shape[rows + 1]])?);
    }
    let given = AttentionInputs { has_past: past.is_some(), ..AttentionInputs::default() };
    if let Some(past) = past {
        inputs.push(r.positions(&past, batch)?);
    }
    let masking = causal.map_or(Masking::None, |causal| Masking::CausalFrom(causal.offset));
    let op = Attention { masking, scale: Float(scale), window: None, soft_cap: None, given };
    let attended = r.add(op, &inputs)?;
    r.unpermute(attended, &shape, &order)
}
