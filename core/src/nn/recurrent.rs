//! Layers that carry a state of a fixed size from token to token, in place of a KV cache.
//!
//! Token `t` of row `b` is at the position `past[b] + t`. A token before position 0 is padding: it gives
//! zeros and leaves the state alone. At position 0 the state starts from zeros, whatever it holds. So
//! rows of unequal lengths share a batch, and no state needs clearing.

use heapwise_graph::Float;
use heapwise_graph::ops::{CausalConvolution, DeltaRule};

use crate::ops::pair;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// The settings of [`gated_delta_rule`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeltaRuleOptions {
    /// Multiplies the results.
    pub scale: f32,
    /// Whether head `h` uses key head `h % key_heads`, as in GGUF files, and not `h / (heads / key_heads)`.
    pub tiles_heads: bool,
}

impl DeltaRuleOptions {
    /// With neighbouring heads sharing a key head.
    pub fn new(scale: f32) -> Self {
        Self { scale, tiles_heads: false }
    }
}

/// Linear attention by the gated delta rule of Gated DeltaNet. For each token in turn, with `S` a
/// head's state:
///
/// ```text
/// S = exp(decay) S;  S += beta (v - S k) kᵀ;  result = scale S q
/// ```
///
/// `q` and `k` are `[batch, tokens, key_heads, key_width]`, and `v` and the result
/// `[batch, tokens, heads, width]`, where `heads` is a multiple of `key_heads`. `decay` and `beta`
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
    options: DeltaRuleOptions,
) -> Result<Tensor> {
    let op = DeltaRule { scale: Float(options.scale), tiles_heads: options.tiles_heads };
    let operands = [&*state, q, k, v, decay, beta, past];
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
    let (new, result) =
        context.update(CausalConvolution, &operands, &[], |place| place == 0).map(pair)?;
    *state = new;
    Ok(result)
}
