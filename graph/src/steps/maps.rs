//! The maps that ops make and passes recognise.

use heapwise_backend::{BinaryOp, Constant, Layout, Map, Step, Uniform, View};
use smallvec::SmallVec;

use crate::expr::map;

/// Copies a view, converting it to the dtype of `out`.
pub fn convert(view: &View, out: &View) -> Step {
    map(out, |f| f.load(view))
}

pub fn fill(value: impl Into<Uniform>, out: &View) -> Step {
    map(out, |f| f.constant(out.dtype.into(), value))
}

pub fn zero(out: &View) -> Step {
    fill(Constant(0), out)
}

pub fn binary(op: BinaryOp, left: &View, right: &View, out: &View) -> Step {
    map(out, |f| f.load(left).binary(op, f.load(right)))
}

/// Gives a map the fewest axes, and at least one, that visit the same elements.
pub fn merge_axes(map: &mut Map) {
    let shape = map.out.shape.clone();
    let mut layouts: SmallVec<[&mut Layout; 8]> = map.layouts_mut().collect();
    // Each run of axes, as its length and its innermost axis.
    let mut runs = SmallVec::<[(usize, usize); 4]>::new();
    for (axis, &length) in shape.iter().enumerate().filter(|&(_, &length)| length != 1) {
        let follows = |outer: usize| {
            layouts.iter().all(|layout| layout.strides[outer] == length * layout.strides[axis])
        };
        match runs.last_mut() {
            Some(run) if follows(run.1) => *run = (run.0 * length, axis),
            _ => runs.push((length, axis)),
        }
    }
    for layout in &mut layouts {
        let axes = runs.iter().map(|&(length, axis)| (length, layout.strides[axis]));
        (layout.shape, layout.strides) = axes.chain(runs.is_empty().then_some((1, 1))).unzip();
    }
}
