//! Ops that read an image between its pixels.

use heapwise_core::nn::{self, GridMode, GridPadding, GridSampling};
use heapwise_core::{DType, Tensor};

use super::call::{along, cast, dims, invalid, product, sizes};
use super::{Call, Outcome, window};

ops! { c:
    "AffineGrid" => affine_grid(c),
    "DeformConv" => deformable(c),
    "GridSample" => grid_sample(c),
}

/// The f32 numbers below `count`.
pub fn ramp(c: &Call<'_>, count: usize) -> Outcome {
    cast(&c.indices(count)?, DType::F32)
}

/// A place in pixels, from -1 to 1 across the outer edges of so many.
pub fn normalised(place: &Tensor, pixels: usize) -> Outcome {
    Ok(place.multiply(2)?.add(1)?.divide(pixels as f32)?.subtract(1)?)
}

fn affine_grid(c: &Call<'_>) -> Outcome {
    let shape = sizes(&c.read(1)?.integers())?;
    let (lengths, aligns) = (window::spatial(&shape)?, c.flag("align_corners", false)?);
    let mut coordinates = vec![c.full(DType::F32, lengths, 1)?];
    for (axis, &length) in lengths.iter().enumerate() {
        let places = match aligns {
            true => Tensor::linspace(c.device, DType::F32, -1.0, 1.0, length)?,
            false => normalised(&ramp(c, length)?, length)?,
        };
        coordinates.insert(0, along(&places, axis, lengths.len())?.broadcast_to(lengths)?);
    }
    let points =
        Tensor::stack(&coordinates, -1)?.reshape(&[product(lengths)?, coordinates.len()])?;
    let moved = points.matmul(&c.wide(0)?.transpose(-2, -1)?)?;
    c.like_first(&moved.reshape(&[&shape[..1], lengths, &[lengths.len()]].concat())?)
}

fn grid_sample(c: &Call<'_>) -> Outcome {
    let mode = match c.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "nearest" => GridMode::Nearest,
        "cubic" | "bicubic" => GridMode::Bicubic,
        _ => GridMode::Bilinear,
    };
    let padding = match c.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        _ => GridPadding::Zeros,
    };
    let mut sampling = GridSampling::new(mode, padding);
    sampling.align_corners = c.flag("align_corners", false)?;
    if c.shape(0)?.len() != 4 {
        return sample_by_corners(c, sampling);
    }
    let x = if c.dtype(0)?.is_float() { c.tensor(0)? } else { c.wide(0)? };
    c.like_first(&nn::grid_sample(&x, &c.tensor(1)?, sampling)?)
}

/// The indices that a place from -1 to 1 lies between on an axis of some length, with their weights.
fn neighbours(place: &Tensor, length: usize, sampling: GridSampling) -> Outcome<Vec<[Tensor; 2]>> {
    let last = length as f32 - 1.0;
    let (start, span) = if sampling.align_corners { (0.0, last) } else { (-0.5, last + 1.0) };
    let mut share = place.add(1)?.divide(2)?;
    if sampling.padding == GridPadding::Reflection {
        share = (1.0 - share.remainder(2)?.subtract(1)?.abs()?)?;
    }
    let mut place = share.multiply(span)?.add(start)?;
    if sampling.padding != GridPadding::Zeros {
        place = place.clip(0, last)?;
    }
    let taps = match sampling.mode {
        GridMode::Nearest => vec![place.round()?],
        _ => vec![place.floor()?, place.floor()?.add(1)?],
    };
    let weighed = |tap: &Tensor| {
        let index = tap.clip(0, last)?;
        let nearness = (1.0 - tap.subtract(&place)?.abs()?)?;
        let weight = if taps.len() == 1 { nearness.ceil()? } else { nearness };
        Ok([index.astype(DType::I64)?, index.equal(tap)?.r#where(weight, 0)?])
    };
    taps.iter().map(weighed).collect()
}

/// For lines and volumes, which the engine's op does not take: a gather for each corner of a cell.
fn sample_by_corners(c: &Call<'_>, sampling: GridSampling) -> Outcome {
    require!(sampling.mode != GridMode::Bicubic, "the cubic mode is for images of two axes");
    let (x, grid) = (c.wide(0)?, c.wide(1)?);
    let lengths = window::spatial(x.shape())?;
    require!(grid.rank() == x.rank(), "the grid must have the rank of the input");
    let (batch, channels, places) = (x.shape()[0], x.shape()[1], &grid.shape()[1..x.rank() - 1]);
    let coordinates = grid.reshape(&[batch, 1, product(places)?, lengths.len()])?.unstack(3)?;
    let mut corners = vec![[c.full(DType::I64, &[], 0)?, c.full(DType::F32, &[], 1)?]];
    for (&length, place) in lengths.iter().zip(coordinates.iter().rev()) {
        let (outer, taps) = (std::mem::take(&mut corners), neighbours(place, length, sampling)?);
        for ([index, weight], [tap, own]) in
            outer.iter().flat_map(|a| taps.iter().map(move |b| (a, b)))
        {
            corners.push([index.multiply(length as i64)?.add(tap)?, weight.multiply(own)?]);
        }
    }
    let flat = x.reshape(&[batch, channels, product(lengths)?])?;
    let sum = corners.iter().try_fold(c.full(DType::F32, &[], 0)?, |sum, [index, weight]| {
        sum + flat.take_along_axis(index, 2)?.multiply(weight)?
    })?;
    c.like_first(&sum.reshape(&[&[batch, channels], places].concat())?)
}

/// Samples what lies under each element of the window, and multiplies that as im2col does.
fn deformable(c: &Call<'_>) -> Outcome {
    let (x, weight, offsets) = (c.tensor(0)?, c.tensor(1)?, c.wide(2)?);
    let two_axes = |_| invalid("heapwise has it only for images of two axes");
    let [batch, channels, height, width] = dims(&x).map_err(two_axes)?;
    let ([outputs, _, high, wide], [_, _, rows, columns]) = (dims(&weight)?, dims(&offsets)?);
    let (groups, sets) = (c.count("group", 1)?, c.count("offset_group", 1)?);
    let (images, places) = (product(&[batch, sets])?, rows * columns);
    let offsets = offsets.reshape(&[images, high, wide, 2, rows, columns])?;

    let mut grid = Vec::new();
    for (axis, slide) in window::stated(c, &[high, wide])?.into_iter().enumerate() {
        let taps = along(&ramp(c, slide.size)?.multiply(slide.dilation as f32)?, axis, 4)?;
        let starts = ramp(c, [rows, columns][axis])?
            .multiply(slide.stride as f32)?
            .subtract(slide.pads[0] as f32)?;
        let moved = offsets.narrow(3, axis, 1)?.squeeze(3)?.add(taps.add(along(
            &starts,
            2 + axis,
            4,
        )?)?)?;
        grid.insert(0, normalised(&moved, [height, width][axis])?);
    }
    let grid = Tensor::stack(&grid, -1)?.reshape(&[images, high * wide, places, 2])?;
    let by_set = x.reshape(&[images, channels / sets, height, width])?;
    let mut samples = nn::grid_sample(&by_set, &grid, GridSampling::default())?;
    if let Some(mask) = c.optional(4)? {
        samples = samples.multiply(mask.reshape(&[images, 1, high * wide, places])?)?;
    }
    let inner = product(&[channels / groups, high, wide])?;
    let samples = samples.reshape(&[batch, groups, inner, places])?;
    let y = weight.reshape(&[groups, outputs / groups, inner])?.matmul(&samples)?;
    let y = y.reshape(&[batch, outputs, rows, columns])?;
    Ok(match c.optional(3)? {
        Some(bias) => y.add(along(&bias, 1, 4)?)?,
        None => y,
    })
}
