//! Linear attention, as a scan over the tokens.

use heapwise_core::{DType, Tensor, scan};

use super::attention::{merge_heads, scale, split_heads};
use super::call::{cast, dims, move_axis, size};
use super::{Call, Outcome};

ops! { c:
    "LinearAttention" => linear_attention(c),
}

fn linear_attention(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let key_heads = c.count("kv_num_heads", 0)?;
    let heads = Some(size(c.int("v_num_heads", 0)?)?).filter(|&own| own > 0).unwrap_or(key_heads);
    let q = split_heads(&c.wide(0)?, c.count("q_num_heads", 0)?)?;
    let k = split_heads(&c.wide(1)?, key_heads)?.repeat(heads / key_heads, 2)?;
    let v = split_heads(&c.wide(2)?, heads)?;
    let ([batch, tokens, query_heads, width], [_, _, _, value_width]) = (dims(&q)?, dims(&v)?);
    let group = query_heads / key_heads;
    let q = q.repeat(heads / key_heads, 2)?.reshape(&[batch, tokens, heads, group, width])?;

    let rule = c.choice("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    let (decays, corrects) = (rule.starts_with("gated"), rule.ends_with("delta"));
    // Each is a stack of matrices for each token: rows, or columns where they meet the state's rows.
    let decay = if decays {
        split_heads(&c.wide(4)?, heads)?.exp()?
    } else {
        c.full(DType::F32, &[1, tokens, 1, 1], 1)?
    };
    let rate = if corrects { c.wide(5)? } else { c.full(DType::F32, &[1, tokens, 1], 1)? };
    let by_token = [
        q,
        k.expand_dims(3)?,
        v.expand_dims(3)?,
        decay.expand_dims(4)?,
        rate.expand_dims(3)?.expand_dims(4)?,
    ];
    let by_token = by_token.iter().map(|own| move_axis(own, 1, 0)).collect::<Outcome<Vec<_>>>()?;

    let zeros = || c.full(DType::F32, &[batch, heads, width, value_width], 0);
    let first = c.optional_wide(3)?.map_or_else(zeros, Ok)?;
    let (last, steps) = scan(&[first], &by_token, None, |state, token| {
        let (q, k, v, decay, rate) = (&token[0], &token[1], &token[2], &token[3], &token[4]);
        let kept = state[0].multiply(decay)?;
        let update =
            if corrects { v.subtract(k.matmul(&kept)?)?.multiply(rate)? } else { v.clone() };
        state[0] = kept.add(k.transpose(2, 3)?.multiply(update)?)?;
        let output = q.matmul(&state[0])?;
        Ok([output].into_iter().chain(c.node.gives(2).then(|| state[0].clone())).collect())
    })?;

    let y = move_axis(&steps[0], 0, 1)?.reshape(&[batch, tokens, heads * group, value_width])?;
    let state_dtype = c.dtype(if c.has(3) { 3 } else { 0 })?;
    let mut results = vec![
        c.like_first(&merge_heads(&y)?.multiply(scale(c, width)?)?)?,
        cast(&last[0], state_dtype)?,
    ];
    for states in &steps[1..] {
        results.push(cast(&move_axis(states, 0, 1)?, state_dtype)?);
    }
    Ok(results)
}
