//! Linear attention by the gated delta rule.

use crate::View;

/// Fused: for each token in turn, with `S` the state of a head,
///
/// ```text
/// S = exp(decay) S;  S += beta (v - S k) kᵀ;  out = scale S q
/// ```
///
/// Token `t` of row `b` is at the position `past[b] + offset + t`. One before position 0 gives zeros and
/// leaves the state alone. At position 0 the state starts from zeros, whatever it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct DeltaRule {
    /// Float `[batch, tokens, key_heads, key_width]`, with a width of at least 1.
    pub q: View,
    /// The shape and the dtype of `q`.
    pub k: View,
    /// `[batch, tokens, key_heads, group, value_width]`, in the dtype of `q`.
    pub v: View,
    /// Float `[batch, tokens, key_heads, group]`.
    pub decay: View,
    /// The same shape, in any float.
    pub beta: View,
    /// i32 `[batch]`, with any values.
    pub past: View,
    /// Above 0 for later pieces of the tokens.
    pub offset: i32,
    /// Multiplies the results.
    pub scale: f32,
    /// f32 `[batch, key_heads, group, value_width, key_width]`, which is read and then written.
    pub state: View,
    /// The shape and the dtype of `v`.
    pub out: View,
}

impl DeltaRule {
    /// From so many tokens, a GPU's chunked form is faster than its recurrent one.
    pub const MIN_CHUNKED_TOKENS: usize = 5;
}

operands!(DeltaRule, |DeltaRule { q, k, v, decay, beta, past, state, out, .. },
                      inputs,
                      outputs| {
    inputs.extend([q, k, v, decay, beta, past]);
    outputs.extend([state, out]);
});
