//! Attention, and the cache of keys and values that it reads.

use heapwise_backend::{self as backend, Attention, Step, WriteRows};

use super::SEQUENCE;
use crate::graph::maps;
use crate::passes::decompose;
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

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
    /// is seen, or floats that are added to the scaled scores. All the scores are held at once, in
    /// f32, and the values of hidden keys must be finite.
    Tensor(&'a Tensor),
}

/// `softmax(scale * q × kᵀ) × v` for each head, in the shape of `q` with the width of `v`.
///
/// `k` and `v` are `[batch, keys, kv_heads, width]` in the dtype of `q`, and query head `h` uses
/// key head `h / (heads / kv_heads)`. A query that sees no key gives zeros.
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, mask: Mask<'_>, scale: f32) -> Result<Tensor> {
    let operands: &[&Tensor] = match mask {
        Mask::CausalAfter(tensor) | Mask::Tensor(tensor) => &[q, k, v, tensor],
        Mask::None | Mask::Causal => &[q, k, v],
    };
    let mut call = Call::new("attention", operands)?;
    call.require_floats(&[q])?;
    let [batch, tokens, heads, width] = call.axes("q", q, SEQUENCE)?;
    let [_, keys, kv_heads, _] = call.axes("k", k, SEQUENCE)?;
    let [.., value_width] = call.axes("v", v, SEQUENCE)?;
    for (name, tensor, width) in [("k", k, width), ("v", v, value_width)] {
        call.require_form(name, tensor, &[q.dtype()], &[batch, keys, kv_heads, width])?;
    }
    call.require(
        heads.is_multiple_of(kv_heads),
        format_args!("the {heads} heads of `q` must be a multiple of the {kv_heads} heads of `k`"),
    )?;
    call.require_countable("the number of tokens", tokens)?;
    call.require_countable("the number of keys", keys)?;
    call.require(scale.is_finite(), format_args!("`scale` must be finite, not {scale}"))?;
    let (scores, mut bias) = ([batch, heads, tokens, keys], None);
    call.require_shape(&scores)?;
    let mask = match mask {
        Mask::Tensor(mask) => {
            let layout = mask.layout.broadcast(&scores).filter(|_| !mask.dtype().is_integer());
            let problem =
                format_args!("the mask must be bools or floats that broadcast to {scores:?}");
            let layout = layout.ok_or_else(|| call.invalid(problem))?;
            bias = Some(call.input(mask).with_layout(layout));
            backend::Mask::None
        }
        Mask::None => backend::Mask::None,
        Mask::Causal => backend::Mask::Causal { past: None, offset: keys as i32 - tokens as i32 },
        Mask::CausalAfter(past) => {
            call.require_form("past", past, &[DType::I32], &[batch])?;
            backend::Mask::Causal { past: Some(call.input(past)), offset: 0 }
        }
    };
    call.require(width > 0 || value_width == 0, "the heads of `q` and `k` need a width")?;
    let out = call.output(q.dtype(), &[batch, tokens, heads, value_width])?;
    let (q, k, v) = (call.input(q), call.input(k), call.input(v));
    let step = Attention { q, k, v, mask, scale, out: out.clone(), lse: None };
    if keys == 0 || out.is_empty() {
        call.graph.push(maps::zero(&out));
    } else if bias.is_some() || value_width != width {
        decompose::attention(&mut call.graph, &step, bias.as_ref());
    } else {
        call.graph.push(Step::Attention(step));
    }
    call.finish_one(out)
}

/// Sets `cache[b, past[b] + t] = rows[b, t]`, and skips the rows that fall outside the cache.
///
/// `cache` is `[batch, capacity, heads, width]`, in the dtype of `rows`. It is changed in place
/// unless another tensor shares its memory.
pub fn write_cache(cache: &mut Tensor, rows: &Tensor, past: &Tensor) -> Result<()> {
    let operands = [&*cache, rows, past];
    let mut call = Call::new("write_cache", &operands)?;
    let [batch, capacity, heads, width] = call.axes("cache", cache, SEQUENCE)?;
    let [_, tokens, _, _] = call.axes("rows", rows, SEQUENCE)?;
    call.require_form("rows", rows, &[cache.dtype()], &[batch, tokens, heads, width])?;
    call.require_form("past", past, &[DType::I32], &[batch])?;
    call.require_countable("the number of tokens", tokens)?;
    call.require_countable("the capacity", capacity)?;
    if rows.is_empty() {
        return Ok(());
    }
    let out = call.update(cache);
    let (rows, start) = (call.input(rows), call.input(past));
    call.graph.push(Step::WriteRows(WriteRows { rows, start, offset: 0, out: out.clone() }));
    *cache = call.finish_one(out)?;
    Ok(())
}
