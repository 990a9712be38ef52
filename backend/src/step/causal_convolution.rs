//! The causal convolution of linear attention, whose state is the last few tokens.

use crate::{Expr, View};

/// Fused: `out[b, t, c] = Σ weight[c, j] x[b, t + j - (taps - 1), c]`, where `state` holds the tokens
/// before `x`, and is then moved on past it.
///
/// Positions count as in a [`DeltaRule`](crate::DeltaRule). Tokens before position 0 read as zeros, and a
/// row that has no other leaves its state alone.
#[derive(Clone, Debug, PartialEq)]
pub struct CausalConvolution {
    /// Float `[batch, tokens, channels]`.
    pub x: View,
    /// Float `[channels, taps]`, with at least two taps.
    pub weight: View,
    /// i32 `[batch]`, with any values.
    pub past: View,
    /// Above 0 for later pieces of the tokens.
    pub offset: i32,
    /// As that of a [`Gate`](crate::Gate), of the sum alone, which is input 1.
    pub epilogue: Option<Expr>,
    /// `[batch, taps - 1, channels]` in the dtype of `x`, which is read and then written.
    pub state: View,
    /// The shape and the dtype of `x`.
    pub out: View,
}

operands!(CausalConvolution, |CausalConvolution { x, weight, past, state, out, .. },
                              inputs,
                              outputs| {
    inputs.extend([x, weight, past]);
    outputs.extend([state, out]);
});
