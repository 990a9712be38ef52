//! Linear attention by the gated delta rule.

use heapwise_backend::{self as backend, DType, Step, View};

use super::SEQUENCE;
use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Float, Op, Operands, Type, Types, Views};

/// From the state, Q, K, V, the decay, beta and the past, to the new state and the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeltaRule {
    pub scale: Float,
    /// Whether head `h` uses key head `h % key_heads`, and not its neighbours'.
    pub tiles_heads: bool,
}

impl Op for DeltaRule {
    fn name(&self) -> &'static str {
        "gated_delta_rule"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let [state, q, k, v, decay, beta, past] = std::array::from_fn(|place| inputs[place]);
        check::floats(&[q, decay, beta])?;
        let [batch, tokens, key_heads, key_width] = check::axes("q", q, SEQUENCE)?;
        let [_, _, heads, value_width] = check::axes("v", v, SEQUENCE)?;
        check::form("k", k, &[q.dtype], &q.shape)?;
        check::form("v", v, &[q.dtype], &[batch, tokens, heads, value_width])?;
        for (name, gate) in [("decay", decay), ("beta", beta)] {
            check::form(name, gate, &[gate.dtype], &[batch, tokens, heads])?;
        }
        check::form("past", past, &[DType::I32], &[batch])?;
        check::form("state", state, &[DType::F32], &[batch, heads, value_width, key_width])?;
        require!(
            heads.get().is_multiple_of(key_heads.get()),
            "the {heads:?} heads of `v` must be a multiple of the {key_heads:?} heads of `k`"
        );
        require!(key_width.get() > 0, "the heads of `q` and `k` need a width");
        require!(self.scale.0.is_finite(), "`scale` must be finite, not {}", self.scale.0);
        check::countable("the number of tokens", tokens)?;
        Ok([state, v].into_iter().cloned().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [state, q, k, v, decay, beta, past] = operands.first().map(View::clone);
        let out = steps.temporary(v.dtype, &v.shape);
        if out.is_empty() {
            return [state, out].into_iter().collect();
        }
        let (state, key_heads) = (steps.update(&state), q.shape[2]);
        let grouped = |view: &View, axis: usize| {
            view.with_layout(match self.tiles_heads {
                true => {
                    view.split_axis(axis, view.shape[axis] / key_heads).transpose(axis, axis + 1)
                }
                false => view.split_axis(axis, key_heads),
            })
        };
        steps.push(Step::DeltaRule(backend::DeltaRule {
            q,
            k,
            v: grouped(&v, 2),
            decay: grouped(&decay, 2),
            beta: grouped(&beta, 2),
            past,
            offset: 0,
            scale: self.scale.0,
            state: grouped(&state, 1),
            out: grouped(&out, 2),
        }));
        [state, out].into_iter().collect()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Err("it has no gradient; to train, write the recurrence with `scan`".into())
    }
}
