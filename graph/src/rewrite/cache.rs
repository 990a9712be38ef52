//! Writes of one token to a KV cache that are spelled out, and would copy all of it.

use heapwise_backend::{DType, Dims, Layout, Scalar};

use super::Operand::Tensor;
use super::{Access, Rewriter};
use crate::Value;
use crate::ops::{Function, IndexCopy, NumberPlaces, Where, WriteCache};

/// `where(slots == position, token, cache)`.
pub(super) fn masked_write(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&Where { numbers, .. }, _) = r.op(root)?;
    let operands = r.operands(&Access::new(root, r.dense(root)), numbers, 3)?;
    let [Tensor(is_slot), Tensor(token), Tensor(cache)] = &operands[..] else { return None };
    let (Function::Equal, sides) = r.call(is_slot)? else { return None };
    let mut axes = (0..cache.layout.rank()).rev();
    let axis = axes.find(|&axis| is_slot.varies_along(axis) && !token.varies_along(axis))?;
    let form = r.difference(&sides, &[axis])?;
    // It is `slot - position`, whichever side the slots are on.
    let sign = Some(form.steps[axis]).filter(|step| step.abs() == 1)?;
    let form = form.times(sign);
    let (position, -1) = form.tensor? else { return None };
    let token = token.with(token.layout.narrow(axis, 0, 1));
    add_write(r, [cache, &token], axis, &position, (-form.constant).try_into().ok()?)
}

/// `cache.index_copy(position, token, axis)`.
pub(super) fn indexed_write(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&IndexCopy { axis, adds: false }, &[cache, index, token]) = r.op(root)? else {
        return None;
    };
    let (all, dtype) = (r.dense(cache), r.dtype(index));
    if r.dense(index).len() != 1 || ![DType::I32, DType::I64].contains(&dtype) {
        return None;
    }
    // A negative index counts from the end.
    let [zero, length] = [0, all.shape[axis] as i64].map(|n| Scalar::from(dtype).constant(n));
    let is_negative = r.compute(Function::Less, &[index], &[zero])?;
    let from_end = r.compute(Function::Add, &[index], &[length])?;
    let position =
        r.add(Where { dtype, numbers: NumberPlaces::default() }, &[is_negative, from_end, index])?;
    let position = Access::new(position, Layout::dense(&[]).repeat(&all.shape));
    let token = r.resolve(token, r.dense(token).repeat(&all.narrow(axis, 0, 1).shape));
    add_write(r, [&r.whole(cache), &token], axis, &position, 0)
}

/// Names the axes as those of a cache: the batch, the slots, the heads and the width.
fn add_write(
    r: &mut Rewriter<'_>,
    operands: [&Access; 2],
    axis: usize,
    position: &Access,
    offset: i32,
) -> Option<Value> {
    let shape = operands[0].layout.shape.clone();
    let has_batch = axis > 0 && (shape.len() == 4 || position.varies_along(0));
    let mut order = Dims::from_iter(has_batch.then_some(0).into_iter().chain([axis]));
    let others = Dims::from_iter((0..shape.len()).filter(|other| !order.contains(other)));
    if !(1..=2).contains(&others.len()) {
        return None;
    }
    order.extend(others.iter().copied());
    let mut inputs = Vec::new();
    for own in operands {
        let mut layout = own.layout.permute(&order);
        if !has_batch {
            layout = layout.insert_axis(0, 1);
        }
        if others.len() == 1 {
            layout = layout.insert_axis(2, 1);
        }
        inputs.push(r.value_of(&own.with(layout))?);
    }
    inputs.push(r.positions(position, has_batch.then_some(shape[0]))?);
    let written = r.add(WriteCache { offset }, &inputs)?;
    r.unpermute(written, &shape, &order)
}
