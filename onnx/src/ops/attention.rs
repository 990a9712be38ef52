//! Attention and rotary embedding. Sequences here are the engine's `[batch, tokens, heads, width]`.

use heapwise_core::{DType, Tensor, nn};

use super::call::{along, cast, dims, size};
use super::{Call, Outcome};

ops! { c:
    "Attention" => attention(c),
    "RotaryEmbedding" => rotary_embedding(c),
}

/// Splits the last axis of `[batch, tokens, hidden]` into heads.
pub fn split_heads(x: &Tensor, heads: usize) -> Outcome {
    let [batch, tokens, hidden] = dims(x)?;
    require!(heads > 0 && hidden.is_multiple_of(heads), "{hidden} columns are not {heads} heads");
    Ok(x.reshape(&[batch, tokens, heads, hidden / heads])?)
}

pub fn merge_heads(x: &Tensor) -> Outcome {
    let [batch, tokens, heads, width] = dims(x)?;
    Ok(x.reshape(&[batch, tokens, heads * width])?)
}

/// Between ours and ONNX's `[batch, heads, tokens, width]`, either way.
pub fn swap_heads(x: &Tensor) -> Outcome {
    dims::<4>(x)?;
    Ok(x.transpose(1, 2)?)
}

/// An input that is `[batch, heads, tokens, width]`, or has the heads that an attribute counts packed.
fn sequence(c: &Call<'_>, place: usize, heads: &str) -> Outcome {
    let x = c.tensor(place)?;
    if x.rank() == 3 { split_heads(&x, c.count(heads, 0)?) } else { swap_heads(&x) }
}

/// A sequence in the form of the first input.
fn like_input(c: &Call<'_>, y: &Tensor) -> Outcome {
    if c.shape(0)?.len() == 3 { merge_heads(y) } else { swap_heads(y) }
}

/// The past of ONNX's form, if there is one, and then the new tokens.
pub fn after_past(past: Option<Tensor>, new: Tensor) -> Outcome {
    past.map_or(Ok(new.clone()), |past| swap_heads(&Tensor::concat(&[past, swap_heads(&new)?], 2)?))
}

/// The attribute `scale`, which is one over the root of the width if it is absent or 0.
pub fn scale(c: &Call<'_>, width: usize) -> Outcome<f32> {
    Ok(c.maybe_float("scale")?.filter(|&own| own != 0.0).unwrap_or((width as f32).sqrt().recip()))
}

pub fn soft_cap(c: &Call<'_>) -> Outcome<Option<f32>> {
    Ok(c.maybe_float("softcap")?.filter(|&cap| cap > 0.0))
}

/// One mask that hides what either does. `seen` is bools.
fn both_masks(mask: Option<Tensor>, seen: Tensor) -> Outcome {
    Ok(match mask {
        None => seen,
        Some(mask) if mask.dtype() == DType::Bool => mask.logical_and(seen)?,
        Some(mask) => seen.r#where(mask, f32::NEG_INFINITY)?,
    })
}

/// The mask that is given, with what `is_causal`, the windows and the padding hide. It leaves out
/// `is_causal` unless told to add it.
fn mask(c: &Call<'_>, [tokens, keys]: [usize; 2], adds_causal: bool) -> Outcome<Option<Tensor>> {
    let mut mask = c.optional(3)?;
    if let Some(given) = &mask {
        let given =
            if given.dtype().is_integer() { given.astype(DType::F32)? } else { given.clone() };
        let hidden = if given.dtype() == DType::Bool { 0.0 } else { f32::NEG_INFINITY };
        let short = keys.saturating_sub(given.shape().last().copied().unwrap_or(keys));
        mask = Some(if short > 0 { given.pad(&[[0, short]], hidden)? } else { given });
    }
    let lengths = c.optional(6)?.map(|own| along(&cast(&own, DType::I64)?, 0, 4)).transpose()?;
    if let Some(lengths) = &lengths {
        mask = Some(both_masks(mask, c.indices(keys)?.less(lengths)?)?);
    }
    let left = c.int("left_window_size", -1)?;
    let right = if adds_causal { 0 } else { c.int("right_window_size", -1)? };
    if left < 0 && right < 0 {
        return Ok(mask);
    }
    let places = along(&c.indices(tokens)?, 2, 4)?;
    let places = match lengths {
        Some(lengths) => places.add(lengths.subtract(tokens as i64)?)?,
        None => places.add(if c.has(4) { dims::<4>(&c.tensor(4)?)?[2] as i64 } else { 0 })?,
    };
    let ages = places.subtract(c.indices(keys)?)?;
    if left >= 0 {
        mask = Some(both_masks(mask, ages.less_equal(left)?)?);
    }
    if right >= 0 {
        mask = Some(both_masks(mask, ages.greater_equal(-right)?)?);
    }
    Ok(mask)
}

fn attention(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (q, new_keys) = (sequence(c, 0, "q_num_heads")?, sequence(c, 1, "kv_num_heads")?);
    let k = after_past(c.optional(4)?, new_keys.clone())?;
    let v = after_past(c.optional(5)?, sequence(c, 2, "kv_num_heads")?)?;
    let ([_, tokens, _, width], keys) = (dims(&q)?, k.shape()[1]);

    let mut options = nn::AttentionOptions::new(scale(c, width)?);
    let is_causal = c.flag("is_causal", false)?;
    // The engine's causal mask is for queries that are the last of the keys.
    options.causal = is_causal && new_keys.shape()[1] == tokens && !c.has(6) && !c.node.gives(3);
    let mask = mask(c, [tokens, keys], is_causal && !options.causal)?;
    let lengths = c.optional(6)?.map(|own| own.astype(DType::I32)).transpose()?;
    (options.mask, options.key_lengths, options.soft_cap) =
        (mask.as_ref(), lengths.as_ref(), soft_cap(c)?);
    let y = nn::attention_with(&q, &k, &cast(&v, q.dtype())?, options)?;

    let mut results = vec![like_input(c, &y)?, swap_heads(&k)?, swap_heads(&v)?];
    if c.node.gives(3) {
        results.push(c.like_first(&scores(c, &q, &k, &options)?)?);
    }
    Ok(results)
}

/// The scores at the stage that `qk_matmul_output_mode` names.
fn scores(c: &Call<'_>, q: &Tensor, k: &Tensor, options: &nn::AttentionOptions<'_>) -> Outcome {
    let stage = c.int("qk_matmul_output_mode", 0)?;
    let k = k.repeat(q.shape()[2] / k.shape()[2].max(1), 2)?.permute_dims(&[0, 2, 3, 1])?;
    let mut scores = cast(&swap_heads(q)?, DType::F32)?.matmul(&k)?.multiply(options.scale)?;
    if let (Some(cap), 1..) = (options.soft_cap, stage) {
        scores = scores.divide(cap)?.tanh()?.multiply(cap)?;
    }
    scores = match (options.mask, stage) {
        (Some(mask), 2..) if mask.dtype() == DType::Bool => {
            mask.r#where(scores, f32::NEG_INFINITY)?
        }
        (Some(mask), 2..) => scores.add(cast(mask, DType::F32)?)?,
        _ => scores,
    };
    if stage == 3 {
        let sees_none = scores.max(-1, true)?.equal(f32::NEG_INFINITY)?;
        scores = sees_none.r#where(0, nn::softmax(&scores, -1)?)?;
    }
    Ok(scores)
}

/// Turns the first columns of each head, by cosines and sines that are `[batch, tokens, pairs]` or
/// broadcast to that. The engine finds its rope kernel in these ops.
pub fn rotate(x: &Tensor, [cos, sin]: &[Tensor; 2], is_interleaved: bool) -> Outcome {
    let ([batch, tokens, heads, width], [_, _, pairs]) = (dims(x)?, dims(cos)?);
    let table = |own: &Tensor| cast(&own.expand_dims(2)?, DType::F32);
    let (cos, sin) = (table(cos)?, table(sin)?);
    let turned = cast(&x.narrow(3, 0, 2 * pairs)?, DType::F32)?;
    let (members, axis) = if is_interleaved { ([pairs, 2], 4) } else { ([2, pairs], 3) };
    let members =
        turned.reshape(&[&[batch, tokens, heads], &members[..]].concat())?.unstack(axis)?;
    let (u, v) = (&members[0], &members[1]);
    let members = [(u * &cos - (v * &sin)?)?, (v * &cos + (u * &sin)?)?];
    let turned = match is_interleaved {
        true => Tensor::stack(&members, 4)?.reshape(turned.shape())?,
        false => Tensor::concat(&members, 3)?,
    };
    let turned = cast(&turned, x.dtype())?;
    match width - 2 * pairs {
        0 => Ok(turned),
        rest => Ok(Tensor::concat(&[turned, x.narrow(3, 2 * pairs, rest)?], 3)?),
    }
}

/// The rows of the two tables at `place` and after it, at some positions if they are given.
pub fn angles(c: &Call<'_>, place: usize, positions: Option<&Tensor>) -> Outcome<[Tensor; 2]> {
    require!(c.shape(place)? == c.shape(place + 1)?, "the two tables must have one shape");
    let turned = size(c.int("rotary_embedding_dim", 0)?)?;
    let rows = |place: usize| -> Outcome {
        let table = c.tensor(place)?;
        let rows = positions.map_or(Ok(table.clone()), |own| nn::embedding(&table, own))?;
        Ok(if turned > 0 { rows.narrow(-1, 0, turned / 2)? } else { rows })
    };
    // One check of the positions serves both.
    Ok([rows(place)?, rows(place + 1)?.ignoring_bad_indices()])
}

fn rotary_embedding(c: &Call<'_>) -> Outcome {
    let angles = angles(c, 1, c.optional(3)?.as_ref())?;
    like_input(c, &rotate(&sequence(c, 0, "num_heads")?, &angles, c.flag("interleaved", false)?)?)
}
