//! Convolutions.

use heapwise_core::{DType, Literal, Tensor, nn};

use super::call::{along, dims, invalid, product, size, sizes};
use super::window::{self, Slide, by_axes};
use super::{Call, Outcome};

const ZERO: Literal = Literal::Integer(0);

ops! { c:
    "CausalConvWithState" => causal(c),
    "Col2Im" => columns_to_image(c),
    "Conv" => convolve(c, &c.tensor(0)?, &c.tensor(1)?, c.optional(2)?.as_ref()),
    "ConvTranspose" => transposed(c),
}

/// By the node's attributes.
pub fn convolve(c: &Call<'_>, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Outcome {
    let slides = window::slides(c, window::spatial(x.shape())?, window::spatial(weight.shape())?)?;
    let (x, groups) = (window::pad_unshared(x.clone(), &slides, ZERO)?, c.count("group", 1)?);
    by_axes!(
        &slides,
        |_, window| nn::conv1d(&x, weight, bias, window, groups),
        nn::conv2d(&x, weight, bias, window, groups),
        nn::conv3d(&x, weight, bias, window, groups)
    )
}

/// What a transposed convolution adds to each end of its whole result. It is mostly negative.
fn transposed_margins(c: &Call<'_>, slides: &[Slide], extra: &[usize]) -> Outcome<Vec<[i64; 2]>> {
    let (lengths, mode) = (window::spatial(c.shape(0)?)?, window::auto_pad(c)?);
    let wanted = c.ints("output_shape")?.filter(|own| !own.is_empty()).map(sizes).transpose()?;
    require!(
        lengths.len() == slides.len() && wanted.iter().all(|own| own.len() >= slides.len()),
        "the weight and `output_shape` must have the axes of the input"
    );
    let margins = |(axis, slide): (usize, &Slide)| {
        let (stride, length, extra) =
            (slide.stride as i64, size(lengths[axis] as i64)? as i64, extra[axis] as i64);
        let length_wanted = match (&wanted, mode) {
            (Some(wanted), _) => wanted[wanted.len() - slides.len() + axis] as i64,
            (None, "SAME_UPPER" | "SAME_LOWER") => length * stride,
            (None, _) => return Ok([-(slide.pads[0] as i64), extra - slide.pads[1] as i64]),
        };
        let cut = stride * (length - 1) - length_wanted + slide.reach() + extra;
        let before = if mode == "SAME_UPPER" { cut / 2 } else { cut - cut / 2 }.max(0);
        Ok([-before, extra - (cut - before)])
    };
    slides.iter().enumerate().map(margins).collect()
}

fn transposed(c: &Call<'_>) -> Outcome {
    let (x, weight, groups) = (c.tensor(0)?, c.tensor(1)?, c.count("group", 1)?);
    let mut slides = window::stated(c, window::spatial(weight.shape())?)?;
    let mut extra = window::listed(c, "output_padding", slides.len(), 0)?;
    let mut margins = transposed_margins(c, &slides, &extra)?;
    // The engine cuts both ends alike, and then adds less than a stride to the last.
    for ((slide, extra), margins) in slides.iter_mut().zip(&mut extra).zip(&mut margins) {
        let [before, after] = *margins;
        (slide.pads, *extra) = ([0; 2], 0);
        if (0..slide.stride as i64).contains(&after.saturating_sub(before)) {
            (slide.pads, *extra, *margins) =
                ([size(-before)?; 2], (after - before) as usize, [0; 2]);
        }
    }
    let is_whole = margins.iter().all(|own| *own == [0; 2]);
    let bias = c.optional(2)?;
    let fused = bias.as_ref().filter(|_| is_whole);
    let spread: Outcome = by_axes!(
        &slides,
        |_, window| nn::conv_transpose1d(&x, &weight, fused, window, extra[0], groups),
        nn::conv_transpose2d(&x, &weight, fused, window, [extra[0], extra[1]], groups),
        nn::conv_transpose3d(&x, &weight, fused, window, [extra[0], extra[1], extra[2]], groups)
    );
    let y = window::pad_with(spread?, margins.into_iter(), ZERO)?;
    Ok(match bias.filter(|_| !is_whole) {
        Some(bias) => y.add(along(&bias, 1, y.rank())?)?,
        None => y,
    })
}

fn causal(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (x, weight) = (c.tensor(0)?, c.tensor(1)?);
    let ([batch, channels, length], [_, _, taps]) = (dims(&x)?, dims(&weight)?);
    let mut window = nn::Window::default();
    window.dilation = [c.count("dilation", 1)?];
    let history = product(&[taps.saturating_sub(1), window.dilation[0]])?;
    let past =
        c.optional(3)?.map_or_else(|| c.full(x.dtype(), &[batch, channels, history], 0), Ok)?;
    if length == 0 {
        return Ok(vec![x, past]);
    }
    let all = Tensor::concat(&[past, x], 2)?;
    let y =
        nn::conv1d(&all.astype(DType::F32)?, &weight, c.optional(2)?.as_ref(), window, channels)?;
    let y =
        if c.choice("activation", &["none", "silu", "swish"])? == "none" { y } else { y.silu()? };
    Ok(vec![c.like_first(&y)?, all.narrow(2, length, history)?])
}

fn columns_to_image(c: &Call<'_>) -> Outcome {
    let (x, image, kernel) =
        (c.tensor(0)?, sizes(&c.read(1)?.integers())?, sizes(&c.read(2)?.integers())?);
    let whole = [&[1, 1], &image[..]].concat();
    let slides = window::slides(c, window::spatial(&whole)?, &kernel)?;
    let ([batch, rows, places], pixels, elements) =
        (dims(&x)?, product(&image)?, product(&kernel)?);
    // What lies in the padding is added to one more pixel, which is then dropped.
    let targets = window::patches(
        &c.indices(pixels)?.reshape(&whole)?,
        &slides,
        Literal::Integer(pixels as i64),
    )?;
    let targets = targets
        .reshape(&[places, elements])
        .map_err(|_| invalid("the columns do not fit the image"))?;
    let targets = targets.transpose(0, 1)?.reshape(&[targets.len()])?;
    let channels = rows / elements;
    let columns = x.reshape(&[batch, channels, targets.len()])?;
    let sums =
        c.full(x.dtype(), &[batch, channels, pixels + 1], 0)?.index_add(&targets, &columns, 2)?;
    Ok(sums.narrow(2, 0, pixels)?.reshape(&[&[batch, channels], &image[..]].concat())?)
}
