//! Fourier transforms and their windows. A complex number is a last axis of 2.

use std::f64::consts::TAU;

use heapwise_core::{DType, Literal, Tensor};

use super::call::{axis_among, cast, dims, invalid, product, size};
use super::rearrange::pad_or_crop;
use super::{Call, Outcome};

/// The most elements of a window or a mel matrix, which the host computes.
const MAX_TABLE: usize = 1 << 24;

ops! { c:
    "BlackmanWindow" => window(c, [0.42, 0.5, 0.08]),
    "DFT" => transform(c),
    "HammingWindow" => {
        let (alpha, beta) = if c.node.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
        window(c, [c.float("alpha", alpha)?.into(), c.float("beta", beta)?.into(), 0.0])
    },
    "HannWindow" => window(c, [0.5, 0.5, 0.0]),
    "MelWeightMatrix" => mel_weights(c),
    "STFT" => short_time(c),
}

/// Uploads a function of the row-major index, in the dtype that the node asks for.
fn table(c: &Call<'_>, shape: &[usize], element: impl Fn(usize) -> f64) -> Outcome {
    require!(product(shape)? <= MAX_TABLE, "it makes at most {MAX_TABLE} elements");
    let elements = Vec::from_iter((0..product(shape)?).map(|index| element(index) as f32));
    let dtype = c.named_dtype("output_datatype")?.unwrap_or(DType::F32);
    cast(&Tensor::from_slice(c.device, &elements, shape)?, dtype)
}

fn window(c: &Call<'_>, [constant, first, second]: [f64; 3]) -> Outcome {
    let length = size(c.read_integer(0)?)?;
    let period = length as f64 - if c.flag("periodic", true)? { 0.0 } else { 1.0 };
    table(c, &[length], |index| {
        let angle = TAU * index as f64 / period;
        constant - first * angle.cos() + second * (2.0 * angle).cos()
    })
}

fn mel_weights(c: &Call<'_>) -> Outcome {
    let (bands, length) = (size(c.read_integer(0)?)?, size(c.read_integer(1)?)?);
    let number = |place: usize| -> Outcome<f64> {
        c.read_number(place)?;
        Ok(c.read(place)?.floats().sum::<f32>().into())
    };
    let mel = |hertz: f64| 2595.0 * (1.0 + hertz / 700.0).log10();
    let (rate, low, high) = (number(2)?, mel(number(3)?), mel(number(4)?));
    let edge = |index: usize| {
        let mel = low + (high - low) * index as f64 / (bands + 2) as f64;
        ((length + 1) as f64 * 700.0 * (10f64.powf(mel / 2595.0) - 1.0) / rate).floor()
    };
    table(c, &[length / 2 + 1, bands], |index| {
        let (bin, band) = ((index / bands) as f64, index % bands);
        let (start, peak, end) = (edge(band), edge(band + 1), edge(band + 2));
        match bin {
            _ if bin == peak => 1.0,
            _ if bin < peak => ((bin - start) / (peak - start)).max(0.0),
            _ => ((end - bin) / (end - peak)).max(0.0),
        }
    })
}

/// Gives real numbers an imaginary part.
fn complex(x: Tensor) -> Outcome {
    match x.shape().last() {
        Some(1) => Ok(x.pad(&[[0, 1]], 0)?),
        Some(2) => Ok(x),
        _ => Err(invalid("the last axis must be 1 for real numbers, or 2 for complex ones")),
    }
}

/// Cuts an axis, or pads it with zeros.
fn with_length(x: Tensor, axis: usize, length: usize) -> Outcome {
    let more = length as i64 - x.shape()[axis] as i64;
    pad_or_crop(x, &[(axis, [0, more])], Literal::Integer(0))
}

fn transform(c: &Call<'_>) -> Outcome {
    let x = complex(c.wide(0)?)?;
    let axis = if c.node.opset < 20 { c.int("axis", 1)? } else { c.read_integer_or(2, -2)? };
    let axis = axis_among(x.rank(), axis)?;
    require!(axis + 1 < x.rank(), "the last axis holds the parts of a number");
    let (is_inverse, is_one_sided, given) =
        (c.flag("inverse", false)?, c.flag("onesided", false)?, x.shape()[axis] as i64);
    let length = size(
        c.read_integer_or(1, if is_inverse && is_one_sided { 2 * (given - 1) } else { given })?,
    )?;
    require!(length > 0, "the length must be at least 1");
    let half = length / 2 + 1;
    let x = match is_inverse && is_one_sided {
        true => {
            // The other half of the spectrum is the conjugate of this one, mirrored.
            let x = with_length(x, axis, half)?;
            let mirrored = x.narrow(axis as isize, 1, length - half)?.flip(axis as isize)?;
            let signs = Tensor::from_slice(c.device, &[1f32, -1.0], &[2])?;
            Tensor::concat(&[x, mirrored.multiply(signs)?], axis as isize)?
        }
        false => with_length(x, axis, length)?,
    };
    let y = x.dft(axis as isize, is_inverse)?;
    c.like_first(&match (is_inverse, is_one_sided) {
        (false, false) => y,
        (false, true) => y.narrow(axis as isize, 0, half)?,
        (true, false) => y.divide(length as f32)?,
        (true, true) => y.narrow(-1, 0, 1)?.divide(length as f32)?,
    })
}

fn short_time(c: &Call<'_>) -> Outcome {
    let (signal, window) = (c.wide(0)?, c.optional_wide(2)?);
    let signal = if signal.rank() == 2 { signal.expand_dims(2)? } else { signal };
    let [batch, samples, parts] = dims(&signal)?;
    let step = size(c.read_integer(1)?)?;
    let length = size(c.read_integer_or(3, window.as_ref().map_or(samples, Tensor::len) as i64)?)?;
    require!(
        step > 0 && (1..=samples).contains(&length),
        "the frames must advance, and fit the signal"
    );
    let shape = [batch, (samples - length) / step + 1, length, parts];
    let mut frames =
        signal.as_strided(&shape, &[samples * parts, step.min(samples) * parts, parts, 1], 0)?;
    if let Some(window) = window {
        frames = frames.multiply(window.expand_dims(-1)?)?;
    }
    // Exporters spell a phase as atan(im / re), with π added if im > 0. For a real bin, whose im is
    // exactly 0, that gives -π or NaN where the model was trained on π or 0.
    let just_above = Tensor::from_slice(c.device, &[0f32, 1e-30], &[2])?;
    let spectra = complex(frames)?.dft(2, false)?.add(just_above)?;
    c.like_first(&if c.flag("onesided", true)? {
        spectra.narrow(2, 0, length / 2 + 1)?
    } else {
        spectra
    })
}
