//! Writes one map from the expressions of others.

use heapwise_backend::{DType, Map, Node, NodeId, Op, UnaryOp, View};
use heapwise_graph::expr::intern;

/// A longer expression would cost more in compiling and registers than it saves.
const MAX_NODES: usize = 320;

pub(crate) struct Splice {
    pub map: Map,
}

impl Splice {
    pub fn new(out: View) -> Self {
        Self { map: Map::empty(out) }
    }

    /// The element of a view, or what it holds before it is written if it is one of the outputs.
    pub fn load(&mut self, view: &View) -> NodeId {
        let output = self.map.outputs().position(|out| out == view);
        let op = output
            .map_or_else(|| Op::Input(intern(&mut self.map.inputs, view.clone())), Op::Output);
        intern(&mut self.map.expr.nodes, Node { op, scalar: view.dtype.into() })
    }

    /// A value as a store in this dtype would leave it, so that fusing changes no result.
    pub fn stored(&mut self, value: NodeId, dtype: DType) -> NodeId {
        let rounding = match dtype {
            DType::F16 => UnaryOp::ToF16,
            DType::BF16 => UnaryOp::ToBf16,
            _ => return value,
        };
        intern(
            &mut self.map.expr.nodes,
            Node { op: Op::Unary(rounding, value), scalar: dtype.into() },
        )
    }

    /// Adds a map's nodes, with `read` standing in for its loads, and gives their new places.
    pub fn append(
        &mut self,
        map: &Map,
        mut read: impl FnMut(&mut Self, &View) -> Option<NodeId>,
    ) -> Option<Vec<NodeId>> {
        let mut ids = Vec::with_capacity(map.expr.nodes.len());
        // Its own nodes differ from one another, so only those that were here can repeat one.
        let known = self.map.expr.nodes.len();
        self.map.expr.nodes.reserve(map.expr.nodes.len() + 2);
        for &Node { op, scalar } in &map.expr.nodes {
            let own = &mut self.map;
            let op = match op {
                Op::Input(at) => Err(&map.inputs[at]),
                Op::Output(at) => Err(map.output(at)),
                Op::Counter(at) => {
                    Ok(Op::Counter(intern(&mut own.counters, map.counters[at].clone())))
                }
                Op::Constant(at) => Ok(Op::Constant(intern(&mut own.constants, map.constants[at]))),
                other => Ok(other.renumbered(|id| ids[id])),
            };
            ids.push(match op.map(|op| Node { op, scalar }) {
                Ok(node) => own.expr.nodes[..known]
                    .iter()
                    .position(|old| *old == node)
                    .unwrap_or_else(|| {
                        own.expr.nodes.push(node);
                        own.expr.nodes.len() - 1
                    }),
                Err(view) => read(self, view)?,
            });
        }
        Some(ids)
    }

    /// Whether every backend takes a map of this size.
    pub fn fits(&self) -> bool {
        let Map { expr, inputs, counters, constants, side_outputs, .. } = &self.map;
        // A decomposition may read the other outputs as inputs.
        inputs.len() + side_outputs.len() + usize::from(!side_outputs.is_empty()) <= Map::MAX_INPUTS
            && side_outputs.len() <= Map::MAX_SIDE_OUTPUTS
            && counters.len() <= Map::MAX_COUNTERS
            && constants.len() <= Map::MAX_CONSTANTS
            && expr.nodes.len() < MAX_NODES
    }

    pub fn finish(mut self, result: NodeId) -> Map {
        if result + 1 < self.map.expr.nodes.len() {
            self.map
                .expr
                .nodes
                .push(Node { op: Op::Cast(result), scalar: self.map.out.dtype.into() });
        }
        self.map
    }
}
