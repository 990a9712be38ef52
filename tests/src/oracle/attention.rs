//! Attention, one query at a time.

use heapwise_core::DType;

use super::{Array, Estimate, Number, Result, noise};

#[derive(Clone, Copy)]
pub enum Mask<'a> {
    Causal,
    CausalAfter(&'a Array),
    Tensor(&'a Array),
}

#[derive(Clone, Copy, Default)]
pub struct AttentionOptions<'a> {
    pub scale: f32,
    pub causal: bool,
    pub past: Option<&'a Array>,
    pub mask: Option<&'a Array>,
    pub window: Option<usize>,
    pub key_lengths: Option<&'a Array>,
    pub soft_cap: Option<f32>,
    pub sinks: Option<&'a Array>,
    pub block_table: Option<&'a Array>,
}

impl AttentionOptions<'_> {
    pub fn new(scale: f32) -> Self {
        Self { scale, ..Self::default() }
    }
}

pub fn attention(q: &Array, k: &Array, v: &Array, mask: Mask, scale: f32) -> Result<Array> {
    let plain = AttentionOptions::new(scale);
    let options = match mask {
        Mask::Causal => AttentionOptions { causal: true, ..plain },
        Mask::CausalAfter(past) => AttentionOptions { past: Some(past), ..plain },
        Mask::Tensor(mask) => AttentionOptions { mask: Some(mask), ..plain },
    };
    attention_with(q, k, v, options)
}

pub fn attention_with(q: &Array, k: &Array, v: &Array, options: AttentionOptions) -> Result<Array> {
    if let Some(table) = options.block_table {
        let [k, v] = [k, v].map(|pool| in_order(pool, table));
        return attention_with(q, &k, &v, AttentionOptions { block_table: None, ..options });
    }
    let AttentionOptions { causal, past, mask, window, key_lengths, sinks, .. } = options;
    let [batch, tokens, heads, width] = q.dims();
    let [_, keys, kv_heads, _] = k.dims();
    let (dtype, value_width) = (q.dtype(), v.width());
    let biases = mask.map(|mask| mask.broadcast_to(&[batch, heads, tokens, keys])).transpose()?;
    let queries = q.reals();
    // Tensor cores take quantised ones rounded to `dtype`.
    let loaded = |own: Array| {
        let rounded =
            |x: Estimate| if k.dtype().is_quantized() { x.maybe_rounded(dtype) } else { x };
        Vec::from_iter(own.reals().into_iter().map(rounded))
    };
    let key_rows = loaded(k.permute_dims(&[0, 2, 1, 3])?);
    let value_columns = loaded(v.permute_dims(&[0, 2, 3, 1])?);

    let mut results = Vec::new();
    for flat in 0..batch * tokens * heads {
        let (row, token, head) = (flat / heads / tokens, flat / heads % tokens, flat % heads);
        let of_row = |counts: &Array| counts.at(&[row]).integer();
        let place = past.map_or(keys as i64 - tokens as i64, of_row) + token as i64;
        let end = if causal || past.is_some() { place + 1 } else { i64::MAX };
        let seen = end.min(key_lengths.map_or(i64::MAX, of_row)).clamp(0, keys as i64) as usize;
        let is_far =
            |key: usize| window.is_some_and(|own| place.abs_diff(key as i64) >= own as u64);
        let bias = |key| match biases.as_ref().map(|biases| biases.at(&[row, head, token, key])) {
            _ if is_far(key) => f64::NEG_INFINITY,
            Some(Number::Real(bias)) => bias.value,
            Some(Number::Integer(0)) => f64::NEG_INFINITY,
            _ => 0.0,
        };
        let biases = Vec::from_iter((0..seen).map(bias));
        if biases.iter().all(|&bias| bias == f64::NEG_INFINITY) {
            results.extend(vec![Estimate::exact(0.0).blur_by(noise::FLUSH); value_width]);
            continue;
        }
        let start = (row * kv_heads + head / (heads / kv_heads)) * keys;
        let query = &queries[flat * width..][..width];
        let mut scores = score(query, &key_rows[start * width..], &biases, options, dtype);
        scores.extend(sinks.map(|sinks| sinks.at(&[head]).real()));
        let weights = weigh(&scores, dtype);
        let (total, weights) = (Estimate::sum(&weights), &weights[..seen]);
        let columns = value_columns[start * value_width..][..keys * value_width].chunks(keys);
        results.extend(columns.map(|column| Estimate::dot(weights, column, dtype) / total));
    }
    Ok(Array::from_reals(dtype, &[batch, tokens, heads, value_width], results))
}

/// The keys of each row, from the blocks of a paged cache.
fn in_order(pool: &Array, table: &Array) -> Array {
    let ([blocks, block_len, heads, width], [batch, columns]) = (pool.dims(), table.dims());
    Array::from_fn(pool.dtype(), &[batch, columns * block_len, heads, width], |index| {
        let block = usize::try_from(table.at(&[index[0], index[1] / block_len]).integer());
        let block = block.unwrap_or(usize::MAX).min(blocks - 1);
        pool.at(&[block, index[1] % block_len, index[2], index[3]])
    })
}

/// Tensor cores take 16-bit operands, so the scaled query may be rounded to `dtype`; the scores may not.
fn score(
    query: &[Estimate],
    keys: &[Estimate],
    biases: &[f64],
    AttentionOptions { scale, soft_cap, .. }: AttentionOptions,
    dtype: DType,
) -> Vec<Estimate> {
    let scale = Estimate::exact(scale.into()).blur(noise::ARITHMETIC);
    let query: Vec<_> = query.iter().map(|&x| (x * scale).maybe_rounded(dtype)).collect();
    let scores = keys.chunks(query.len()).map(|key| Estimate::dot(&query, key, dtype));
    let capped = |score: Estimate| match soft_cap.map(f64::from) {
        Some(cap) => score.apply(|score| cap * (score / cap).tanh(), noise::FUNCTION),
        None => score,
    };
    let shift = |(score, &bias): (Estimate, &f64)| match bias {
        0.0 => score,
        _ => (score + Estimate::exact(bias)).blur(noise::ARITHMETIC),
    };
    scores.map(capped).zip(biases).map(shift).collect()
}

/// The softmax before its division. For tensor cores, the weights may be rounded to `dtype`.
fn weigh(scores: &[Estimate], dtype: DType) -> Vec<Estimate> {
    let highest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
    let weight = |&score: &Estimate| (score - Estimate::exact(highest)).exp().maybe_rounded(dtype);
    scores.iter().map(weight).collect()
}
