//! The ops that place tokens: rope, cache writes and position ids.

use std::collections::HashMap;

use heapwise_core::nn::RopeLayout;

use super::{Array, Estimate, Number, Result, noise};

#[derive(Clone, Copy)]
pub enum Positions<'a> {
    After(&'a Array),
    Ids(&'a Array),
}

impl Positions<'_> {
    fn of(self, row: usize, token: usize) -> i64 {
        match self {
            Self::After(past) => past.at(&[row]).integer() + token as i64,
            Self::Ids(ids) => ids.at(&[row, token]).integer(),
        }
    }
}

pub use partial_rope as rope;

pub fn partial_rope(
    q: &Array,
    k: &Array,
    frequencies: &Array,
    positions: Positions,
    layout: RopeLayout,
) -> Result<(Array, Array)> {
    let rotate = |x: &Array| {
        let half = frequencies.width();
        Array::from_fn(x.dtype(), x.shape(), |index| {
            let &[row, token, head, column] = index else { panic!("rope takes four axes") };
            if column >= 2 * half {
                return x.at(index);
            }
            let (pair, first, second) = match layout {
                RopeLayout::HalfSplit => (column % half, column % half, column % half + half),
                RopeLayout::Interleaved => (column / 2, column & !1, column | 1),
            };
            // The angle is defined as an f32 product, since that is what models are trained with.
            let frequency = frequencies.at(&[pair]).real().value as f32;
            let angle = f64::from(positions.of(row, token) as f32 * frequency);
            let [sin, cos] =
                [angle.sin(), angle.cos()].map(|x| Estimate::exact(x).blur_by(noise::SINE));
            let [u, v] = [first, second]
                .map(|column| x.at(&[row, token, head, column]).real().maybe_rounded(x.dtype()));
            let rotated = if column == first { u * cos - v * sin } else { v * cos + u * sin };
            Number::Real(rotated.blur(noise::ARITHMETIC))
        })
    };
    Ok((rotate(q), rotate(k)))
}

pub fn write_cache(cache: &mut Array, rows: &Array, past: &Array) -> Result<()> {
    let [_, tokens, _, _] = rows.dims();
    *cache = Array::from_fn(cache.dtype(), cache.shape(), |index| {
        match usize::try_from(index[1] as i64 - past.at(&index[..1]).integer()) {
            Ok(token) if token < tokens => rows.at(&[index[0], token, index[2], index[3]]),
            _ => cache.at(index),
        }
    });
    Ok(())
}

pub fn write_paged_cache(cache: &mut Array, rows: &Array, slots: &Array) -> Result<()> {
    let ([_, tokens], [_, block_len, _, _]) = (slots.dims(), cache.dims());
    let writers =
        HashMap::<_, _>::from_iter(slots.elements.iter().map(|own| own.integer()).zip(0..));
    *cache = Array::from_fn(cache.dtype(), cache.shape(), |index| {
        match writers.get(&((index[0] * block_len + index[1]) as i64)) {
            Some(at) => rows.at(&[at / tokens, at % tokens, index[2], index[3]]),
            None => cache.at(index),
        }
    });
    Ok(())
}

pub fn next_positions(positions: &Array, new_tokens: usize) -> Result<Array> {
    let [batch, tokens] = positions.dims();
    Ok(Array::from_fn(positions.dtype(), &[batch, new_tokens], |index| {
        let last = positions.at(&[index[0], tokens - 1]).integer();
        Number::wrapping(last.wrapping_add(1 + index[1] as i64), positions.dtype())
    }))
}
