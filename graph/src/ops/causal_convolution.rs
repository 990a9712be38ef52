//! The causal convolution of linear attention.

use heapwise_backend::{self as backend, DType, Step, View};

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::map;
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// From the state, `x`, the weight and the past, to the new state and the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CausalConvolution;

impl Op for CausalConvolution {
    fn name(&self) -> &'static str {
        "causal_conv1d"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let [state, x, weight, past] = std::array::from_fn(|place| inputs[place]);
        check::floats(&[x, weight])?;
        let [batch, tokens, channels] = check::axes("x", x, ["batch", "tokens", "channels"])?;
        let [_, taps] = check::axes("weight", weight, ["channels", "taps"])?;
        check::form("weight", weight, &[weight.dtype], &[channels, taps])?;
        let kept = taps.get().checked_sub(1).ok_or("`weight` needs at least one tap")?;
        check::form("state", state, &[x.dtype], &[batch, kept.into(), channels])?;
        check::countable("the number of tokens", tokens)?;
        check::form("past", past, &[DType::I32], &[batch])?;
        Ok([state, x].into_iter().cloned().collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [mut state, x, weight, past] = operands.first().map(View::clone);
        let out = steps.temporary(x.dtype, &x.shape);
        if state.is_empty() || out.is_empty() {
            let factors = weight.with_layout(weight.select(1, 0));
            steps.push(map(&out, |f| {
                f.load(&x).unless(f.position(&past, 0).less(0), 0.0) * f.load(&factors)
            }));
        } else {
            state = steps.update(&state);
            steps.push(Step::CausalConvolution(backend::CausalConvolution {
                x,
                weight,
                past,
                offset: 0,
                epilogue: None,
                state: state.clone(),
                out: out.clone(),
            }));
        }
        [state, out].into_iter().collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let [state, x, weight, past] = b.first();
        let ([_, tokens, channels], [_, taps]) = (x.lengths(), weight.lengths());
        let past = past.leading(3);
        let joined = || {
            let is_padding = past.less(-b.builder().arange(DType::I32, tokens).leading(2));
            state.only(past.greater(0)).concat(&[x.only(!is_padding)], 1)
        };
        b.like(0, || {
            let moved = joined().narrow(1, tokens..tokens + taps - 1);
            moved.unless(past.at_most(-(tokens as i64)), state)
        })?;
        b.like(1, || {
            let joined = joined().f32();
            let term = |tap: usize| {
                let factors = weight.narrow(1, tap..tap + 1).reshape(&[channels]).f32();
                joined.narrow(1, tap..tap + tokens) * factors
            };
            (1..taps).fold(term(0), |sum, tap| sum + term(tap))
        })
    }
}
