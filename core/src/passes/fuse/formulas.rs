//! Makes one formula of a chain of maps, or of those that feed a reduction.

use heapwise_backend::{Dims, Expr, Layout, Map, Node, NodeId, Op, Step, UnaryOp, View};

use super::Merger;
use crate::DType;
use crate::graph::{intern, maps};

/// A longer formula would cost more in compiling and registers than it saves.
const MAX_NODES: usize = 320;
/// A longer formula is stored, rather than computed again for each index that repeats it.
const MAX_REPEATED_NODES: usize = 3;

/// Computes an input of a map or a reduction where it is used, if a map made it for that alone.
pub(super) fn inline(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    (0..merger.step(at)?.elementwise()?.inputs.len()).find_map(|input| {
        let mut merged = merger.step(at)?.clone();
        let user = merged.elementwise_mut()?;
        let (maker_at, Step::Map(maker)) = merger.sole_writer(&user.inputs[input])? else {
            return None;
        };
        let repeats =
            user.out.len() > maker.out.len() && maker.expr.nodes.len() > MAX_REPEATED_NODES;
        if repeats || merger.users(&maker.out).len() > 2 {
            return None;
        }
        *user = substitute(user, maker)?;
        merger.offer(&[at, maker_at], merged)
    })
}

/// `user`, with the formula of `maker` in place of each read of its output.
fn substitute(user: &Map, maker: &Map) -> Option<Map> {
    let mut maker = maker.clone();
    maps::merge_axes(&mut maker);
    let (inputs, counters, constants) = Default::default();
    let mut merged =
        Map { expr: Expr::default(), inputs, counters, constants, out: user.out.clone() };
    let result = append(&mut merged, user, &mut |merged, read| {
        if read.slot != maker.out.slot {
            return Some(load(merged, read));
        }
        let lens = Lens::new(&maker.out, read)?;
        let seen = maker.with_layouts(|layout| lens.apply(layout));
        let value = append(merged, &seen, &mut |merged, view| Some(load(merged, view)))?;
        // The result is rounded as the store would have done, so fusing changes no value.
        let rounding = match read.dtype {
            DType::F16 => UnaryOp::ToF16,
            DType::BF16 => UnaryOp::ToBf16,
            _ => return Some(value),
        };
        Some(node(merged, Op::Unary(rounding, value), read))
    })?;
    if result + 1 < merged.expr.nodes.len() {
        merged.expr.nodes.push(Node { op: Op::Cast(result), scalar: user.out.dtype.into() });
    }
    let fits = merged.inputs.len() <= Map::MAX_INPUTS
        && merged.counters.len() <= Map::MAX_COUNTERS
        && merged.constants.len() <= Map::MAX_CONSTANTS
        && merged.expr.nodes.len() <= MAX_NODES;
    fits.then_some(merged)
}

fn node(merged: &mut Map, op: Op, like: &View) -> NodeId {
    intern(&mut merged.expr.nodes, Node { op, scalar: like.dtype.into() })
}

fn load(merged: &mut Map, view: &View) -> NodeId {
    let input = intern(&mut merged.inputs, view.clone());
    node(merged, Op::Input(input), view)
}

/// Adds a map's nodes to `merged`, with `read` standing in for its loads, and gives its result.
fn append(
    merged: &mut Map,
    map: &Map,
    read: &mut dyn FnMut(&mut Map, &View) -> Option<NodeId>,
) -> Option<NodeId> {
    let mut ids = Vec::new();
    for &Node { op, scalar } in &map.expr.nodes {
        let op = match op {
            Op::Input(input) => {
                ids.push(read(merged, &map.inputs[input])?);
                continue;
            }
            Op::Counter(at) => Op::Counter(intern(&mut merged.counters, map.counters[at].clone())),
            Op::Constant(at) => Op::Constant(intern(&mut merged.constants, map.constants[at])),
            other => other.renumbered(|id| ids[id]),
        };
        ids.push(intern(&mut merged.expr.nodes, Node { op, scalar }));
    }
    ids.pop()
}

/// How the indices of a view step through those of the dense value that it is a view of.
struct Lens {
    shape: Dims,
    /// The value's index at which the view starts.
    start: Dims,
    /// For each axis of the view, the value's axis that it runs along, and in what steps.
    steps: Vec<(usize, usize)>,
}

impl Lens {
    /// `None` if an axis of the view runs over the end of one of the value's.
    fn new(value: &Layout, view: &Layout) -> Option<Self> {
        let dense = Layout::dense(&value.shape);
        let start =
            Dims::from_iter(dense.axes().map(|(length, stride)| view.offset / stride % length));
        let mut last = start.clone();
        let step = |(length, stride): (usize, usize)| {
            let stride = if length == 1 { 0 } else { stride };
            let axis = dense.strides.iter().position(|&own| stride.is_multiple_of(own))?;
            let step = stride / dense.strides[axis];
            last[axis] += step * (length - 1);
            (last[axis] < dense.shape[axis]).then_some((axis, step))
        };
        let steps = view.axes().map(step).collect::<Option<_>>()?;
        Some(Self { shape: view.shape.clone(), start, steps })
    }

    /// What a layout of the value's shape becomes, seen as the view sees the value.
    fn apply(&self, layout: &Layout) -> Layout {
        let skipped = self.start.iter().zip(&layout.strides).map(|(index, stride)| index * stride);
        Layout {
            shape: self.shape.clone(),
            strides: self.steps.iter().map(|&(axis, step)| step * layout.strides[axis]).collect(),
            offset: layout.offset + skipped.sum::<usize>(),
        }
    }
}
