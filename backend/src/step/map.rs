//! The step that computes an expression at every index.

use crate::{Expr, Layout, Node, NodeId, Op, Uniform, View};

/// Primitive: computes an expression at every index. Copies, casts and fills are maps too.
///
/// All layouts have the output's shape, with 1 to 8 axes, merged as far as they can be. An expression
/// that only loads and stores one dtype keeps every bit, except perhaps those of a NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// The expression.
    pub expr: Expr,
    /// At most [`MAX_INPUTS`](Self::MAX_INPUTS) tensors that it reads.
    pub inputs: Vec<View>,
    /// Layouts with no memory behind them, whose element numbers it reads.
    pub counters: Vec<Layout>,
    /// The numbers that it reads.
    pub constants: Vec<Uniform>,
    /// The result.
    pub out: View,
    /// More results. A map that has any is a fused step, which a backend may decline.
    pub side_outputs: Vec<SideOutput>,
}

/// A value of a [`Map`] that is stored beside its result.
#[derive(Clone, Debug, PartialEq)]
pub struct SideOutput {
    /// The value, whose type is the [`Scalar`](crate::Scalar) of `out`.
    pub node: NodeId,
    /// Where it goes.
    pub out: View,
}

impl Map {
    /// The most inputs, which with the output fit in WebGPU's 8 bindings.
    pub const MAX_INPUTS: usize = 6;
    /// The most counters.
    pub const MAX_COUNTERS: usize = 4;
    /// The most constants.
    pub const MAX_CONSTANTS: usize = 16;
    /// The most side outputs.
    pub const MAX_SIDE_OUTPUTS: usize = 3;

    /// A map into `out` whose expression is still to be written.
    pub fn empty(out: View) -> Self {
        let (expr, inputs, counters, constants, side_outputs) = Default::default();
        Self { expr, inputs, counters, constants, out, side_outputs }
    }

    /// Copies a view of the output's shape and [`Scalar`](crate::Scalar).
    pub fn copy(from: &View, out: &View) -> Self {
        let nodes = vec![Node { op: Op::Input(0), scalar: from.dtype.into() }];
        Self { expr: Expr { nodes }, inputs: vec![from.clone()], ..Self::empty(out.clone()) }
    }

    /// The result, and then the side outputs.
    pub fn outputs(&self) -> impl Iterator<Item = &View> + Clone {
        [&self.out].into_iter().chain(self.side_outputs.iter().map(|side| &side.out))
    }

    /// The one of [`outputs`](Self::outputs) at this place.
    pub fn output(&self, index: usize) -> &View {
        index.checked_sub(1).map_or(&self.out, |side| &self.side_outputs[side].out)
    }

    /// The layouts of its operands and its counters.
    pub fn layouts_mut(&mut self) -> impl Iterator<Item = &mut Layout> {
        let sides = self.side_outputs.iter_mut().map(|side| &mut side.out);
        let views = self.inputs.iter_mut().chain([&mut self.out]).chain(sides);
        views.map(|view| &mut view.layout).chain(&mut self.counters)
    }

    /// The input that covers the most memory, whose order a kernel should follow.
    pub fn main_input(&self) -> Option<&View> {
        self.inputs.iter().max_by_key(|input| input.span())
    }

    /// The same map, with one change made to each of its layouts.
    pub fn with_layouts(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        let mut map = self.clone();
        map.layouts_mut().for_each(|layout| *layout = change(layout));
        map
    }
}

operands!(Map, |Map { inputs: read, out, side_outputs, .. }, inputs, outputs| {
    inputs.extend(read);
    outputs.push(out);
    for SideOutput { out, .. } in side_outputs {
        outputs.push(out);
    }
});
