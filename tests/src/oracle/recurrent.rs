//! The layers that carry a state from token to token.

use heapwise_core::DType;
use heapwise_core::nn::DeltaRuleOptions;

use super::{Array, Estimate, Number, Result, noise};

/// One row of one head's state at a time, since the rows do not depend on each other.
pub fn gated_delta_rule(
    state: &mut Array,
    [q, k, v]: [&Array; 3],
    decay: &Array,
    beta: &Array,
    past: &Array,
    DeltaRuleOptions { scale, tiles_heads, .. }: DeltaRuleOptions,
) -> Result<Array> {
    let ([_, tokens, key_heads, key_width], [_, _, heads, width]) = (q.dims(), v.dims());
    let mut out = Array::from_fn(v.dtype(), v.shape(), |_| Number::zero(v.dtype()));
    let ([queries, keys], scale) = ([q, k].map(Array::reals), Estimate::exact(scale.into()));
    for (at, stored) in state.elements.chunks_mut(key_width).enumerate() {
        let (batch, head, column) = (at / width / heads, at / width % heads, at % width);
        let mut row = Vec::from_iter(stored.iter().map(|number| number.real()));
        for token in 0..tokens {
            match past.at(&[batch]).integer() + token as i64 {
                ..0 => continue,
                0 => row.fill(Estimate::exact(0.0)),
                _ => {}
            }
            let key_head = if tiles_heads { head % key_heads } else { head / (heads / key_heads) };
            let first = q.flat(&[batch, token, key_head, 0]);
            let [query, key] = [&queries, &keys].map(|all| &all[first..][..key_width]);
            let [decay, beta] = [decay, beta].map(|gate| gate.at(&[batch, token, head]).real());
            row.iter_mut().for_each(|own| *own = (*own * decay.exp()).blur(noise::ARITHMETIC));
            let place = v.flat(&[batch, token, head, column]);
            let error = v.elements[place].real() - Estimate::dot(&row, key, DType::F32);
            let delta = (beta * error).blur(2.0 * noise::ARITHMETIC);
            let [old, overlap] = [&row[..], key].map(|own| Estimate::dot(own, query, DType::F32));
            let result = scale * (old + delta * overlap);
            out.elements[place] = Number::Real(result.blur(2.0 * noise::ARITHMETIC));
            for (own, &key) in row.iter_mut().zip(key) {
                *own = (*own + (delta * key).blur(noise::ARITHMETIC)).blur(noise::ARITHMETIC);
            }
        }
        stored.iter_mut().zip(row).for_each(|(number, real)| *number = Number::Real(real));
    }
    Ok(out)
}

pub fn causal_conv1d(state: &mut Array, x: &Array, weight: &Array, past: &Array) -> Result<Array> {
    let ([_, tokens, _], [_, taps]) = (x.dims(), weight.dims());
    // The element of a token, which may be one of those before `x`.
    let seen = |index: &[usize], token: i64| match usize::try_from(token) {
        _ if past.at(&index[..1]).integer() + token.max(-1) < 0 => Number::zero(x.dtype()),
        Ok(token) => x.at(&[index[0], token, index[2]]),
        Err(_) => state.at(&[index[0], (token + taps as i64 - 1) as usize, index[2]]),
    };
    let out = Array::from_fn(x.dtype(), x.shape(), |index| {
        let inputs = (0..taps).map(|tap| seen(index, (index[1] + tap + 1) as i64 - taps as i64));
        let factors = (0..taps).map(|tap| weight.at(&[index[2], tap]).real());
        let inputs = Vec::from_iter(inputs.map(Number::real));
        Number::Real(Estimate::dot(&inputs, &Vec::from_iter(factors), DType::F32))
    });
    *state = Array::from_fn(state.dtype(), state.shape(), |index| {
        match past.at(&index[..1]).integer() + tokens as i64 {
            ..=0 => state.at(index),
            _ => seen(index, (tokens + index[1] + 1) as i64 - taps as i64),
        }
    });
    Ok(out)
}
