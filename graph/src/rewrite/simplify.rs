//! Drops arithmetic and casts that change nothing.

use heapwise_backend::DType;

use super::{Access, Rewriter};
use crate::Value;
use crate::ops::{Cast, Elementwise, Function, LogitGradient, Norm, RopeByTable};

/// A cast back to the dtype that a value was widened from.
pub(super) fn round_trip(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&Cast(dtype), &[wide]) = r.op(root)? else { return None };
    let narrow = r.unwidened(&r.whole(wide));
    // A cast to the operand's own dtype is there to copy it.
    (r.dtype(narrow.value) == dtype && r.dtype(wide) != dtype).then(|| r.value_of(&narrow))?
}

/// A float times the number 1, or over it.
pub(super) fn by_one(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&Elementwise { function, numbers }, &[x]) = r.op(root)? else { return None };
    let scales =
        function == Function::Multiply || function == Function::Divide && numbers.find(1).is_ok();
    let is_one = r.number(root, 0)?.0 == u64::from(1f32.to_bits());
    (scales && is_one && r.dtype(x).is_float()).then_some(x)
}

/// The value before any cast to f32, for an op that reads every float as one.
pub(super) fn unwidened(r: &mut Rewriter<'_>, value: Value) -> Value {
    let narrow = r.unwidened(&r.whole(value));
    let is_cast = r.dtype(narrow.value) != r.dtype(value);
    is_cast.then(|| r.value_of(&narrow)).flatten().unwrap_or(value)
}

/// A norm, a rope or the gradient of logits in f32, between a cast from 16 bits and one back. Its kernel
/// does just that.
pub(super) fn narrow_again(r: &mut Rewriter<'_>, root: Value) -> Option<Value> {
    let (&Cast(dtype @ (DType::F16 | DType::BF16)), &[wide]) = r.op(root)? else { return None };
    let result = r.whole(wide);
    let node = r.graph.producer(result.value)?;
    let (norm, rope) =
        (node.op.downcast::<Norm>().copied(), node.op.downcast::<RopeByTable>().copied());
    let is_of_logits = node.op.downcast::<LogitGradient>().is_some();
    let mut inputs =
        (norm.is_some() || rope.is_some() || is_of_logits).then(|| node.inputs.clone())?;
    let x = r.unwidened(&r.whole(inputs[0]));
    if r.dtype(x.value) != dtype {
        return None;
    }
    inputs[0] = r.value_of(&x)?;
    let narrow = match (norm, rope) {
        (Some(norm), _) => r.add(norm, &inputs),
        (_, Some(rope)) => r.add(rope, &inputs),
        _ => r.add(LogitGradient, &inputs),
    };
    r.value_of(&Access::new(narrow?, result.layout))
}
