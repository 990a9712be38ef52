//! A map that zeroes one side of a diagonal, as `tril` and `triu` do. It reads only the side that it keeps.

use heapwise_backend::BinaryOp::{Less, Sub};
use heapwise_backend::{Constant, Layout, Map, NodeId, Op, Scalar, Uniform, View};

use super::expr::{Matcher, element_at};
use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;

/// Shorter rows are better taken many at a time.
const MIN_WIDTH: usize = 64;

pub struct TrianglePhase {
    x: View,
    out: View,
    /// The counters of the columns and of the rows, whose difference is the diagonal.
    counters: [Layout; 2],
    /// The last diagonal that is kept, as an `i32`.
    edge: Uniform,
    keeps_lower: bool,
    rows: Split,
}

impl TrianglePhase {
    pub fn new(phases: &Phases, map: &Map) -> Option<Self> {
        let ([x], out) = (&map.inputs[..], &map.out) else { return None };
        let (nodes, last) = (&map.expr.nodes, out.rank() - 1);
        let matcher = Matcher::new(&map.expr, &map.constants, [].into_iter())?;
        let Op::Select(test, other, kept) = matcher.op(matcher.result()) else { return None };
        let Op::Binary(Less, low, high) = matcher.op(test) else { return None };
        let as_i32 = |id: NodeId| match matcher.op(id) {
            Op::Cast(from)
                if nodes[id].scalar == Scalar::I32 && nodes[from].scalar != Scalar::F32 =>
            {
                Some(matcher.op(from))
            }
            _ => None,
        };
        let (keeps_lower, edge, difference) = match (as_i32(low)?, as_i32(high)?) {
            (Op::Constant(edge), difference) => (true, edge, difference),
            (difference, Op::Constant(edge)) => (false, edge, difference),
            _ => return None,
        };
        let Op::Binary(Sub, column, row) = difference else { return None };
        let (Op::Counter(column), Op::Counter(row)) = (matcher.op(column), matcher.op(row)) else {
            return None;
        };
        let (counters, width) =
            ([column, row].map(|own| map.counters[own].clone()), out.shape[last]);
        let suits = matcher.op(kept) == Op::Input(0)
            && matcher.fixed(other) == Some(Constant(0))
            && counters.each_ref().map(|own| own.strides[last]) == [1, 0]
            && counters.iter().all(is_index)
            && x.dtype == out.dtype
            && x.has_contiguous_rows()
            && out.has_contiguous_rows()
            && map.side_outputs.is_empty()
            && width >= MIN_WIDTH;
        suits.then(|| Self {
            x: x.clone(),
            out: out.clone(),
            counters,
            edge: map.constants[edge],
            keeps_lower,
            rows: phases.split(out.len() / width, width),
        })
    }
}

impl Phase for TrianglePhase {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let Self { x, out, counters, .. } = self;
        let Constant(edge) = self.edge.value(slots.arguments);
        let (width, [from, to]) = (out.shape[out.rank() - 1], [x, out].map(|own| slots.whole(own)));
        for row in self.rows.piece(task) {
            let start = |layout: &Layout| element_at(layout, row * width);
            let on_edge =
                i64::from(edge as i32) + start(&counters[1]) as i64 - start(&counters[0]) as i64;
            let cut = (on_edge + i64::from(self.keeps_lower)).clamp(0, width as i64) as usize;
            let (kept, zeroed) =
                if self.keeps_lower { (0..cut, cut..width) } else { (cut..width, 0..cut) };
            let [from, to] =
                [(from, x), (to, out)].map(|(whole, view)| whole.strided(start(view), width, 1));
            if !kept.is_empty() {
                to.narrow(kept.clone()).assign(Some(from.narrow(kept)));
            }
            to.narrow(zeroed).with_bytes(|bytes| bytes.fill(0));
        }
    }
}

/// Whether a counter only adds up indices, and so never wraps around.
fn is_index(counter: &Layout) -> bool {
    counter.strides.iter().all(|&stride| stride <= 1)
        && counter.offset.saturating_add(counter.span()) <= i32::MAX as usize
}
