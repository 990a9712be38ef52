//! Pools.

use heapwise_core::{DType, Literal, Tensor, nn};

use super::call::{cast, product, signed, size, sizes};
use super::window::{self, Slide, by_axes};
use super::{Call, Outcome};

const LEAST: Literal = Literal::Float(f64::NEG_INFINITY);

ops! { c:
    "AveragePool" => average(c),
    "GlobalAveragePool" => c.tensor(0)?.mean(&image_axes(c)?[..], true),
    "GlobalLpPool" => c.tensor(0)?.vector_norm(&image_axes(c)?[..], c.count("p", 2)? as f32, true),
    "GlobalMaxPool" => c.tensor(0)?.max(&image_axes(c)?[..], true),
    "LpPool" => {
        let (slides, power) = (slides(c)?, c.count("p", 2)? as f32);
        let elements: f32 = slides.iter().map(|own| own.size as f32).product();
        let sums = mean_with_zeros(c.wide(0)?.abs()?.pow(power)?, &slides)?.multiply(elements)?;
        c.like_first(&sums.pow(power.recip())?)
    },
    "MaxPool" => greatest(c),
    "MaxUnpool" => unpool(c),
}

fn image_axes(c: &Call<'_>) -> Outcome<Vec<isize>> {
    Ok(signed(2..c.shape(0)?.len()))
}

fn kernel(c: &Call<'_>) -> Outcome<Vec<usize>> {
    window::listed(c, "kernel_shape", image_axes(c)?.len(), 0)
}

fn slides(c: &Call<'_>) -> Outcome<Vec<Slide>> {
    window::slides(c, window::spatial(c.shape(0)?)?, &kernel(c)?)
}

/// The mean of each window, in which all that is outside the input counts as zeros.
fn mean_with_zeros(x: Tensor, slides: &[Slide]) -> Outcome {
    let x = window::pad_unshared(x, slides, Literal::Integer(0))?;
    by_axes!(
        slides,
        |size, window| nn::avg_pool1d(&x, size[0], window),
        nn::avg_pool2d(&x, size, window),
        nn::avg_pool3d(&x, size, window)
    )
}

fn average(c: &Call<'_>) -> Outcome {
    let (slides, counts_pads) = (slides(c)?, c.flag("count_include_pad", false)?);
    let means = mean_with_zeros(c.tensor(0)?, &slides)?;
    if slides.iter().all(|own| own.overhang == 0 && (counts_pads || own.pads == [0; 2])) {
        return Ok(means);
    }
    // The same pool of ones gives the share of each window that counts.
    let (mut counted, mut shape) = (slides, [&[1, 1], &c.shape(0)?[2..]].concat());
    for (slide, length) in counted.iter_mut().zip(&mut shape[2..]).filter(|_| counts_pads) {
        *length += std::mem::take(&mut slide.pads).iter().sum::<usize>();
    }
    let shares = mean_with_zeros(c.full(DType::F32, &shape, 1)?, &counted)?;
    c.like_first(&cast(&means, DType::F32)?.divide(shares)?)
}

fn greatest(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (slides, x) = (slides(c)?, if c.dtype(0)?.is_float() { c.tensor(0)? } else { c.wide(0)? });
    let padded = window::pad_unshared(x.clone(), &slides, LEAST)?;
    let pooled: Outcome = by_axes!(
        &slides,
        |size, window| nn::max_pool1d(&padded, size[0], window),
        nn::max_pool2d(&padded, size, window),
        nn::max_pool3d(&padded, size, window)
    );
    let pooled = c.like_first(&pooled?)?;
    if !c.node.gives(1) {
        return Ok(vec![pooled]);
    }
    let mut order = signed(0..x.rank());
    if c.flag("storage_order", false)? {
        order[2..].reverse();
    }
    let numbered = Vec::from_iter(order.iter().map(|&axis| x.shape()[axis as usize]));
    let numbers = c.indices(x.len())?.reshape(&numbered)?.permute_dims(&order)?;
    // Padding must not win over an element that is -∞ itself.
    let best = window::patches(&x.astype(DType::F32)?.maximum(f32::MIN)?, &slides, LEAST)?
        .argmax(-1, true)?;
    let numbers = window::patches(&numbers, &slides, Literal::Integer(-1))?;
    Ok(vec![pooled, numbers.take_along_axis(&best, -1)?.squeeze(-1)?])
}

fn unpool(c: &Call<'_>) -> Outcome {
    let (x, indices) = (c.tensor(0)?, c.tensor(1)?);
    let mut shape = x.shape().to_vec();
    require!(shape.len() > 2, "it needs the shape [batch, channels, ..], not {shape:?}");
    for (slide, length) in window::stated(c, &kernel(c)?)?.iter().zip(&mut shape[2..]) {
        let last_start = (size(*length as i64)? as i64 - 1) * slide.stride as i64;
        *length = size(last_start + slide.size as i64 - slide.margins().iter().sum::<i64>())?;
    }
    let shape = c.read_integers(2)?.map_or(Ok(shape), |own| sizes(&own))?;
    let zeros = c.full(x.dtype(), &[product(&shape)?], 0)?;
    let (indices, values) = (indices.reshape(&[indices.len()])?, x.reshape(&[x.len()])?);
    Ok(zeros.index_copy(&indices, &values, 0)?.reshape(&shape)?)
}
