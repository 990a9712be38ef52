//! Sequences and optionals, and the ops that loops are linked with.

use std::sync::Arc;

use heapwise_core::{DType, Tensor};

use super::call::{axis_among, index_among, invalid, size, sizes};
use super::{Call, Outcome};
use crate::limits::MAX_NODES;
use crate::values::{Array, Held};

/// The length that the scanned axes of a Scan node share.
pub const COUNT_TURNS: &str = "#CountTurns";
/// What the body of a SequenceMap node gets: an item of a sequence, or all of a tensor.
pub const MAPPED_ITEM: &str = "#MappedItem";
/// Joins the results of a loop's turns along a new axis.
pub const STACK_TURNS: &str = "#StackTurns";

ops! { c:
    COUNT_TURNS => count_turns(c),
    MAPPED_ITEM => if let Held::Sequence(_) = c.held(0) { item(c) } else { Ok(c.held(0).clone()) },
    STACK_TURNS => stack_turns(c),
    "ConcatFromSequence" => join(items(c)?, c.int("axis", 0)?, c.flag("new_axis", false)?),
    "Optional" => Outcome::Ok(c.held(0).clone()),
    "OptionalGetElement" => c.has(0).then(|| c.held(0).clone()).ok_or_else(|| invalid("it has none")),
    "OptionalHasElement" => Outcome::Ok(Array::scalar(c.has(0).into()).astype(DType::Bool)),
    "SequenceAt" => item(c),
    "SequenceConstruct" => (0..c.inputs.len()).map(|own| shared(c, own)).collect::<Outcome<_>>().map(Held::Sequence),
    "SequenceEmpty" => c.named_dtype("dtype").map(|_| Held::Sequence(Vec::new())),
    "SequenceErase" => erase(c),
    "SequenceInsert" => insert(c),
    "SequenceLength" => items(c).map(|items| Array::scalar(items.len() as i64)),
    "SplitToSequence" => split(c),
}

fn items<'a>(c: &Call<'a>) -> Outcome<&'a [Arc<Tensor>]> {
    let Held::Sequence(items) = c.held(0) else {
        return Err(invalid("input 0 must be a sequence"));
    };
    Ok(items)
}

fn shared(c: &Call<'_>, place: usize) -> Outcome<Arc<Tensor>> {
    if let Held::Tensor(tensor) = c.held(place) {
        Ok(tensor.clone())
    } else {
        Ok(c.tensor(place)?.into())
    }
}

fn position(length: usize, index: i64) -> Outcome<usize> {
    index_among(length, index)
        .ok_or_else(|| invalid(format!("a sequence of {length} has no item {index}")))
}

fn item(c: &Call<'_>) -> Outcome<Held> {
    let items = items(c)?;
    Ok(Held::Tensor(items[position(items.len(), c.read_integer(1)?)?].clone()))
}

fn erase(c: &Call<'_>) -> Outcome<Held> {
    let mut items = items(c)?.to_vec();
    items.remove(position(items.len(), c.read_integer_or(1, -1)?)?);
    Ok(Held::Sequence(items))
}

fn insert(c: &Call<'_>) -> Outcome<Held> {
    let mut items = items(c)?.to_vec();
    let (end, index) = (items.len(), c.read_integer_or(2, items.len() as i64)?);
    items.insert(if index == end as i64 { end } else { position(end, index)? }, shared(c, 1)?);
    Ok(Held::Sequence(items))
}

fn join(items: &[Arc<Tensor>], axis: i64, is_new: bool) -> Outcome {
    let first = items.first().ok_or_else(|| invalid("the sequence is empty"))?;
    let axis = axis_among(first.rank() + usize::from(is_new), axis)? as isize;
    Ok(if is_new { Tensor::stack(items, axis)? } else { Tensor::concat(items, axis)? })
}

fn split(c: &Call<'_>) -> Outcome<Held> {
    let (x, axis) = (c.tensor(0)?, c.axis(0)?);
    let length = x.shape()[axis];
    let lengths = match c.has(1) && !c.shape(1)?.is_empty() {
        true => sizes(&c.read(1)?.integers())?,
        false => {
            let most = size(c.read_integer_or(1, 1)?)?;
            require!(most > 0 && length / most < MAX_NODES, "it makes 1 to {MAX_NODES} parts");
            (0..length).step_by(most).map(|start| most.min(length - start)).collect()
        }
    };
    let drops_axis = !c.has(1) && !c.flag("keepdims", true)?;
    let parts =
        if drops_axis { x.unstack(axis as isize)? } else { x.split(&lengths, axis as isize)? };
    Ok(Held::Sequence(parts.into_iter().map(Arc::new).collect()))
}

fn count_turns(c: &Call<'_>) -> Outcome<Array> {
    let axes = c.ints("axes")?.unwrap_or_default().iter().enumerate();
    let lengths = axes.map(|(place, &axis)| {
        let shape = c.shape(place)?;
        Ok(shape[axis_among(shape.len(), axis)?])
    });
    let lengths = lengths.collect::<Outcome<Vec<_>>>()?;
    require!(lengths.iter().all(|&own| own == lengths[0]), "the scanned axes differ: {lengths:?}");
    Ok(Array::scalar(lengths[0] as i64))
}

fn stack_turns(c: &Call<'_>) -> Outcome {
    let (mut turns, axis) = (items(c)?.to_vec(), c.int("axis", 0)?);
    if turns.is_empty() {
        let mut shape = sizes(c.ints("shape")?.unwrap_or_default())?;
        shape.insert(axis_among(shape.len() + 1, axis)?, 0);
        return c.full(c.named_dtype("dtype")?.unwrap_or(DType::F32), &shape, 0);
    }
    if c.flag("reverse", false)? {
        turns.reverse();
    }
    join(&turns, axis, true)
}
