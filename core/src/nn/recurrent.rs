//! Layers that carry a state of a fixed size from token to token, in place of a KV cache.
//!
//! Token `t` of row `b` is at the position `past[b] + t`. A token before position 0 is padding: it gives
//! zeros and leaves the state alone. At position 0 the state starts from zeros, whatever it holds. So
//! rows of unequal lengths share a batch, and no state needs clearing.

use heapwise_graph::Float;
use heapwise_graph::check::{self, Checked};
use heapwise_graph::ops::DeltaRule;

use crate::ops::{pair, specialized};
use crate::runtime::OpContext;
use crate::{DType, Result, Tensor};

/// Linear attention by the gated delta rule of Gated DeltaNet. For each token in turn, with `S` a
/// head's state:
///
/// ```text
/// S = exp(decay) S;  S += beta (v - S k) kᵀ;  result = scale S q
/// ```
///
/// `q` and `k` are `[batch, tokens, key_heads, key_width]`, and `v` and the result
/// `[batch, tokens, heads, width]`. Head `h` uses key head `h / (heads / key_heads)`. `decay` and `beta`
/// are `[batch, tokens, heads]`. `state` is f32 `[batch, heads, width, key_width]`, and is changed in
/// place unless another tensor shares its memory.
///
/// A token whose position, `past[b] + t`, is below 0 gives zeros and changes nothing. At position 0 the
/// state starts from zeros. It has no gradient.
pub fn gated_delta_rule(
    state: &mut Tensor,
    [q, k, v]: [&Tensor; 3],
    decay: &Tensor,
    beta: &Tensor,
    past: &Tensor,
    scale: f32,
) -> Result<Tensor> {
    let (operands, op) = ([&*state, q, k, v, decay, beta, past], DeltaRule { scale: Float(scale) });
    let context = OpContext::new("gated_delta_rule", &operands)?;
    let (new, result) = context.update(op, &operands, &[], |place| place == 0).map(pair)?;
    *state = new;
    Ok(result)
}

/// A causal depthwise convolution along the tokens of `[batch, tokens, channels]`.
///
/// `weight` is `[channels, taps]`, of which the last meets a token itself. `state` is
/// `[batch, taps - 1, channels]` in the dtype of `x`: the tokens before these, which it is moved on
/// past. Positions count as in [`gated_delta_rule`].
pub fn causal_conv1d(
    state: &mut Tensor,
    x: &Tensor,
    weight: &Tensor,
    past: &Tensor,
) -> Result<Tensor> {
    let operands = [&*state, x, weight, past];
    let context = OpContext::new("causal_conv1d", &operands)?;
    context.check(check_convolution(operands))?;
    let (tokens, taps) = (x.length(1)?, specialized(weight.shape()[1]));
    let past = past.expand_dims(1)?.expand_dims(2)?;
    let places = Tensor::arange(x.device(), DType::I32, 0.into(), tokens, 1.into())?;
    let places = places.expand_dims(1)?;
    // Unlike a sum with the past, this cannot wrap.
    let is_padding = past.less(places.negative()?)?;
    let earlier = past.less_equal(0)?.r#where(0, &*state)?;
    let joined = Tensor::concat(&[earlier, is_padding.r#where(0, x)?], 1)?;
    let term = |tap: usize| {
        let factors = weight.narrow(1, tap, 1)?.squeeze(1)?.astype(DType::F32)?;
        joined.narrow(1, tap, tokens.get())?.astype(DType::F32)?.multiply(factors)
    };
    let sum = (1..taps).try_fold(term(0)?, |sum, tap| sum.add(term(tap)?))?;
    let result = sum.astype(x.dtype())?;
    let is_all_padding = past.minimum(0)?.add(tokens)?.less_equal(0)?;
    *state = is_all_padding.r#where(&*state, joined.narrow(1, tokens.get(), taps - 1)?)?;
    Ok(result)
}

fn check_convolution(operands: [&Tensor; 4]) -> Checked {
    let [state, x, weight, past] = operands.map(Tensor::ty);
    check::floats(&[&x, &weight])?;
    let [batch, tokens, channels] = check::axes("x", &x, ["batch", "tokens", "channels"])?;
    let [_, taps] = check::axes("weight", &weight, ["channels", "taps"])?;
    check::form("weight", &weight, &[weight.dtype], &[channels, taps])?;
    let kept = taps.get().checked_sub(1).ok_or("`weight` needs at least one tap")?;
    check::form("state", &state, &[x.dtype], &[batch, kept.into(), channels])?;
    check::countable("the number of tokens", tokens)?;
    check::form("past", &past, &[DType::I32], &[batch])
}
