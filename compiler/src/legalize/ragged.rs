//! Cuts the ends off rows that start at whole vectors and do not end at one, so that a GPU reads all the
//! rest in vectors.

use std::ops::Range;

use heapwise_backend::{Step, View};

const VECTOR: usize = 8;
/// For less, the further launches would cost more than the vectors save.
const MIN_ELEMENTS: usize = 1 << 20;
const MIN_LENGTH: usize = 1024;

/// An operand and an axis of it to cut along, and the two runs.
pub(super) fn ends(step: &Step) -> Option<(usize, usize, [Range<usize>; 2])> {
    if !matches!(step, Step::Map(_) | Step::Reduce(_) | Step::MatMul(_) | Step::Linear(_)) {
        return None;
    }
    let ragged_axis = |view: &View| {
        let is_long = |(length, stride): (usize, usize)| stride == 1 && length >= MIN_LENGTH;
        let axis = view.axes().position(is_long).filter(|_| view.span() >= MIN_ELEMENTS)?;
        let (length, whole) = (view.shape[axis], view.shape[axis] / VECTOR * VECTOR);
        let body = view.narrow(axis, 0, whole).move_axis(axis, view.rank() - 1);
        (whole < length && length < view.len() && body.has_aligned_rows(VECTOR))
            .then_some((axis, [0..whole, whole..length]))
    };
    let mut operands = step.operands().into_iter().enumerate();
    operands.find_map(|(operand, view)| ragged_axis(view).map(|(axis, runs)| (operand, axis, runs)))
}
