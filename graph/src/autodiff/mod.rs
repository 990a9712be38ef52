//! Reverse-mode automatic differentiation, as a transform of the graph.
//!
//! A trace records a [`Vjp`] op that holds the function. It is [expanded](Graph::expand) once the
//! lengths are numbers and the function has been rewritten, so a rule sees no symbolic length, and
//! attention that was spelled out gets the rule of the fused op. Each [rule](crate::Op::backward)
//! adds more ops, which is what gives higher orders.

mod activity;
mod builder;
mod sum;
mod sweep;
mod var;
mod views;

pub(crate) use activity::{depends_on, needed_by};
pub(crate) use builder::Builder;
pub(crate) use sum::Sum;
pub use sweep::Backward;
pub(crate) use sweep::differentiate;
pub use var::Var;
pub(crate) use views::cuts;

use heapwise_backend::Scalar;

use crate::check::Checked;
use crate::ops::{Checkpoint, CustomVjp, StopGradient, Vjp};
use crate::{Graph, Op, OpRef};

/// Whether an op is there only for [`Graph::expand`], and has no steps.
pub(crate) fn is_transform(op: &dyn Op) -> bool {
    op.downcast::<Vjp>().is_some()
        || op.downcast::<Checkpoint>().is_some()
        || op.downcast::<CustomVjp>().is_some()
        || op.downcast::<StopGradient>().is_some()
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Replaces each [`Vjp`]. The other transforms stay, for a derivative of the result.
    Differentiate,
    Unwrap,
}

impl Graph {
    /// Whether it must be [optimized](Self::optimize) before it is lowered.
    pub fn has_transforms(&self) -> bool {
        self.nodes.iter().any(|node| node.op.has_transforms)
    }

    /// The same function in ops that can be lowered. It has no symbolic length.
    pub(crate) fn expand(&self) -> Checked<Self> {
        self.resolve(Stage::Differentiate)?.resolve(Stage::Unwrap)
    }

    fn resolve(&self, stage: Stage) -> Checked<Self> {
        let builder = Builder::default();
        let parameters = builder.parameters(self.types_of(&self.parameters));
        let results = builder.inline_with(self, &parameters, |node, inputs| {
            if !node.op.has_transforms {
                return builder.apply(node.op.clone(), inputs, &node.numbers);
            }
            let mut op = node.op.boxed();
            for body in op.bodies_mut().iter_mut().filter(|body| body.has_transforms()) {
                *body = body.resolve(stage)?;
            }
            if let Some(Vjp { body, wanted, seeded }) = op.downcast() {
                let left_out = seeded.iter().skip(inputs.len() - body.parameters.len());
                let ones = left_out.map(|&place| body.type_of(body.results[place])).map(|ty| {
                    builder.full(ty.dtype, &ty.lengths(), Scalar::F32.constant(1).into())
                });
                let arguments = Vec::from_iter(inputs.iter().copied().chain(ones));
                return builder.inline(&differentiate(body, wanted, seeded)?, &arguments);
            }
            if stage == Stage::Differentiate || !is_transform(&*op) {
                return builder.apply(OpRef::from(op), inputs, &node.numbers);
            }
            match op.bodies_mut().first() {
                Some(forward) => builder.inline(forward, inputs),
                None => Ok(inputs.to_vec()),
            }
        })?;
        builder.finish(&results)
    }
}
