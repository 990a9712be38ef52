//! Looks into an expression, for the kernels that compute some forms in one pass.

use heapwise_backend::{Constant, DType, Expr, Node, NodeId, Op, Scalar, Uniform, View};

pub struct Matcher<'a> {
    nodes: &'a [Node],
    constants: &'a [Uniform],
    /// That of each input, along a row.
    pub(super) strides: Vec<usize>,
}

impl<'a> Matcher<'a> {
    /// `None` unless the inputs are f32.
    pub fn new<'v>(
        Expr { nodes }: &'a Expr,
        constants: &'a [Uniform],
        inputs: impl Iterator<Item = &'v View>,
    ) -> Option<Self> {
        let stride = |own: &View| (own.dtype == DType::F32).then(|| own.strides[own.rank() - 1]);
        Some(Self { nodes, constants, strides: inputs.map(stride).collect::<Option<_>>()? })
    }

    pub fn result(&self) -> NodeId {
        self.nodes.len() - 1
    }

    /// Looks through the casts that change nothing.
    pub fn op(&self, id: NodeId) -> Op {
        match self.nodes[id].op {
            Op::Cast(x) if self.nodes[x].scalar == self.nodes[id].scalar => self.op(x),
            op => op,
        }
    }

    /// A number that is the same on every run.
    pub fn fixed(&self, id: NodeId) -> Option<Constant> {
        match self.op(id) {
            Op::Literal(constant) => Some(constant),
            Op::Constant(index) => match self.constants[index] {
                Uniform::Fixed(constant) => Some(constant),
                Uniform::Argument(_) => None,
            },
            _ => None,
        }
    }

    /// The bits of such a number, if it has this type.
    pub fn bits(&self, id: NodeId, scalar: Scalar) -> Option<u32> {
        let Constant(bits) = self.fixed(id)?;
        (self.nodes[id].scalar == scalar).then_some(bits as u32)
    }

    pub fn literal(&self, id: NodeId) -> Option<f32> {
        self.bits(id, Scalar::F32).map(f32::from_bits)
    }
}
