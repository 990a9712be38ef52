//! Fused attention.

use heapwise_core::{DType, Tensor, nn};

use super::layers::plus;
use crate::ops::attention::{
    after_past, angles, merge_heads, rotate, scale, soft_cap, split_heads, swap_heads,
};
use crate::ops::call::{along, cast, dims, invalid, size, sizes};
use crate::ops::{Call, Outcome};

pub const GROUP_QUERY_ATTENTION: &str = "com.microsoft.GroupQueryAttention";

ops! { c:
    "com.microsoft.Attention" => project_and_attend(c),
    GROUP_QUERY_ATTENTION => group_query(c),
    "com.microsoft.MultiHeadAttention" => multi_head(c),
    "com.microsoft.RotaryEmbedding" => rotary_embedding(c),
}

/// The positions of so many tokens after each of `starts`, as `[rows, tokens]`.
fn positions_after(c: &Call<'_>, starts: &Tensor, tokens: usize) -> Outcome {
    let starts = along(starts, 0, 2)?;
    Ok(if tokens == 1 { starts } else { starts.add(cast(&c.indices(tokens)?, starts.dtype())?)? })
}

fn rotary_embedding(c: &Call<'_>) -> Outcome {
    require!(c.float("scale", 1.0)? == 1.0, "heapwise has it only with a `scale` of 1");
    let (x, given) = (c.tensor(0)?, c.tensor(1)?);
    let heads = match (x.shape(), size(c.int("num_heads", 0)?)?) {
        (&[_, _, hidden], 0) => {
            split_heads(&x, hidden / (2 * dims::<2>(&c.tensor(2)?)?[1]).max(1))?
        }
        ([_, _, _], count) => split_heads(&x, count)?,
        _ => swap_heads(&x)?,
    };
    let positions =
        if given.rank() == 2 { given } else { positions_after(c, &given, heads.shape()[1])? };
    let turned = rotate(&heads, &angles(c, 2, Some(&positions))?, c.flag("interleaved", false)?)?;
    if x.rank() == 3 { merge_heads(&turned) } else { swap_heads(&turned) }
}

/// The queries, keys and values of a GroupQueryAttention node, which may all be in its first input.
fn grouped_heads(c: &Call<'_>) -> Outcome<[Tensor; 3]> {
    let (heads, kv_heads) = (c.count("num_heads", 0)?, c.count("kv_num_heads", 0)?);
    if c.has(1) {
        let part = |place: usize, heads: usize| split_heads(&c.tensor(place)?, heads);
        return Ok([part(0, heads)?, part(1, kv_heads)?, part(2, kv_heads)?]);
    }
    let all = split_heads(&c.tensor(0)?, heads.saturating_add(2 * kv_heads))?;
    Ok([
        all.narrow(2, 0, heads)?,
        all.narrow(2, heads, kv_heads)?,
        all.narrow(2, heads + kv_heads, kv_heads)?,
    ])
}

/// Writes the new rows into the cache at `place`, which first grows to `total` if it is shorter.
fn cached(c: &Call<'_>, place: usize, rows: &Tensor, past: &Tensor, total: usize) -> Outcome {
    let [batch, _, heads, width] = dims(rows)?;
    let empty = || c.full(rows.dtype(), &[batch, 0, heads, width], 0);
    let mut cache = c.optional(place)?.map_or_else(empty, |own| swap_heads(&own))?;
    if total > cache.shape()[1] {
        cache = cache.pad(&[[0, total - cache.shape()[1]], [0; 2], [0; 2]], 0)?;
    }
    nn::write_cache(&mut cache, rows, past)?;
    Ok(cache)
}

fn group_query(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let [mut q, mut k, v] = grouped_heads(c)?;
    let [batch, tokens, _, width] = dims(&q)?;
    let total = size(c.read_integer(6)?)?;
    require!(total >= tokens, "the total length, {total}, is less than the {tokens} new tokens");
    // Input 5 has the place of each row's last token. A first prompt may be padded after that.
    let last = c.tensor(5)?.reshape(&[batch])?;
    let past = last.add(1 - tokens as i64)?.maximum(0)?;

    for (x, place) in [(&mut q, 14), (&mut k, 15)].into_iter().filter(|(_, place)| c.has(*place)) {
        *x = nn::rms_norm(x, &c.tensor(place)?, c.float("qk_norm_epsilon", 1e-6)?)?;
    }
    if c.flag("do_rotary", false)? {
        let angles = match c.optional(9)? {
            Some(positions) => angles(c, 7, Some(&positions))?,
            None => {
                // This saves each layer a check on the device.
                let rows = dims::<2>(&c.tensor(7)?)?[0];
                require!(total <= rows, "the total length, {total}, is past its {rows} positions");
                angles(c, 7, Some(&positions_after(c, &past, tokens)?))?
                    .map(Tensor::ignoring_bad_indices)
            }
        };
        let is_interleaved = c.flag("rotary_interleaved", false)?;
        (q, k) = (rotate(&q, &angles, is_interleaved)?, rotate(&k, &angles, is_interleaved)?);
    }
    let (keys, values) = (cached(c, 3, &k, &past, total)?, cached(c, 4, &v, &past, total)?);

    let mut options = nn::AttentionOptions::new(scale(c, width)?);
    let lengths = last.add(1)?;
    match c.flag("causal", true)? {
        true => options.past = Some(&past),
        false => options.key_lengths = Some(&lengths),
    }
    options.window = usize::try_from(c.int("local_window_size", -1)?).ok().filter(|&own| own > 0);
    require!(options.window.is_none() || options.past.is_some(), "a window needs `causal`");
    let bias = c.optional(10)?.map(|bias| {
        let short = keys.shape()[1].saturating_sub(dims::<4>(&bias)?[3]);
        Outcome::Ok(bias.pad(&[[0, short]], 0)?.narrow(3, 0, keys.shape()[1])?)
    });
    let bias = bias.transpose()?;
    let sinks = match c.optional(11)? {
        None if c.int("smooth_softmax", 0)? == 1 => {
            Some(c.full(DType::F32, &q.shape()[2..3], 0)?)
        }
        given => given,
    };
    (options.mask, options.sinks, options.soft_cap) = (bias.as_ref(), sinks.as_ref(), soft_cap(c)?);
    let y = nn::attention_with(&q, &keys, &values, options)?;
    Ok(vec![merge_heads(&y)?, swap_heads(&keys)?, swap_heads(&values)?])
}

/// What a padding mask adds to the scores. It has each row's length, or its end and then its start,
/// or a number for each key that is above 0 if the key is seen.
fn padding_bias(c: &Call<'_>, mask: &Tensor, [batch, keys]: [usize; 2]) -> Outcome {
    let bound = |first: usize| along(&cast(&mask.narrow(0, first, batch)?, DType::I64)?, 0, 4);
    let seen = match *mask.shape() {
        [count] if count == batch => c.indices(keys)?.less(bound(0)?)?,
        [count] if count == 2 * batch => c
            .indices(keys)?
            .less(bound(0)?)?
            .logical_and(c.indices(keys)?.greater_equal(bound(batch)?)?)?,
        [rows, columns] => mask.greater(0)?.reshape(&[rows, 1, 1, columns])?,
        [_, _, _] => mask.greater(0)?.expand_dims(1)?,
        _ => {
            return Err(invalid(format!(
                "heapwise lacks a padding mask of the shape {:?}",
                mask.shape()
            )));
        }
    };
    Ok(seen.r#where(0f32, c.float("mask_filter_value", -10_000.0)?)?)
}

/// With the padding mask and the bias at two places.
fn attend(c: &Call<'_>, [q, k, v]: [&Tensor; 3], [padding, bias]: [usize; 2]) -> Outcome {
    let [batch, keys, _, width] = dims(k)?;
    let padding =
        c.optional(padding)?.map(|own| padding_bias(c, &own, [batch, keys])).transpose()?;
    let mask = match (padding, c.optional_wide(bias)?) {
        (Some(padding), Some(bias)) => Some(padding.add(bias)?),
        (padding, bias) => padding.or(bias),
    };
    let mut options = nn::AttentionOptions::new(scale(c, width)?);
    (options.mask, options.causal) = (mask.as_ref(), c.flag("unidirectional", false)?);
    merge_heads(&nn::attention_with(q, k, v, options)?)
}

fn multi_head(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (heads, query) = (c.count("num_heads", 0)?, c.tensor(0)?);
    // Five axes pack two or three of them for each head, and four are a cache that has its bias.
    let mut parts =
        if query.rank() == 5 { query.unstack(3)? } else { vec![split_heads(&query, heads)?] };
    let mut biased = 3;
    for given in [c.optional(1)?, c.optional(2)?].into_iter().flatten() {
        match given.rank() {
            5 => parts.extend(given.unstack(3)?),
            4 => (_, biased) = (parts.push(swap_heads(&given)?), 1),
            _ => parts.push(split_heads(&given, heads)?),
        }
    }
    if let Some(bias) = c.optional(3)? {
        let mut start = 0;
        for part in parts.iter_mut().take(biased) {
            let shape = [part.shape()[2], part.shape()[3]];
            *part = part.add(bias.narrow(0, start, shape[0] * shape[1])?.reshape(&shape)?)?;
            start += shape[0] * shape[1];
        }
    }
    let [q, k, v] = parts.try_into().map_err(|_| invalid("it needs queries, keys and values"))?;
    let (k, v) = (after_past(c.optional(6)?, k)?, after_past(c.optional(7)?, v)?);
    Ok(vec![attend(c, [&q, &k, &v], [4, 5])?, swap_heads(&k)?, swap_heads(&v)?])
}

fn project_and_attend(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (all, heads) = (plus(c, c.tensor(0)?.matmul(&c.tensor(1)?)?, 2)?, c.count("num_heads", 0)?);
    let widths = c.ints("qkv_hidden_sizes")?.map_or(Ok(vec![dims::<3>(&all)?[2] / 3; 3]), sizes)?;
    require!(widths.len() == 3, "`qkv_hidden_sizes` must have 3 elements");
    let (parts, past) = (all.split(&widths, 2)?, c.optional(4)?);
    let with_past = |place: usize| {
        let past = past.as_ref().map(|both| both.slice(place as isize - 1)).transpose()?;
        after_past(past, split_heads(&parts[place], heads)?)
    };
    let (k, v) = (with_past(1)?, with_past(2)?);
    let mut results = vec![attend(c, [&split_heads(&parts[0], heads)?, &k, &v], [3, 5])?];
    if c.node.gives(1) {
        results.push(Tensor::stack(&[swap_heads(&k)?, swap_heads(&v)?], 0)?);
    }
    Ok(results)
}
