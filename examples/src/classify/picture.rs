//! Scales, crops and normalises a picture on the device, as the model's own preprocessor does.

use std::path::Path;

use heapwise::prelude::*;
use heapwise_examples::Result;
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use serde::Deserialize;

/// Pillow scales in fixed point, with this many bits after the point. Doing the same gives its bytes.
const BITS: i32 = 22;

#[derive(Deserialize)]
pub struct Preprocessing {
    /// The side of the square that the model sees.
    size: usize,
    /// The share of the picture's shorter side that the square covers.
    crop_pct: f64,
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

/// Reads a picture, turned the way that its camera was held.
pub fn open(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// The middle of the picture, as f32 `[1, 3, size, size]`.
pub fn prepare(picture: &RgbImage, settings: &Preprocessing, device: &Device) -> Result<Tensor> {
    let (height, width) = (picture.height() as usize, picture.width() as usize);
    let shorter = (settings.size as f64 / settings.crop_pct) as usize;
    let bytes = Tensor::from_slice(device, picture.as_raw(), &[height, width, 3])?;
    let mut x = bytes.permute_dims(&[2, 0, 1])?.astype(DType::I32)?;
    // Each pass scales the last axis, rounds to bytes, and brings the other axis last.
    for old in [width, height] {
        let weights = bicubic(device, old, old * shorter / height.min(width), settings.size)?;
        let sums = (x.matmul(&weights.transpose(0, 1)?)? + (1 << (BITS - 1)))?;
        x = (sums >> BITS)?.clip(0, 255)?.transpose(1, 2)?;
    }
    let by_channel = |values: &[f32]| Tensor::from_slice(device, values, &[1, 3, 1, 1]);
    Ok(((x.astype(DType::F32)? / 255 - by_channel(&settings.image_mean)?)
        / by_channel(&settings.image_std)?)?)
}

/// The `[kept, old]` weights of the middle pixels of a line that is scaled from `old` to `new`. The
/// filter widens as a picture shrinks, so that fine detail does not alias.
fn bicubic(device: &Device, old: usize, new: usize, kept: usize) -> heapwise::Result<Tensor> {
    let (scale, first) = (old as f64 / new as f64, new.saturating_sub(kept) / 2);
    let weight = |pixel: usize, source: usize| {
        let distance = (source as f64 + 0.5 - (pixel as f64 + 0.5) * scale).abs() / scale.max(1.0);
        match distance {
            ..1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
            ..2.0 => -0.5 * (distance - 1.0) * (distance - 2.0).powi(2),
            _ => 0.0,
        }
    };
    let rows = (first..first + kept).flat_map(|pixel| {
        let total: f64 = (0..old).map(|source| weight(pixel, source)).sum();
        (0..old).map(move |source| (weight(pixel, source) / total * 2f64.powi(BITS)).round() as i32)
    });
    Tensor::from_slice(device, &Vec::from_iter(rows), &[kept, old])
}
