//! Attention, and the KV cache that it reads.

use std::ops::Deref;

use heapwise_graph::ops::{
    Attention, AttentionBackward, AttentionInputs, AttentionWithLse, Masking, WriteCache,
    WritePagedCache,
};
use heapwise_graph::{Float, Op};

use super::given;
use crate::ops::{pair, specialized};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// Which keys query `t` of row `b` sees.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Mask<'a> {
    /// All of them.
    None,
    /// Those up to `t + keys - tokens`: the queries are the last of the keys.
    Causal,
    /// Those up to `past[b] + t`, from an i32 `[batch]`. The keys are a cache, whose later rows may
    /// hold anything and cost nothing.
    CausalAfter(&'a Tensor),
    /// A tensor that broadcasts to `[batch, heads, tokens, keys]`: bools that are true where a key
    /// is seen, or floats that are added to the scaled scores. The values of hidden keys must be
    /// finite. If the heads share a mask of 512 keys or more, the keys before the first that a query
    /// sees and after the last cost nothing. Only `false` and -∞ hide a key in that sense.
    Tensor(&'a Tensor),
}

/// `softmax(scale * q × kᵀ) × v` for each head, in the shape of `q` with the width of `v`.
///
/// `k` and `v` are `[batch, keys, kv_heads, width]` in the dtype of `q` or both in q8_0, and query head `h` uses
/// key head `h / (heads / kv_heads)`. A query that sees no key gives zeros.
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, mask: Mask<'_>, scale: f32) -> Result<Tensor> {
    let mut options = AttentionOptions::new(scale);
    match mask {
        Mask::None => {}
        Mask::Causal => options.causal = true,
        Mask::CausalAfter(past) => options.past = Some(past),
        Mask::Tensor(mask) => options.mask = Some(mask),
    }
    attention_with(q, k, v, options)
}

/// The settings of [`attention_with`]. Any of them go together, and a key is seen if none hides it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttentionOptions<'a> {
    /// Multiplies the scores first.
    pub scale: f32,
    /// As [`Mask::Causal`].
    pub causal: bool,
    /// As [`Mask::CausalAfter`], whatever `causal` says.
    pub past: Option<&'a Tensor>,
    /// As [`Mask::Tensor`]. Floats are added after the soft cap.
    pub mask: Option<&'a Tensor>,
    /// A sliding window: a query sees only the keys that are fewer than so many places from its own.
    /// That place is the last that a causal mask would show it. The values of the keys before a
    /// window must be finite.
    pub window: Option<usize>,
    /// An i32 `[batch]`: how many keys each row has. The padding after them may hold anything.
    pub key_lengths: Option<&'a Tensor>,
    /// Turns each scaled score into `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Floats `[heads]`: one more score in each softmax of a head, which weighs no value.
    pub sinks: Option<&'a Tensor>,
    /// An i32 `[batch, columns]`, which makes `k` and `v` a paged KV cache,
    /// `[blocks, block_len, kv_heads, width]`. The keys of row `b` are those of the blocks
    /// `block_table[b]`, in order. An entry that names no block stands for the last. It has no gradient.
    ///
    /// The blocks are read in place, unless there is a `mask` or the cache is in several shards.
    pub block_table: Option<&'a Tensor>,
}

impl<'a> AttentionOptions<'a> {
    /// With every key seen.
    pub const fn new(scale: f32) -> Self {
        Self {
            scale,
            causal: false,
            past: None,
            mask: None,
            window: None,
            key_lengths: None,
            soft_cap: None,
            sinks: None,
            block_table: None,
        }
    }

    fn op_on(self, [q, k, v]: [&'a Tensor; 3]) -> (Attention, impl Deref<Target = [&'a Tensor]>) {
        let AttentionOptions { scale, causal, window, soft_cap, .. } = self;
        let AttentionOptions { past, key_lengths, mask, sinks, block_table, .. } = self;
        let op = Attention {
            masking: match (past, causal) {
                (Some(_), _) => Masking::CausalFrom(0),
                (None, true) => Masking::Causal,
                (None, false) => Masking::None,
            },
            scale: Float(scale),
            window: window.map(specialized),
            soft_cap: soft_cap.map(Float),
            given: AttentionInputs {
                has_past: past.is_some(),
                has_key_lengths: key_lengths.is_some(),
                has_mask: mask.is_some(),
                has_sinks: sinks.is_some(),
                has_block_table: block_table.is_some(),
            },
        };
        (op, given([Some(q), Some(k), Some(v), past, key_lengths, mask, sinks, block_table]))
    }
}

/// [`attention`] with a sliding window, padding lengths, a soft cap, sinks, a paged KV cache, or several
/// masks at once. Keys outside a window or past a length cost nothing.
pub fn attention_with(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    options: AttentionOptions<'_>,
) -> Result<Tensor> {
    let (op, operands) = options.op_on([q, k, v]);
    OpContext::packed("attention", &operands)?.apply_one(op, &operands, &[])
}

/// [`attention_with`], and the f32 `[batch, tokens, heads]` log-sum-exp of each query's scores, which is -∞
/// where it sees no key. A framework keeps both for [`attention_backward`].
///
/// The only options are `causal`, `window` and a `mask` of bools. `v` has the shape of `k`, and nothing is empty.
pub fn attention_with_lse(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    options: AttentionOptions<'_>,
) -> Result<(Tensor, Tensor)> {
    let (op, operands) = options.op_on([q, k, v]);
    OpContext::new("attention_with_lse", &operands)?
        .apply(AttentionWithLse(op), &operands, &[])
        .map(pair)
}

/// The gradients of Q, K and V, from the cotangent of the result and what [`attention_with_lse`] gave for them.
/// Unlike a [`Pullback`](crate::Pullback) in another program, it does not run the forward pass again.
pub fn attention_backward(
    cotangent: &Tensor,
    (result, lse): (&Tensor, &Tensor),
    qkv: [&Tensor; 3],
    options: AttentionOptions<'_>,
) -> Result<[Tensor; 3]> {
    let (op, forward) = options.op_on(qkv);
    let operands = [&[cotangent, result, lse], &forward[..]].concat();
    let context = OpContext::new("attention_backward", &operands)?;
    let mut gradients = context.apply(AttentionBackward(op), &operands, &[])?;
    Ok(std::array::from_fn(|_| gradients.remove(0)))
}

/// Sets `cache[b, past[b] + t] = rows[b, t]`, and skips the rows that fall outside the cache.
///
/// `cache` is `[batch, capacity, heads, width]`, in the dtype of `rows`. It is changed in place
/// unless another tensor shares its memory.
///
/// A cache in q8_0 takes any floats, and has no gradient. Each 32 neighbours get a scale of at least 2^-14,
/// and become NaN if one of them is not finite or is past 8 million.
pub fn write_cache(cache: &mut Tensor, rows: &Tensor, past: &Tensor) -> Result<()> {
    write(WriteCache { offset: 0 }, cache, [rows, past])
}

/// Writes `rows[b, t]` to a paged KV cache, `[blocks, block_len, heads, width]`, as [`write_cache`] does.
///
/// `slots` is an i32 `[batch, tokens]`. Slot `s` is row `s % block_len` of block `s / block_len`, and one
/// outside the cache, such as -1, is skipped. No two tokens may have one slot. It has no gradient.
pub fn write_paged_cache(cache: &mut Tensor, rows: &Tensor, slots: &Tensor) -> Result<()> {
    write(WritePagedCache, cache, [rows, slots])
}

fn write(op: impl Op, cache: &mut Tensor, [rows, places]: [&Tensor; 2]) -> Result<()> {
    let operands = [&*cache, rows, places];
    let context = OpContext::packed(op.name(), &operands)?;
    *cache = context.update(op, &operands, &[], |place| place == 0)?.remove(0);
    Ok(())
}
