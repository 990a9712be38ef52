//! Random ops. Each has a key of its own from its prelude, so a replay draws anew.

use heapwise_core::{DType, Tensor, nn, random};

use super::call::{cast, dims, sizes};
use super::{Call, Outcome, PRELUDE};

pub const NEXT_KEY: &str = "#NextKey";

ops! { c:
    NEXT_KEY => {
        let mut key = c.tensor(0)?;
        random::next_key(&mut key).map(|fresh| vec![fresh, key])
    },
    "Bernoulli" => in_dtype(c, &draw(c, c.shape(0)?)?.less(c.wide(0)?)?, c.dtype(0)?),
    "Dropout" => dropout(c),
    "Multinomial" => multinomial(c),
    "RandomNormal" => in_dtype(c, &normal(c, &named_shape(c)?)?, DType::F32),
    "RandomNormalLike" => in_dtype(c, &normal(c, c.shape(0)?)?, c.dtype(0)?),
    "RandomUniform" => in_dtype(c, &uniform(c, &named_shape(c)?)?, DType::F32),
    "RandomUniformLike" => in_dtype(c, &uniform(c, c.shape(0)?)?, c.dtype(0)?),
}

fn named_shape(c: &Call<'_>) -> Outcome<Vec<usize>> {
    sizes(c.ints("shape")?.unwrap_or_default())
}

fn in_dtype(c: &Call<'_>, drawn: &Tensor, default: DType) -> Outcome {
    cast(drawn, c.named_dtype("dtype")?.unwrap_or(default))
}

/// Floats from 0 to under 1.
fn draw(c: &Call<'_>, shape: &[usize]) -> Outcome {
    Ok(random::uniform(&c.tensor(PRELUDE)?, DType::F32, shape)?)
}

fn uniform(c: &Call<'_>, shape: &[usize]) -> Outcome {
    let (low, high) = (c.float("low", 0.0)?, c.float("high", 1.0)?);
    Ok(draw(c, shape)?.multiply(high - low)?.add(low)?)
}

fn normal(c: &Call<'_>, shape: &[usize]) -> Outcome {
    let standard = random::normal(&c.tensor(PRELUDE)?, DType::F32, shape)?;
    Ok(standard.multiply(c.float("scale", 1.0)?)?.add(c.float("mean", 0.0)?)?)
}

fn multinomial(c: &Call<'_>) -> Outcome {
    let logits = c.wide(0)?;
    let [batch, classes] = dims(&logits)?;
    let totals = nn::softmax(&logits, 1)?.cumulative_sum(1)?;
    let drawn =
        draw(c, &[batch, c.count("sample_size", 1)?])?.multiply(totals.slice((.., -1..))?)?;
    in_dtype(c, &totals.searchsorted(&drawn, true)?.minimum(classes as i64 - 1)?, DType::I32)
}

fn dropout(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let x = c.tensor(0)?;
    if c.read_integer_or(2, 0)? == 0 {
        let mask = c.full(if c.node.opset < 10 { x.dtype() } else { DType::Bool }, x.shape(), 1)?;
        return Ok(vec![x, mask]);
    }
    let ratio = c.optional_wide(1)?.map_or_else(|| c.full(DType::F32, &[], 0.5), Ok)?;
    let is_kept = draw(c, x.shape())?.greater_equal(&ratio)?;
    let kept = is_kept.r#where(c.wide(0)?.divide((1.0 - ratio)?)?, 0)?;
    Ok(vec![c.like_first(&kept)?, is_kept])
}
