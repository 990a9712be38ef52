//! Flash attention.

use crate::View;

/// Fused: `softmax(scale * q × kᵀ) × v` for each head, over the keys that a query may see.
///
/// Query head `h` uses key head `h / (heads / kv_heads)`. A key that no query of its row sees may
/// hold anything, NaN too, and so may its value. A query that sees no key gives zeros.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// Float `[batch, tokens, heads, width]`.
    pub q: View,
    /// `[batch, keys, kv_heads, width]` in the dtype of `q`, with at least one key.
    pub k: View,
    /// The same shape and dtype as `k`.
    pub v: View,
    /// Which keys each query sees.
    pub mask: Mask,
    /// Multiplies the scores.
    pub scale: f32,
    /// The shape of `q`, in its dtype; or in f32, when there is an `lse`.
    pub out: View,
    /// f32 `[batch, tokens, heads]`: the log of the sum of the exponentials of a query's scaled
    /// scores, or -∞ if it sees no key. The compiler merges shards of a cache by it.
    pub lse: Option<View>,
}

/// Which keys query `t` of row `b` sees.
#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    /// All of them.
    None,
    /// Key `j` if `j <= past[b] + offset + t`. The work should follow that length, not `keys`.
    Causal {
        /// i32 `[batch]`, with any values; 0 if absent.
        past: Option<View>,
        /// May be negative.
        offset: i32,
    },
}

operands!(Attention, |Attention { q, k, v, mask, out, lse, .. }, inputs, outputs| {
    inputs.extend([q, k, v]);
    if let Mask::Causal { past, .. } = mask {
        inputs.extend(past);
    }
    outputs.push(out);
    outputs.extend(lse);
});
