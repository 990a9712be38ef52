//! Attention, one query at a time.

use heapwise_core::DType;

use super::{Array, Estimate, Number, Result, noise};

#[derive(Clone, Copy)]
pub enum Mask<'a> {
    None,
    Causal,
    CausalAfter(&'a Array),
    Tensor(&'a Array),
}

pub fn attention(q: &Array, k: &Array, v: &Array, mask: Mask, scale: f32) -> Result<Array> {
    let [batch, tokens, heads, width] = q.dims();
    let [_, keys, kv_heads, _] = k.dims();
    let (dtype, value_width) = (q.dtype(), v.width());
    let biases = match mask {
        Mask::Tensor(mask) => Some(mask.broadcast_to(&[batch, heads, tokens, keys])?),
        _ => None,
    };
    let queries = q.reals();
    let key_rows = k.permute_dims(&[0, 2, 1, 3])?.reals();
    let value_columns = v.permute_dims(&[0, 2, 3, 1])?.reals();

    let mut results = Vec::new();
    for flat in 0..batch * tokens * heads {
        let (row, token, head) = (flat / heads / tokens, flat / heads % tokens, flat % heads);
        let last_seen = match mask {
            Mask::None | Mask::Tensor(_) => keys as i64,
            Mask::Causal => (token + keys) as i64 - tokens as i64,
            Mask::CausalAfter(past) => past.at(&[row]).integer() + token as i64,
        };
        let seen = (last_seen + 1).clamp(0, keys as i64) as usize;
        let bias = |key| match biases.as_ref().map(|biases| biases.at(&[row, head, token, key])) {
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
        let weights = weigh(query, &key_rows[start * width..], &biases, scale, dtype);
        let total = Estimate::sum(&weights);
        let columns = value_columns[start * value_width..][..keys * value_width].chunks(keys);
        results.extend(columns.map(|column| Estimate::dot(&weights, column, dtype) / total));
    }
    Ok(Array::from_reals(dtype, &[batch, tokens, heads, value_width], results))
}

/// The softmax before its division. Tensor cores take 16-bit operands, so the scaled query and
/// the weights may be rounded to `dtype`; the scores may not.
fn weigh(
    query: &[Estimate],
    keys: &[Estimate],
    biases: &[f64],
    scale: f32,
    dtype: DType,
) -> Vec<Estimate> {
    let scale = Estimate::exact(scale.into()).blur(noise::ARITHMETIC);
    let query: Vec<_> = query.iter().map(|&x| (x * scale).maybe_rounded(dtype)).collect();
    let scores = keys.chunks(query.len()).map(|key| Estimate::dot(&query, key, dtype));
    let shift = |(score, &bias): (Estimate, &f64)| match bias {
        0.0 => score,
        _ => (score + Estimate::exact(bias)).blur(noise::ARITHMETIC),
    };
    let scores: Vec<_> = scores.zip(biases).map(shift).collect();
    let highest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
    let weight = |&score: &Estimate| (score - Estimate::exact(highest)).exp().maybe_rounded(dtype);
    scores.iter().map(weight).collect()
}
