//! The backward pass of flash attention as one step, for what models mostly train with: 16 bits, a causal
//! mask, a window, and a mask of bools.

use heapwise_backend::DType::{self, Bool, F32};
use heapwise_backend::{self as backend, Step};

use super::backward::{Band, Inputs, Scores, expected};
use super::{Attention, AttentionInputs, Masking};
use crate::autodiff::{Backward, Var};
use crate::check::Checked;
use crate::steps::Steps;
use crate::{Float, Op, Operands, Type, Types, Views};

/// The op that keeps what the step needs, if the step can take this attention.
pub(super) fn with_lse(op: &Attention, inputs: &[Type]) -> Option<Box<dyn Op>> {
    let suits = op.given == AttentionInputs { has_mask: op.given.has_mask, ..Default::default() }
        && inputs[3..].iter().all(|mask| mask.dtype == Bool)
        && op.soft_cap.is_none()
        && !matches!(op.masking, Masking::CausalFrom(_))
        && matches!(inputs[0].dtype, DType::F16 | DType::BF16)
        && inputs[1].dtype == inputs[0].dtype
        && inputs[1].shape == inputs[2].shape
        && inputs[..3].iter().all(|input| input.elements() > 0);
    suits.then(|| Box::new(AttentionWithLse(*op)) as _)
}

/// An [`Attention`] whose second result is the log-sum-exp of each query's scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct AttentionWithLse(Attention);

impl Op for AttentionWithLse {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let mut results = self.0.check(inputs)?;
        results.push(Type::new(F32, &inputs[0].shape[..3]));
        Ok(results)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        self.0.add_steps(steps, operands, true)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([q, k, v], g) = (b.first(), b.cotangent());
        let ([_, tokens], [_, keys]) = (q.lengths(), k.lengths());
        let op = AttentionGradient { band: Band::of(&self.0, tokens, keys), scale: self.0.scale };
        let inputs = [&[q, k, v, g, b.results[1], expected(b)], &b.inputs[3..]].concat();
        for (place, gradient) in b.builder().several::<3>(op, &inputs, &[]).into_iter().enumerate()
        {
            b.give(place, || gradient);
        }
        Ok(())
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
            scores.gradients(Inputs { q, k, v, cotangent, expected, optional });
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
        steps.push(Step::AttentionGradient(backend::AttentionGradient {
            inputs: [q, k, v],
            cotangent,
            lse,
            expected: expected.with_layout(expected.select(3, 0)),
            band: self.band.range(tokens, keys),
            mask: operands.inputs.get(6).map(by_token),
            scale: self.scale.0,
            gradients: gradients.clone(),
        }));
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
