//! Flash attention.

use std::ops::RangeInclusive;

use crate::{Expr, View};

/// Fused: `softmax(score(scale * q × kᵀ) + bias) × v` for each head, over the keys that a query may see.
///
/// Query head `h` uses key head `h / (heads / kv_heads)`. A key past all those that the mask and the
/// lengths show to its row may hold anything, NaN too, and so may its value. Other values are finite.
/// A query that sees no key gives zeros.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// Float `[batch, tokens, heads, width]`.
    pub q: View,
    /// `[batch, keys, kv_heads, width]` in the dtype of `q` or in q8_0, with at least one key.
    pub k: View,
    /// The same shape and dtype as `k`.
    pub v: View,
    /// Makes `k` and `v` a paged KV cache. A step that has one has no `bias`.
    pub paging: Option<BlockTable>,
    /// Which keys each query sees.
    pub mask: Mask,
    /// Hides the padding at the end of each row's keys.
    pub lengths: Option<KeyLengths>,
    /// An `F32` from input 0, the scaled score, such as a soft cap. It has no counter, constant or output.
    pub score: Option<Expr>,
    /// Changes the scores of the keys that are still seen.
    pub bias: Option<Bias>,
    /// Multiplies the scores.
    pub scale: f32,
    /// The shape of `q`, in its dtype; or in f32, when there is an `lse`.
    pub out: View,
    /// f32 `[batch, tokens, heads]`: the log of the sum of the exponentials of a query's final
    /// scores, or -∞ if it sees no key. The compiler merges shards of a cache by it.
    pub lse: Option<View>,
}

impl Attention {
    /// The number of keys in each row.
    pub fn keys(&self) -> usize {
        self.paging.as_ref().map_or(self.k.shape[1], |own| own.blocks.shape[1] * own.block_len)
    }
}

/// Puts key `j` of row `b` at index `blocks[b, j / block_len] * block_len + j % block_len` of the second
/// axis of K and V. All rows share those, so their first stride is 0.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockTable {
    /// i32 `[batch, columns]`, with any values. One that names no block stands for the last.
    pub blocks: View,
    /// The keys in a block, which divides the second axis of K.
    pub block_len: usize,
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
        /// A sliding window, of at least 1: only so many places up to that one are seen.
        window: Option<u32>,
    },
}

impl Mask {
    /// The length of its sliding window.
    pub fn window(&self) -> Option<u32> {
        match self {
            Self::None => None,
            Self::Causal { window, .. } => *window,
        }
    }
}

/// Shows key `j` of row `b` only if `j < counts[b] + offset`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyLengths {
    /// i32 `[batch]`, with any values.
    pub counts: View,
    /// May be negative.
    pub offset: i32,
}

/// A mask or a bias that is held in a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Bias {
    /// `[batch, tokens, heads, keys]`: bools that are true where a key is seen, or floats that are
    /// added. -∞ hides a key, and a finite term may be raised to [`LOWEST`](Self::LOWEST).
    pub terms: View,
    /// u32 `[batch, tokens, 2]`: the terms hide each key that is not among both the last
    /// `bounds[b, t, 0]` and the first `bounds[b, t, 1]`. A kernel may use it to skip tiles. A step
    /// with lengths has none, so that no step has more than eight operands.
    pub bounds: Option<View>,
}

impl Bias {
    /// A term that stays finite as an exponent of 2.
    pub const LOWEST: f32 = -2.3e38;
}

/// Fused: the gradients of an [`Attention`], which come from its scores as they are computed again.
#[derive(Clone, Debug, PartialEq)]
pub struct AttentionGradient {
    /// Q, K and V as the forward step has them, in 16 bits. All their elements are finite.
    pub inputs: [View; 3],
    /// That of the result, in the shape and the dtype of Q.
    pub cotangent: View,
    /// What the forward step gave.
    pub lse: View,
    /// f32 `[batch, tokens, heads]`: the dot product of each result with its cotangent.
    pub expected: View,
    /// Query `t` sees key `j` only if `j - t` is in this range, which lies within `-tokens..=keys`.
    pub band: RangeInclusive<i32>,
    /// Bool `[batch, tokens, heads, keys]`, true where a key is seen.
    pub mask: Option<View>,
    /// Multiplies the scores.
    pub scale: f32,
    /// Those of Q, K and V, each in its shape and dtype.
    pub gradients: [View; 3],
}

/// Half of an [`AttentionGradient`]. Each gradient has one writer, so that its sum has a fixed order.
#[derive(Debug)]
pub struct GradientPass<'a> {
    /// Whether it gives the gradients of K and V, rather than that of Q.
    pub by_keys: bool,
    /// The rows that a workgroup keeps: of Q and the cotangent, or of K and V.
    pub own: [&'a View; 2],
    /// The other two, whose rows pass by.
    pub others: [&'a View; 2],
    /// How far such a row may lie after one that it meets.
    pub band: RangeInclusive<i32>,
    /// One or two gradients.
    pub outputs: &'a [View],
}

impl AttentionGradient {
    /// The two halves.
    pub fn passes(&self) -> [GradientPass<'_>; 2] {
        let Self { inputs: [q, k, v], cotangent, band, gradients, .. } = self;
        let (queries, keys, (of_q, of_keys)) = ([q, cotangent], [k, v], gradients.split_at(1));
        let back = -band.end()..=-band.start();
        [
            GradientPass {
                by_keys: false,
                own: queries,
                others: keys,
                band: band.clone(),
                outputs: of_q,
            },
            GradientPass {
                by_keys: true,
                own: keys,
                others: queries,
                band: back,
                outputs: of_keys,
            },
        ]
    }
}

operands!(AttentionGradient, |AttentionGradient {
                                  inputs: read,
                                  cotangent,
                                  lse,
                                  expected,
                                  mask,
                                  gradients,
                                  ..
                              },
                              inputs,
                              outputs| {
    inputs.extend(read);
    inputs.extend([cotangent, lse, expected]);
    inputs.extend(mask);
    outputs.extend(gradients);
});

operands!(Attention, |Attention { q, k, v, paging, mask, lengths, bias, out, lse, .. },
                      inputs,
                      outputs| {
    inputs.extend([q, k, v]);
    if let Some(BlockTable { blocks, .. }) = paging {
        inputs.push(blocks);
    }
    if let Mask::Causal { past, .. } = mask {
        inputs.extend(past);
    }
    if let Some(KeyLengths { counts, .. }) = lengths {
        inputs.push(counts);
    }
    if let Some(Bias { terms, bounds }) = bias {
        inputs.push(terms);
        inputs.extend(bounds);
    }
    outputs.push(out);
    outputs.extend(lse);
});
