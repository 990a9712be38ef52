//! Linear quantisation, and the products of 8-bit integers.

use heapwise_core::{DType, Tensor};

use super::call::{along, axis_among, cast, product, size};
use super::convolution::convolve;
use super::reductions::extremes;
use super::{Call, Outcome, window};

/// So many products of two differences of bytes add up to under 2^24, which is exact in f32.
const EXACT_TERMS: usize = 256;

ops! { c:
    "ConvInteger" => integer_convolution(c, [0, 2], [1, 3]),
    "DequantizeLinear" => dequantize(c),
    "DynamicQuantizeLinear" => quantize_dynamically(c),
    "MatMulInteger" => integer_matmul(c, [0, 2], [1, 3]),
    "QLinearConv" => quantized_convolution(c),
    "QLinearMatMul" => {
        let scale = by_rows(c.wide(1)?)?.multiply(c.wide(4)?)?;
        requantize(c, &integer_matmul(c, [0, 2], [3, 5])?, &scale)
    },
    "QuantizeLinear" => quantize(c),
}

/// Gives each element of an axis of some length the parameter of its block.
pub fn repeat_blocks(parameter: &Tensor, block: usize, axis: isize, length: usize) -> Outcome {
    Ok(parameter.repeat(block.min(length), axis)?.narrow(axis, 0, length)?)
}

/// A scale or a zero point in f32, for all of the first input, for each index of an axis, or by blocks.
fn parameter(c: &Call<'_>, place: usize) -> Outcome {
    let (own, shape) = (c.wide(place)?, c.shape(0)?);
    if own.len() == 1 {
        return Ok(own.reshape(&[])?);
    }
    let axis = axis_among(shape.len(), c.int("axis", 1)?)?;
    match size(c.int("block_size", 0)?)? {
        0 => along(&own, axis, shape.len()),
        block => repeat_blocks(&own, block, axis as isize, shape[axis]),
    }
}

/// Rounds, adds a zero point, and saturates.
fn to_integers(scaled: &Tensor, zero: Option<Tensor>, dtype: DType) -> Outcome {
    require!(dtype.is_integer(), "it makes integers, not {dtype}");
    let (rounded, [least, greatest]) = (scaled.round()?, extremes(dtype));
    let shifted = zero.map_or(Ok(rounded.clone()), |zero| rounded.add(zero))?;
    Ok(shifted.clip(least, greatest)?.astype(dtype)?)
}

fn quantize(c: &Call<'_>) -> Outcome {
    let dtype =
        if c.has(2) { c.dtype(2)? } else { c.named_dtype("output_dtype")?.unwrap_or(DType::U8) };
    let precision = c.named_dtype("precision")?.unwrap_or(c.dtype(1)?);
    let mut scaled = c.wide(0)?.divide(parameter(c, 1)?)?;
    if precision.is_float() {
        scaled = cast(&cast(&scaled, precision)?, DType::F32)?;
    }
    to_integers(&scaled, c.has(2).then(|| parameter(c, 2)).transpose()?, dtype)
}

fn dequantize(c: &Call<'_>) -> Outcome {
    let centred = if c.has(2) { c.wide(0)?.subtract(parameter(c, 2)?)? } else { c.wide(0)? };
    cast(
        &centred.multiply(parameter(c, 1)?)?,
        c.named_dtype("output_dtype")?.unwrap_or(c.dtype(1)?),
    )
}

fn quantize_dynamically(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let x = c.wide(0)?;
    let nonempty = if x.is_empty() { c.full(DType::F32, &[], 0)? } else { x.clone() };
    let (low, high) = (nonempty.min(.., false)?.minimum(0)?, nonempty.max(.., false)?.maximum(0)?);
    let scale = high.equal(&low)?.r#where(1, high.subtract(&low)?.divide(255)?)?;
    let zero = low.negative()?.divide(&scale)?.clip(0, 255)?.round()?;
    let y = to_integers(&x.divide(&scale)?, Some(zero.clone()), DType::U8)?;
    Ok(vec![y, scale, zero.astype(DType::U8)?])
}

/// A parameter of the left side of a matmul, where a vector has one for each row.
fn by_rows(parameter: Tensor) -> Outcome {
    Ok(if parameter.rank() == 1 && parameter.len() > 1 {
        parameter.expand_dims(1)?
    } else {
        parameter
    })
}

/// An input in f32, less the zero point at another place, which `shape` lays out.
fn centred(
    c: &Call<'_>,
    [data, zero]: [usize; 2],
    shape: impl FnOnce(Tensor) -> Outcome,
) -> Outcome {
    let x = c.wide(data)?;
    c.optional_wide(zero)?.map_or(Ok(x.clone()), |zero| Ok(x.subtract(shape(zero)?)?))
}

/// Adds in i32 what `part(start, count)` gives in f32 for each run of an axis, so that the engine's
/// float kernels compute an exact integer product.
fn exact_sum(length: usize, run: usize, part: impl Fn(usize, usize) -> Outcome) -> Outcome {
    require!(length / run < 1 << 16, "the summed axis is too long");
    let integers =
        |start: usize| Outcome::Ok(part(start, run.min(length - start))?.astype(DType::I32)?);
    (run..length).step_by(run).try_fold(integers(0)?, |sum, start| Ok(sum.add(integers(start)?)?))
}

fn integer_matmul(c: &Call<'_>, left: [usize; 2], right: [usize; 2]) -> Outcome {
    let (a, b) = (centred(c, left, by_rows)?, centred(c, right, Ok)?);
    let rows = b.rank().saturating_sub(2);
    let inner = a.shape().last().copied().filter(|own| b.shape().get(rows) == Some(own));
    let Some(inner) = inner else { return Ok(a.matmul(&b)?) };
    exact_sum(inner, EXACT_TERMS, |start, count| {
        Ok(a.narrow(-1, start, count)?.matmul(&b.narrow(rows as isize, start, count)?)?)
    })
}

fn integer_convolution(c: &Call<'_>, image: [usize; 2], filter: [usize; 2]) -> Outcome {
    let (x, rank) = (centred(c, image, Ok)?, c.shape(filter[0])?.len());
    let weight = centred(c, filter, |zero| along(&zero, 0, rank))?;
    let (lengths, taps) = (window::spatial(x.shape())?, product(window::spatial(weight.shape())?)?);
    let (batch, groups, channels) = (x.shape()[0], c.count("group", 1)?, weight.shape()[1]);
    let grouped = x.reshape(&[&[batch, groups, channels], lengths].concat())?;
    exact_sum(channels, (EXACT_TERMS / taps.max(1)).max(1), |start, count| {
        let part = grouped
            .narrow(2, start, count)?
            .reshape(&[&[batch, groups * count], lengths].concat())?;
        convolve(c, &part, &weight.narrow(1, start, count)?, None)
    })
}

/// From sums in i32 and their scale to the scale and zero point of inputs 6 and 7.
fn requantize(c: &Call<'_>, sums: &Tensor, scale: &Tensor) -> Outcome {
    let scaled = sums.astype(DType::F32)?.multiply(scale.divide(c.wide(6)?)?)?;
    to_integers(&scaled, Some(c.wide(7)?), c.dtype(7)?)
}

fn quantized_convolution(c: &Call<'_>) -> Outcome {
    let mut sums = integer_convolution(c, [0, 2], [3, 5])?;
    if let Some(bias) = c.optional(8)? {
        sums = sums.add(along(&bias, 1, sums.rank())?)?;
    }
    requantize(c, &sums, &along(&c.wide(4)?, 1, sums.rank())?.multiply(c.wide(1)?)?)
}
