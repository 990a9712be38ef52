//! A mixture of experts: top-k routing, and the grouped matmul.

use heapwise_backend::{self as backend, DType, Gate, Layout, Step, View};

use super::{Activation, Gated, Scatter};
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::write;
use crate::steps::{Steps, maps};
use crate::{Op, Operands, Type, Types, Views};

/// The f32 softmax of the greatest logits along the last axis, and their i32 indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub choices: usize,
    /// Whether the softmax is over the chosen logits alone.
    pub normalize: bool,
}

impl Op for Route {
    fn name(&self) -> &'static str {
        "route"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (logits, choices) = (inputs[0], self.choices);
        check::floats(inputs)?;
        let (experts, leading) = check::rows(logits)?;
        check::sortable(&logits.shape, leading.len())?;
        require!(choices <= experts.get(), "`k` is {choices}, and there are {experts:?} experts");
        let shape = [leading, &[choices.into()]].concat();
        Ok([DType::F32, DType::I32].into_iter().map(|dtype| Type::new(dtype, &shape)).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([logits], shape) = (operands.first(), operands.shape());
        let results = [DType::F32, DType::I32].map(|dtype| steps.temporary(dtype, &shape));
        if !results[0].is_empty() {
            let tokens = results[0].len() / self.choices;
            let logits = steps.reshape(logits, &[tokens, logits.len() / tokens]);
            let [weights, ids] = results
                .each_ref()
                .map(|own| own.with_layout(Layout::dense(&[tokens, self.choices])));
            steps.push(Step::Route(backend::Route {
                logits,
                normalize: self.normalize,
                weights,
                ids,
            }));
        }
        results.into_iter().collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || {
            let (logits, [weights, ids]) = (b.inputs[0].f32(), [b.results[0], b.results[1]]);
            let axis = logits.shape().len() - 1;
            let spread = |own| logits.zeros_like().with(Scatter { axis, adds: false }, &[ids, own]);
            let softmax = if self.normalize {
                spread(weights)
            } else {
                let top = logits.with(super::TakeAlongAxis(axis), &[ids.narrow(axis, 0..1)]);
                (logits - top).exp() * weights.narrow(axis, 0..1)
            };
            let weighed = weights * b.cotangent();
            spread(weighed) - softmax * weighed.sum(&[axis])
        });
        Ok(())
    }
}

/// `x × weight[ids]ᵀ`, from the operands `x`, `ids` and `weight`. With an activation, a gate's weight
/// follows, and it gives `activation(x × gate[ids]ᵀ) * (x × weight[ids]ᵀ)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupedLinear(pub Option<Activation>);

impl Op for GroupedLinear {
    fn name(&self) -> &'static str {
        "grouped_linear"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, ids, weights) = (inputs[0], inputs[1], &inputs[2..]);
        check::floats(&[x])?;
        check::form("experts", ids, &[DType::I32], &ids.shape)?;
        let shape = check::axes("weight", weights[0], ["experts", "outputs", "inputs"])?;
        for weight in weights {
            check::form("gate", weight, &[weight.dtype], &shape)?;
            if !weight.dtype.is_quantized() {
                check::floats(&[weight])?;
            }
        }
        let ([experts, n, k], (width, leading)) = (shape, check::rows(x)?);
        require!(
            k.get() == width.get(),
            "the last axis of `x` is {width:?} and that of `weight` {k:?}, and they must match"
        );
        require!(
            leading.len() == ids.rank() && check::broadcasts_to(leading, &ids.shape),
            "before its last axis, `x` must have the axes of `experts`, {:?}, or 1 in place of some",
            ids.shape
        );
        check::countable("the inner length", k)?;
        check::countable("the number of experts", experts)?;
        check::countable("the number of ids", ids.elements())?;
        check::shape(&[ids.elements(), k.get()])?;
        check::one(x.dtype, &[&ids.shape[..], &[n]].concat())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, ids, weight], out) = (operands.first(), operands.output(steps));
        if weight.is_empty() || out.is_empty() {
            steps.push(maps::zero(&out));
            return [out].into();
        }
        let gate = self.0.map(|activation| gate(activation, &operands.inputs[3]));
        let step = backend::GroupedLinear { gate, ..product(steps, [x, ids, weight], &out) };
        steps.push(Step::GroupedLinear(step));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let [x, ids, weight] = b.first();
        if let Some(activation) = self.0 {
            let product = |weight| x.with(Self(None), &[ids, weight]);
            return b.like(0, || product(b.inputs[3]).with(Gated(activation), &[product(weight)]));
        }
        require!(
            !weight.dtype().is_quantized(),
            "it has no gradient through quantised experts; convert them with `astype`"
        );
        let ([experts, n, k], rows, g) = (weight.lengths(), ids.elements(), b.cotangent());
        b.give(0, || g.with(*self, &[ids, weight.transposed()]));
        b.give(2, || {
            let own = b.builder().arange(DType::I32, experts).leading(3);
            let g = g.reshape(&[rows, n]).transposed().only(own.equals(ids.reshape(&[rows])));
            let x = x.broadcast(&[&ids.shape()[..], &[k]].concat()).reshape(&[rows, k]);
            g.matmul(x, weight.dtype())
        });
        Ok(())
    }
}

/// The step with no gate, for a dense `out` that is not empty.
pub(super) fn product(
    steps: &mut Steps,
    [x, ids, weight]: [&View; 3],
    out: &View,
) -> backend::GroupedLinear {
    let choices = ids.shape.last().copied().unwrap_or(1);
    let (tokens, [experts, n, k]) = (ids.len() / choices, [0, 1, 2].map(|at| weight.shape[at]));
    let x = x.with_layout(x.repeat(&[&ids.shape[..], &[k]].concat()));
    backend::GroupedLinear {
        x: steps.reshape(&x, &[tokens, choices, k]),
        weight: weight.clone(),
        norm: None,
        gate: None,
        combine: None,
        ids: steps.reshape(ids, &[tokens, choices]),
        base: 0,
        all_experts: experts,
        keep_missing: false,
        out: out.with_layout(Layout::dense(&[tokens, choices, n])),
    }
}

pub(super) fn gate(activation: Activation, weight: &View) -> Gate {
    let [gate, up] =
        [0, 1].map(|slot| View { slot, dtype: DType::F32, layout: Layout::dense(&[1]) });
    let product =
        write(&up, |f| activation.function().expression(&|_| f.load(&gate)) * f.load(&up));
    Gate { weight: weight.clone(), expr: product.expr }
}
