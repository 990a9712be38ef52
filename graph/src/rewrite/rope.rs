//! Rotary position embedding that is spelled out, with cosines and sines from anywhere.
//!
//! However it is written, as `x * cos + rotate_half(x) * sin` or as two halves that are joined, the
//! members of each pair come to `u * cos - v * sin` and `v * cos + u * sin`.

use heapwise_backend::{Dims, Layout, RopeLayout};

use super::Operand::Tensor;
use super::{Access, Rewriter, wider};
use crate::Value;
use crate::ops::{Concat, Function, RopeByTable};

/// How many negations and joins are looked through.
const MAX_PEELED: usize = 4;

/// One of the two terms of a member.
struct Product {
    is_negative: bool,
    factors: [Access; 2],
}

impl Product {
    /// Its other factor, if this is one.
    fn beside(&self, factor: &Access) -> Option<&Access> {
        self.factors.iter().position(|own| own == factor).map(|place| &self.factors[1 - place])
    }
}

pub(super) fn rope(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let is_join = r.op::<Concat>(root).is_some_and(|(_, parts)| parts.len() == 2);
    let is_sum = r.function(root) == Some(Function::Add);
    let is_arithmetic = |&input: &Value| r.function(r.uncast(&r.whole(input)).value).is_some();
    let inputs = &r.graph.producer(root)?.inputs;
    if !(is_join || is_sum) || !r.dtype(root).is_float() || !inputs.iter().all(is_arithmetic) {
        return None;
    }
    let mut all = r.dense(root);
    // Pairs that were stacked along a last axis.
    if let (true, &[.., pairs, 2]) = (is_join, &all.shape[..]) {
        all = Layout::dense(&[&all.shape[..all.rank() - 2], &[2 * pairs]].concat());
    }
    let last = all.rank().checked_sub(1).filter(|&last| (1..=3).contains(&last))?;
    let half = Some(all.shape[last] / 2).filter(|half| *half > 1 && 2 * half == all.shape[last])?;
    let pairings = [
        (RopeLayout::HalfSplit, all.split_axis(last, 2)),
        (RopeLayout::Interleaved, all.split_axis(last, half).transpose(last, last + 1)),
    ];
    let (layout, [x, cos, sin]) = pairings.into_iter().find_map(|(layout, pairs)| {
        let members = [0, 1].map(|member| terms(r, &Access::new(root, pairs.select(last, member))));
        let [first, second] = members;
        Some((layout, rotation(layout, &first?, &second?)?))
    })?;
    let rotated = add_rope(r, root, layout, [x, cos, sin])?;
    r.reshape(rotated, &r.dense(root).shape)
}

/// The elements under any negations and joins, and whether they were negated.
fn peel(r: &Rewriter<'_>, access: &Access) -> (Access, bool) {
    let (mut access, mut is_negative) = (r.unwidened(access), false);
    for _ in 0..MAX_PEELED {
        let call = r.function(access.value).and_then(|_| r.call(&access));
        let under = match call.as_ref().map(|(function, operands)| (function, &operands[..])) {
            Some((Function::Negative, [Tensor(x)])) => {
                is_negative ^= true;
                x.clone()
            }
            _ => match part_of_join(r, &access) {
                Some(part) => part,
                None => break,
            },
        };
        access = r.unwidened(&under);
    }
    (access, is_negative)
}

/// The same elements in one of two operands that were joined, if they all lie there.
fn part_of_join(r: &Rewriter<'_>, access: &Access) -> Option<Access> {
    let (&Concat(axis), parts @ [_, _]) = r.op(access.value)? else { return None };
    let index = r.index_along(access, axis)?;
    let boundary = r.dense(parts[0]).shape[axis];
    let (part, start) = match index.offset >= boundary {
        true => (parts[1], boundary),
        false => (index.offset + index.span() <= boundary).then_some((parts[0], 0))?,
    };
    let extended = Layout { shape: r.dense(access.value).shape, ..r.dense(part) };
    let mut layout = extended.compose(&access.layout)?;
    layout.offset -= start * extended.strides[axis];
    Some(r.resolve(part, layout))
}

/// The two products whose sum or difference some elements are.
fn terms(r: &Rewriter<'_>, member: &Access) -> Option<[Product; 2]> {
    let (member, false) = peel(r, member) else { return None };
    let (function @ (Function::Add | Function::Subtract), sides) = r.call(&member)? else {
        return None;
    };
    let [Tensor(first), Tensor(second)] = &sides[..] else { return None };
    let product = |side: &Access, is_subtracted: bool| {
        let (side, is_negated) = peel(r, side);
        let (Function::Multiply, factors) = r.call(&side)? else { return None };
        let [Tensor(a), Tensor(b)] = &factors[..] else { return None };
        let [(a, a_negated), (b, b_negated)] = [a, b].map(|factor| peel(r, factor));
        let is_negative = is_subtracted ^ is_negated ^ a_negated ^ b_negated;
        Some(Product { is_negative, factors: [a, b] })
    };
    Some([product(first, false)?, product(second, function == Function::Subtract)?])
}

/// The tensor that is rotated, and the tables, which have the members along their second last axis.
fn rotation(
    layout: RopeLayout,
    first: &[Product; 2],
    second: &[Product; 2],
) -> Option<[Access; 3]> {
    let added = first.iter().find(|term| !term.is_negative)?;
    let subtracted = first.iter().find(|term| term.is_negative)?;
    if second.iter().any(|term| term.is_negative) {
        return None;
    }
    [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().find_map(|(i, j)| {
        let (u, v) = (&added.factors[i], &subtracted.factors[j]);
        let (mut x, last) = (paired(u, v)?.layout, u.layout.rank() - 1);
        if layout == RopeLayout::Interleaved {
            x = x.transpose(last, last + 1);
        }
        let x = x.reshape(&[&x.shape[..last], &[2 * u.layout.shape[last]]].concat())?;
        let [with_v, with_u] = match second[0].beside(v) {
            Some(_) => [&second[0], &second[1]],
            None => [&second[1], &second[0]],
        };
        let cos = paired(&added.factors[1 - i], with_v.beside(v)?)?;
        let sin = paired(&subtracted.factors[1 - j], with_u.beside(u)?)?;
        (u != v).then(|| [u.with(x), cos, sin])
    })
}

/// Two accesses as one, with a new second last axis, if they differ only in where they start.
fn paired(first: &Access, second: &Access) -> Option<Access> {
    let last = first.layout.rank() - 1;
    let mut layout = first.layout.insert_axis(last, 2);
    layout.strides[last] = second.layout.offset.checked_sub(first.layout.offset)?;
    let are_alike = first.value == second.value && first.layout.strides == second.layout.strides;
    are_alike.then(|| first.with(layout))
}

/// Names the leading axes. The heads are one along which the tables repeat.
fn add_rope(
    r: &mut Rewriter<'_>,
    root: Value,
    layout: RopeLayout,
    operands: [Access; 3],
) -> Option<Value> {
    let [mut x, mut cos, mut sin] = operands;
    while x.layout.rank() < 4 {
        let last_leading = x.layout.rank() - 2;
        let has_heads =
            (0..=last_leading).any(|axis| !cos.varies_along(axis) && !sin.varies_along(axis));
        let axis = if has_heads { 0 } else { last_leading + 1 };
        [x, cos, sin] = [x, cos, sin].map(|own| own.with(own.layout.insert_axis(axis, 1)));
    }
    let repeats = |axis: usize| !cos.varies_along(axis) && !sin.varies_along(axis);
    let heads = [1, 2]
        .into_iter()
        .filter(|&axis| repeats(axis))
        .max_by_key(|&axis| x.layout.shape[axis])?;
    let order: Dims = [0, 3 - heads, heads, 3].into();
    let rows = r.value_of(&x.with(x.layout.permute(&order)))?;
    let rows = r.cast(rows, wider(r.dtype(rows), r.dtype(root)))?;
    let [cos, sin] = [cos, sin].map(|table| r.value_of(&table.with(table.layout.select(heads, 0))));
    let rotated = r.add(RopeByTable(layout), &[rows, cos?, sin?])?;
    let rotated = r.cast(rotated, r.dtype(root))?;
    r.unpermute(rotated, &x.layout.shape, &order)
}
