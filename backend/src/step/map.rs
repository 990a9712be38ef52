//! The step that computes an expression at every index.

use crate::{Constant, Expr, Layout, Node, Op, View};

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
    pub constants: Vec<Constant>,
    /// The result.
    pub out: View,
}

impl Map {
    /// The most inputs, which with the output fit in WebGPU's 8 bindings.
    pub const MAX_INPUTS: usize = 6;
    /// The most counters.
    pub const MAX_COUNTERS: usize = 4;
    /// The most constants.
    pub const MAX_CONSTANTS: usize = 16;

    /// Copies a view of the output's shape and [`Scalar`](crate::Scalar).
    pub fn copy(from: &View, out: &View) -> Self {
        let nodes = vec![Node { op: Op::Input(0), scalar: from.dtype.into() }];
        let (inputs, (counters, constants)) = (vec![from.clone()], Default::default());
        Self { expr: Expr { nodes }, inputs, counters, constants, out: out.clone() }
    }

    /// The input that covers the most memory, whose order a kernel should follow.
    pub fn main_input(&self) -> Option<&View> {
        self.inputs.iter().max_by_key(|input| input.span())
    }

    /// The same map, with one change made to each of its layouts.
    pub fn with_layouts(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        let view = |view: &View| view.with_layout(change(view));
        Self {
            inputs: self.inputs.iter().map(view).collect(),
            counters: self.counters.iter().map(&change).collect(),
            out: view(&self.out),
            ..self.clone()
        }
    }
}

operands!(Map, |Map { inputs: read, out, .. }, inputs, outputs| {
    inputs.extend(read);
    outputs.push(out);
});
