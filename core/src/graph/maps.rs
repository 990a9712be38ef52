//! The maps that ops make and passes recognise.

use heapwise_backend::{BinaryOp, Constant, Layout, Map, Step, UnaryOp, View};

use super::map;
use crate::nn::Activation;

/// Copies a view, converting it to the dtype of `out`.
pub(crate) fn convert(view: &View, out: &View) -> Step {
    map(out, |f| f.load(view))
}

pub(crate) fn fill(value: Constant, out: &View) -> Step {
    map(out, |f| f.constant(out.dtype.into(), value))
}

pub(crate) fn zero(out: &View) -> Step {
    fill(Constant(0), out)
}

pub(crate) fn binary(op: BinaryOp, left: &View, right: &View, out: &View) -> Step {
    map(out, |f| f.load(left).binary(op, f.load(right)))
}

/// `activation(gate) * up`.
pub(crate) fn gated(activation: Activation, gate: &View, up: &View, out: &View) -> Step {
    map(out, |f| {
        let x = f.load(gate);
        let activated = match activation {
            Activation::Silu => x * x.unary(UnaryOp::Sigmoid),
            Activation::GeluTanh => x.gelu_tanh(),
        };
        activated * f.load(up)
    })
}

/// Gives a map the fewest axes, and at least one, that visit the same elements.
pub(crate) fn merge_axes(map: &mut Map) {
    let shape = map.out.shape.clone();
    let views = map.inputs.iter_mut().chain([&mut map.out]);
    let mut layouts: Vec<&mut Layout> =
        views.map(|view| &mut view.layout).chain(&mut map.counters).collect();
    // Each run of axes, as its length and its innermost axis.
    let mut runs = Vec::<(usize, usize)>::new();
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
