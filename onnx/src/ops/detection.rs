//! The ops of object detectors.

use heapwise_core::nn::{self, GridMode, GridPadding, GridSampling};
use heapwise_core::{DType, Tensor, scan};

use super::call::{along, dims, product, size};
use super::sampling::{normalised, ramp};
use super::select::{coordinates, count_nonzero};
use super::{Call, Outcome, PRELUDE};

/// The most boxes that any class could keep, which is how many turns suppression takes.
pub const COUNT_CANDIDATES: &str = "#CountCandidates";
/// How many boxes are kept, and a row for each turn of each class: whether it kept one, and which.
pub const SUPPRESS: &str = "#Suppress";
/// The most samples that a bin of any region takes along an axis.
pub const COUNT_SAMPLES: &str = "#CountSamples";

ops! { c:
    COUNT_CANDIDATES => count_candidates(c),
    COUNT_SAMPLES => {
        let counts = Tensor::concat(&[Bins::along(c, 0)?.samples, Bins::along(c, 1)?.samples], 0)?;
        let most = counts.pad(&[[0, 1]], 1)?.max(.., false)?.astype(DType::I64)?;
        Outcome::Ok(vec![most, counts])
    },
    SUPPRESS => suppress(c),
    "NonMaxSuppression" => kept_boxes(c),
    "RoiAlign" => roi_align(c),
}

/// Also gives which boxes pass the threshold.
fn count_candidates(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let scores = c.wide(1)?;
    dims::<3>(&scores)?;
    let passes = match c.optional_wide(4)? {
        Some(threshold) => scores.greater(threshold.reshape(&[])?)?,
        None => c.full(DType::Bool, scores.shape(), 1)?,
    };
    let counts = passes.sum(2, false)?;
    let most = counts.reshape(&[counts.len()])?.pad(&[[0, 1]], 0)?.max(0, false)?;
    let limit = c.optional(2)?.map_or_else(|| c.full(DType::I64, &[], 0), Ok)?;
    Ok(vec![most.minimum(limit.reshape(&[])?)?.maximum(0)?, passes])
}

/// The least and the greatest corner of each box, as `[batch, 1, boxes, 2]`.
fn corners(c: &Call<'_>) -> Outcome<[Tensor; 2]> {
    let boxes = c.wide(0)?.expand_dims(1)?;
    let (first, second) = (boxes.narrow(3, 0, 2)?, boxes.narrow(3, 2, 2)?);
    if c.flag("center_point_box", false)? {
        let half = second.divide(2)?;
        return Ok([first.subtract(&half)?, first.add(&half)?]);
    }
    Ok([first.minimum(&second)?, first.maximum(&second)?])
}

/// Each turn keeps the best box that is left in each class, and drops those that overlap it.
fn suppress(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (scores, turns) = (c.wide(1)?, size(c.read_integer(PRELUDE)?)?);
    let [batch, classes, _] = dims(&scores)?;
    if turns == 0 {
        return Ok(vec![
            c.full(DType::I64, &[], 0)?,
            c.full(DType::I64, &[2, batch, classes, 0], 0)?,
        ]);
    }
    let [low, high] = corners(c)?;
    let areas = high.subtract(&low)?.prod(3, false)?;
    let threshold =
        c.optional_wide(3)?.map_or_else(|| c.full(DType::F32, &[], 0), Ok)?.reshape(&[])?;
    let (_, turns) = scan(&[c.tensor(PRELUDE + 1)?], &[], Some(turns), |state, _| {
        let left = state[0].clone();
        let best = left.r#where(scores.maximum(f32::MIN)?, f32::NEG_INFINITY)?.argmax(2, true)?;
        let corner = |own: &Tensor| own.take_along_axis(&best.expand_dims(3)?, 2);
        let sides = high.minimum(corner(&high)?)?.subtract(low.maximum(corner(&low)?)?)?;
        let shared = sides.relu()?.prod(3, false)?;
        let union = areas.add(areas.take_along_axis(&best, 2)?)?.subtract(&shared)?;
        let is_best =
            Tensor::arange(c.device, DType::I64, 0, scores.shape()[2] as i64, 1)?.equal(&best)?;
        let is_dropped = shared.divide(union)?.greater(&threshold)?.logical_or(is_best)?;
        state[0] = left.logical_and(is_dropped.logical_not()?)?;
        Ok(vec![Tensor::stack(&[left.any(2, false)?.astype(DType::I64)?, best.squeeze(2)?], 0)?])
    })?;
    let by_class = turns[0].permute_dims(&[1, 2, 3, 0])?;
    Ok(vec![by_class.slice(0)?.sum(.., false)?, by_class])
}

fn kept_boxes(c: &Call<'_>) -> Outcome {
    let (count, turns) = (size(c.read_integer(PRELUDE)?)?, c.tensor(PRELUDE + 1)?);
    let (has_kept, boxes) = (turns.slice(0)?, turns.slice(1)?);
    let places = count_nonzero(&has_kept)?[1].searchsorted(&c.indices(count)?, true)?;
    let boxes = boxes.reshape(&[1, boxes.len()])?.take(&places, 1)?;
    let classes = coordinates(&places, has_kept.shape())?.narrow(0, 0, 2)?;
    Ok(Tensor::concat(&[classes, boxes], 0)?.transpose(0, 1)?)
}

/// How the regions of a RoiAlign node are divided along one axis. Each tensor is `[regions]`.
struct Bins {
    count: usize,
    start: Tensor,
    size: Tensor,
    samples: Tensor,
}

impl Bins {
    /// Axis 0 is the height.
    fn along(c: &Call<'_>, axis: usize) -> Outcome<Self> {
        let modes = if c.node.opset < 16 {
            ["output_half_pixel", "half_pixel"]
        } else {
            ["half_pixel", "output_half_pixel"]
        };
        let is_centred = c.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
        let regions = c.wide(1)?.multiply(c.float("spatial_scale", 1.0)?)?;
        let regions = regions.subtract(if is_centred { 0.5 } else { 0.0 })?;
        let start = regions.slice((.., 1 - axis as isize))?;
        let length = regions.slice((.., 3 - axis as isize))?.subtract(&start)?;
        let count = c.count(["output_height", "output_width"][axis], 1)?;
        let size = if is_centred { length } else { length.maximum(1)? }.divide(count as f32)?;
        let samples = match c.int("sampling_ratio", 0)? {
            ..=0 => size.ceil()?,
            ratio => c.full(DType::F32, size.shape(), ratio as f32)?,
        };
        Ok(Self { count, start, size, samples })
    }

    /// The place and the weight of each sample, as `[regions, bins, most]`.
    fn sample(&self, c: &Call<'_>, most: usize, pixels: usize) -> Outcome<[Tensor; 2]> {
        let (start, size, samples) =
            (along(&self.start, 0, 3)?, along(&self.size, 0, 3)?, along(&self.samples, 0, 3)?);
        let (steps, parts) = (ramp(c, most)?, samples.maximum(1)?);
        let in_bins = steps.add(0.5)?.divide(&parts)?.add(along(&ramp(c, self.count)?, 1, 3)?)?;
        let places = in_bins.multiply(size)?.add(start)?;
        let is_inside = places.greater_equal(-1)?.logical_and(places.less_equal(pixels as f32)?)?;
        let weights =
            is_inside.logical_and(steps.less(samples)?)?.r#where(parts.reciprocal()?, 0)?;
        Ok([normalised(&places, pixels)?, weights])
    }
}

fn roi_align(c: &Call<'_>) -> Outcome {
    let (x, images) = (c.tensor(0)?, c.tensor(2)?);
    let ([batch, channels, height, width], regions) = (dims(&x)?, images.len());
    let most =
        size(if c.has(PRELUDE) { c.read_integer(PRELUDE)? } else { c.int("sampling_ratio", 0)? })?;
    let (rows, columns) = (Bins::along(c, 0)?, Bins::along(c, 1)?);
    let shape = [regions, rows.count, most, columns.count, most];
    let spread = |own: Tensor, axis: usize| {
        let mut lengths = [regions, 1, 1, 1, 1];
        lengths[axis..axis + 2].copy_from_slice(&shape[axis..axis + 2]);
        own.reshape(&lengths)?.broadcast_to(&shape)
    };
    let ([ys, by_row], [xs, by_column]) =
        (rows.sample(c, most, height)?, columns.sample(c, most, width)?);
    let samples = product(&shape[1..])?;
    let grid =
        Tensor::stack(&[spread(xs, 3)?, spread(ys, 1)?], -1)?.reshape(&[regions, samples, 2])?;
    // Each region is read from every image, of which there is mostly one.
    let sampling = GridSampling::new(GridMode::Bilinear, GridPadding::Border);
    let all = nn::grid_sample(&x, &grid.broadcast_to(&[batch, regions, samples, 2])?, sampling)?;
    let own = all
        .take_along_axis(&along(&images, 2, 4)?, 0)?
        .reshape(&[&[channels], &shape[..]].concat())?;
    let weighted =
        own.astype(DType::F32)?.multiply(spread(by_row, 1)?)?.multiply(spread(by_column, 3)?)?;
    c.like_first(&weighted.sum([3, 5], false)?.transpose(0, 1)?)
}
