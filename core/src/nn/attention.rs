//! Attention, and the KV cache that it reads.

use heapwise_graph::Float;
use heapwise_graph::ops::{Attention, Masking, WriteCache};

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
    /// sees and after the last cost nothing. Only `false` and -∞ hide a key in that sense. `cuda`
    /// skips none, and holds all the scores at once, in f32.
    Tensor(&'a Tensor),
}

/// `softmax(scale * q × kᵀ) × v` for each head, in the shape of `q` with the width of `v`.
///
/// `k` and `v` are `[batch, keys, kv_heads, width]` in the dtype of `q`, and query head `h` uses
/// key head `h / (heads / kv_heads)`. A query that sees no key gives zeros.
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, mask: Mask<'_>, scale: f32) -> Result<Tensor> {
    let (masking, operands): (_, &[&Tensor]) = match mask {
        Mask::None => (Masking::None, &[q, k, v]),
        Mask::Causal => (Masking::Causal, &[q, k, v]),
        Mask::CausalAfter(past) => (Masking::CausalFrom(0), &[q, k, v, past]),
        Mask::Tensor(mask) => (Masking::Tensor, &[q, k, v, mask]),
    };
    let op = Attention { masking, scale: Float(scale) };
    OpContext::new("attention", operands)?.apply_one(op, operands, &[])
}

/// Sets `cache[b, past[b] + t] = rows[b, t]`, and skips the rows that fall outside the cache.
///
/// `cache` is `[batch, capacity, heads, width]`, in the dtype of `rows`. It is changed in place
/// unless another tensor shares its memory.
pub fn write_cache(cache: &mut Tensor, rows: &Tensor, past: &Tensor) -> Result<()> {
    let operands = [&*cache, rows, past];
    let mut written = OpContext::new("write_cache", &operands)?.update(
        WriteCache { offset: 0 },
        &operands,
        &[],
        |place| place == 0,
    )?;
    *cache = written.remove(0);
    Ok(())
}
