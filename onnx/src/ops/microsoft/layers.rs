//! Fused norms and activations. They are written out, and the engine fuses them again in its own way.

use heapwise_core::{DType, Tensor, nn};

use crate::ops::call::dims;
use crate::ops::elementwise::swish;
use crate::ops::{Call, Outcome};
use crate::values::Held;

ops! { c:
    "com.microsoft.BiasGelu" => plus(c, c.tensor(0)?, 1)?.gelu(),
    "com.microsoft.BiasSplitGelu" => {
        let x = plus(c, c.tensor(0)?, 1)?;
        let halves = x.split(&[dims::<3>(&x)?[2] / 2; 2], 2)?;
        halves[1].gelu()?.multiply(&halves[0])
    },
    "com.microsoft.EmbedLayerNormalization" => embed(c),
    "com.microsoft.FastGelu" => plus(c, c.tensor(0)?, 1)?.gelu_tanh(),
    "com.microsoft.Gelu" => c.tensor(0)?.gelu(),
    "com.microsoft.QuickGelu" => c.like_first(&swish(&c.wide(0)?, c.float("alpha", 1.702)?)?),
    "com.microsoft.SkipLayerNormalization" => skip_norm(c, 4, |x| layer_norm(c, x, 2)),
    "com.microsoft.SkipSimplifiedLayerNormalization" => skip_norm(c, 3, |x| Ok(nn::rms_norm(x, &c.tensor(2)?, epsilon(c)?)?)),
}

/// Adds an input, if it is given.
pub fn plus(c: &Call<'_>, x: Tensor, place: usize) -> Outcome {
    Ok(if c.has(place) { x.add(c.tensor(place)?)? } else { x })
}

fn epsilon(c: &Call<'_>) -> Outcome<f32> {
    c.float("epsilon", 1e-12)
}

/// With the weight at `place`, and any bias after it.
fn layer_norm(c: &Call<'_>, x: &Tensor, place: usize) -> Outcome {
    Ok(nn::layer_norm(x, Some(&c.tensor(place)?), c.optional(place + 1)?.as_ref(), epsilon(c)?)?)
}

fn skip_norm(
    c: &Call<'_>,
    bias: usize,
    norm: impl FnOnce(&Tensor) -> Outcome,
) -> Outcome<Vec<Held>> {
    let sum = plus(c, c.tensor(0)?, bias)?.add(c.tensor(1)?)?;
    Ok(vec![norm(&sum)?.into(), Held::Absent, Held::Absent, sum.into()])
}

fn embed(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let ids = c.tensor(0)?;
    let [batch, tokens] = dims(&ids)?;
    let positions = c.optional(8)?.map_or_else(|| c.indices(tokens), Ok)?;
    let mut sum =
        nn::embedding(&c.tensor(2)?, &ids)?.add(nn::embedding(&c.tensor(3)?, &positions)?)?;
    if let Some(segments) = c.optional(1)? {
        sum = sum.add(nn::embedding(&c.tensor(4)?, &segments)?)?;
    }
    let lengths = match c.optional(7)? {
        Some(mask) => mask.equal(1)?.sum(1, false)?.astype(DType::I32)?,
        None => c.full(DType::I32, &[batch], 0)?,
    };
    Ok(vec![layer_norm(c, &sum, 5)?, lengths, sum])
}
