//! The gradients of a layer norm, an RMSNorm and a group norm.

use heapwise_backend::DType::F32;
use heapwise_backend::{self as backend, Step};

use crate::autodiff::{Backward, Var};
use crate::check::Checked;
use crate::steps::Steps;
use crate::{Float, Op, Operands, Type, Types, Views};

/// The f32 gradients of the input, the weight and the bias of a norm over the last two axes of
/// `[batch, groups, channels, pixels]`. It takes that, the cotangent, and perhaps a `[groups, channels, 1]` weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NormGradient {
    pub is_centred: bool,
    pub eps: Float,
}

impl NormGradient {
    /// The same in other ops.
    fn in_ops<'a>(self, inputs: &[Var<'a>]) -> [Var<'a>; 3] {
        let [_, groups, channels] = inputs[0].lengths();
        let (axes, vector) = (&[2, 3], &[groups, channels, 1]);
        let (x, g) = (inputs[0].f32(), inputs[1].f32());
        let centred = if self.is_centred { x - x.mean(axes) } else { x };
        let scale = (centred.square().mean(axes) + self.eps.0).rsqrt();
        let [of_weight, of_bias] = [g * centred * scale, g].map(|share| share.sum_to(vector));
        let g = inputs.get(2).map_or(g, |weight| g * weight.f32());
        let along = centred * ((g * centred).mean(axes) * scale.square());
        let rest = if self.is_centred { g - g.mean(axes) } else { g };
        [(rest - along) * scale, of_weight, of_bias]
    }
}

impl Op for NormGradient {
    fn name(&self) -> &'static str {
        "norm_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let shape = &inputs[0].shape;
        let vector = Type::new(F32, &[shape[1], shape[2], 1.into()]);
        Ok([Type::new(F32, shape), vector.clone(), vector].into_iter().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, cotangent] = operands.first().map(Clone::clone);
        let gradients = [0, 1, 2].map(|at| steps.temporary(F32, &operands.results[at].lengths()));
        steps.push(Step::NormGradient(backend::NormGradient {
            x,
            cotangent,
            weight: operands.inputs.get(2).cloned(),
            is_centred: self.is_centred,
            eps: self.eps.0,
            gradients: gradients.clone(),
        }));
        gradients.into_iter().collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let mut seeded = (0..3).filter(|&place| b.cotangents[place].is_some());
        seeded.try_for_each(|place| b.like(place, || self.in_ops(&b.inputs)[place]))
    }
}

impl Steps {
    /// The decomposition of the fused step.
    pub fn norm_gradient(&mut self, step: &backend::NormGradient) {
        let op = NormGradient { is_centred: step.is_centred, eps: Float(step.eps) };
        let views = Vec::from_iter([&step.x, &step.cotangent].into_iter().chain(&step.weight));
        self.through_ops(&views, step.gradients.each_ref(), |inputs| op.in_ops(inputs));
    }
}
