//! The backward pass of flash attention as one step, for what models mostly train with: 16 bits, a causal
//! mask, a window, and a mask of bools.

use heapwise_backend::DType::{self, Bool, F32};
use heapwise_backend::{self as backend, Step};

use super::backward::{Band, Inputs, Scores};
use super::{Attention, AttentionInputs, Masking};
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Float, Op, Operands, Type, Types, Views};

/// The op that keeps what the step needs, if the step can take this attention.
pub(super) fn with_lse(op: &Attention, inputs: &[Type]) -> Option<Box<dyn Op>> {
    let op = AttentionWithLse(*op);
    let suits = matches!(inputs[0].dtype, DType::F16 | DType::BF16)
        && op.check(&Vec::from_iter(inputs)).is_ok();
    suits.then(|| Box::new(op) as _)
}

/// An [`Attention`] whose second result is the log-sum-exp of each query's scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionWithLse(pub Attention);

impl AttentionWithLse {
    /// Those of Q, K and V, from the operands and the cotangent and value of the result. `lse` has its cotangent too,
    /// if that is not zero.
    fn gradients<'a>(
        &self,
        inputs: &[Var<'a>],
        [out, g]: [Var<'a>; 2],
        (lse, of_lse): (Var<'a>, Option<Var<'a>>),
    ) -> [Var<'a>; 3] {
        let ([_, tokens], [_, keys]) = (inputs[0].lengths(), inputs[1].lengths());
        let op = AttentionGradient { band: Band::of(&self.0, tokens, keys), scale: self.0.scale };
        let dots = (g.f32() * out.f32()).sum(&[3]);
        let expected = of_lse.map_or(dots, |own| dots - own.leading(4));
        g.builder.several(op, &[&inputs[..3], &[g, lse, expected], &inputs[3..]].concat(), &[])
    }
}

impl Op for AttentionWithLse {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let mut results = self.0.check(inputs)?;
        let (Self(op), given) = (self, self.0.given);
        require!(
            given == AttentionInputs { has_mask: given.has_mask, ..Default::default() }
                && inputs[3..].iter().all(|mask| mask.dtype == Bool)
                && op.soft_cap.is_none()
                && !matches!(op.masking, Masking::CausalFrom(_)),
            "with a log-sum-exp, the only options are `causal`, `window` and a mask of bools"
        );
        check::form("v", inputs[2], &[inputs[0].dtype], &inputs[1].shape)?;
        require!(inputs[..3].iter().all(|own| own.elements() > 0), "no operand may be empty");
        results.push(Type::new(F32, &inputs[0].shape[..3]));
        Ok(results)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        self.0.add_steps(steps, operands, true)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let lse = (b.results[1], b.cotangents[1]);
        let gradients = self.gradients(&b.inputs, [b.results[0], b.cotangent()], lse);
        gradients.into_iter().enumerate().for_each(|(place, own)| b.give(place, || own));
        Ok(())
    }
}

/// The gradients of an [`AttentionWithLse`]. It takes the cotangent, both results, and then the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionBackward(pub Attention);

impl AttentionBackward {
    fn in_ops<'a>(&self, operands: &[Var<'a>]) -> [Var<'a>; 3] {
        let [g, out, lse] = std::array::from_fn(|place| operands[place]);
        AttentionWithLse(self.0).gradients(&operands[3..], [out, g], (lse, None))
    }
}

impl Op for AttentionBackward {
    fn name(&self) -> &'static str {
        "attention_backward"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let results = AttentionWithLse(self.0).check(&inputs[3..])?;
        for (name, place, like) in [("cotangent", 0, 0), ("result", 1, 0), ("lse", 2, 1)] {
            check::form(name, inputs[place], &[results[like].dtype], &results[like].shape)?;
        }
        Ok(inputs[3..6].iter().map(|&input| input.clone()).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        steps.results_of_ops(&Vec::from_iter(operands.inputs), |inputs| self.in_ops(inputs)).into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let mut seeded = (0..3).filter(|&place| b.cotangents[place].is_some());
        seeded.try_for_each(|place| b.like(place, || self.in_ops(&b.inputs)[place]))
    }
}

/// The gradients of Q, K and V. It takes those, the cotangent, the log-sum-exp, each result's dot product
/// with its cotangent, and perhaps a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct AttentionGradient {
    band: Band,
    scale: Float,
}

impl AttentionGradient {
    /// The same in other ops, which need no log-sum-exp.
    fn in_blocks<'a>(&self, operands: &[Var<'a>]) -> [Var<'a>; 3] {
        let [q, k, v, cotangent, _, expected] = std::array::from_fn(|place| operands[place]);
        let optional = [None, None, operands.get(6).copied(), None];
        let scores = Scores { band: self.band, scale: self.scale.0, soft_cap: None };
        let [of_q, of_k, of_v, ..] =
            scores.gradients(Inputs { q, k, v, cotangent, expected: Some(expected), optional });
        [(q, of_q), (k, of_k), (v, of_v)]
            .map(|(own, gradient)| gradient.unwrap_or_else(|| own.zeros_like()))
    }
}

impl Op for AttentionGradient {
    fn name(&self) -> &'static str {
        "attention_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        Ok(inputs[..3].iter().map(|&input| input.clone()).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [q, k, v, cotangent, lse, expected] = operands.first().map(Clone::clone);
        let ([batch, tokens, heads], keys) = ([0, 1, 2].map(|axis| q.shape[axis]), k.shape[1]);
        let by_token = |mask: &backend::View| {
            mask.with_layout(mask.repeat(&[batch, heads, tokens, keys]).transpose(1, 2))
        };
        let gradients = [&q, &k, &v].map(|own| steps.temporary(own.dtype, &own.shape));
        let step = backend::AttentionGradient {
            inputs: [q, k, v],
            cotangent,
            lse,
            expected: expected.with_layout(expected.select(3, 0)),
            band: self.band.range(tokens, keys),
            mask: operands.inputs.get(6).map(by_token),
            scale: self.scale.0,
            gradients: gradients.clone(),
        };
        match step.cotangent.dtype {
            F32 => steps.attention_gradient(&step),
            _ => steps.push(Step::AttentionGradient(step)),
        }
        gradients.into_iter().collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let mut seeded = (0..3).filter(|&place| b.cotangents[place].is_some());
        seeded.try_for_each(|place| b.like(place, || self.in_blocks(&b.inputs)[place]))
    }
}

impl Steps {
    /// The decomposition of the fused step: matmuls over one block of queries at a time.
    pub fn attention_gradient(&mut self, step: &backend::AttentionGradient) {
        let backend::AttentionGradient { inputs: [q, k, v], cotangent, lse, expected, .. } = step;
        // Repeats would count as elements of the mask.
        let mask = step.mask.as_ref().map(|mask| {
            let once = |own: backend::View, axis| match own.strides[axis] {
                0 => own.part(axis, 0, 1),
                _ => own,
            };
            (0..4).fold(mask.transposed(1, 2), once)
        });
        let expected = expected.leading(4);
        let views = Vec::from_iter([q, k, v, cotangent, lse, &expected].into_iter().chain(&mask));
        let band = Band::within(&step.band, q.shape[1], k.shape[1]);
        let op = AttentionGradient { band, scale: Float(step.scale) };
        self.through_ops(&views, step.gradients.each_ref(), |inputs| op.in_blocks(inputs));
    }
}
