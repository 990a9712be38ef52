//! Resizing. The common forms are the engine's own, and any other is a weighted gather along each axis.

use heapwise_core::nn::{self, Interpolation};
use heapwise_core::{DType, Tensor};

use super::call::{along, cast, invalid, size, sizes};
use super::shapes::distinct_axes;
use super::{Call, Outcome};

/// The most weights that the host computes for one axis.
const MAX_TAPS: usize = 1 << 24;

ops! { c:
    "Resize" => resize(c),
    "Upsample" => resize(c),
}

struct Settings {
    mode: &'static str,
    coordinates: &'static str,
    rounding: &'static str,
    cubic_coefficient: f64,
    antialiases: bool,
    excludes_outside: bool,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Change {
    old: usize,
    new: usize,
    /// The scale as a fraction, so that one which follows from two lengths is exact.
    scale: [f64; 2],
    /// The part that `tf_crop_and_resize` shows.
    region: [f64; 2],
}

/// Whether the node has only scales, and no choice of coordinates.
fn is_early(c: &Call<'_>) -> bool {
    c.node.opset < 11 || c.node.op.name == "Upsample"
}

impl Settings {
    fn of(c: &Call<'_>) -> Outcome<Self> {
        const COORDINATES: &[&str] = &[
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
            "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ];
        let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        Ok(Self {
            mode: c.choice("mode", &["nearest", "linear", "cubic"])?,
            coordinates: if is_early(c) {
                "asymmetric"
            } else {
                c.choice("coordinate_transformation_mode", COORDINATES)?
            },
            rounding: if is_early(c) { "early" } else { c.choice("nearest_mode", &roundings)? },
            cubic_coefficient: c.float("cubic_coeff_a", -0.75)?.into(),
            antialiases: c.flag("antialias", false)?,
            excludes_outside: c.flag("exclude_outside", false)?,
        })
    }

    /// The engine's interpolation that does the same to these axes, if it has one.
    fn of_engine(&self, changes: &[Change]) -> Option<Interpolation> {
        let is_exact = |own: &Change| {
            own.new > 1 && own.old as f64 * own.scale[0] == own.new as f64 * own.scale[1]
        };
        let is_plain_cubic = self.cubic_coefficient == -0.75 && !self.excludes_outside;
        if self.antialiases || !changes.iter().all(is_exact) {
            return None;
        }
        Some(match (self.mode, self.coordinates) {
            ("nearest", "asymmetric") if self.rounding == "floor" => Interpolation::Nearest,
            ("linear", "half_pixel" | "pytorch_half_pixel") => Interpolation::Bilinear,
            ("linear", "align_corners") => Interpolation::BilinearAlignCorners,
            ("cubic", "half_pixel" | "pytorch_half_pixel") if is_plain_cubic => {
                Interpolation::Bicubic
            }
            ("cubic", "align_corners") if is_plain_cubic => Interpolation::BicubicAlignCorners,
            _ => return None,
        })
    }

    /// Where a new index lies among the old.
    fn source(&self, change: &Change, index: usize) -> f64 {
        let (index, old, new) = (index as f64, change.old as f64, change.new as f64);
        let unscaled = |place: f64| place * change.scale[1] / change.scale[0];
        let [start, end] = change.region;
        match self.coordinates {
            "asymmetric" => unscaled(index),
            "tf_half_pixel_for_nn" => unscaled(index + 0.5),
            "align_corners" | "pytorch_half_pixel" if change.new == 1 => 0.0,
            "align_corners" => index * (old - 1.0) / (new - 1.0),
            "tf_crop_and_resize" if change.new == 1 => (start + end) * (old - 1.0) / 2.0,
            "tf_crop_and_resize" => (start + index * (end - start) / (new - 1.0)) * (old - 1.0),
            "half_pixel_symmetric" => (old - unscaled(new)) / 2.0 + unscaled(index + 0.5) - 0.5,
            _ => unscaled(index + 0.5) - 0.5,
        }
    }

    fn nearest(&self, change: &Change, place: f64) -> f64 {
        match self.rounding {
            "round_prefer_floor" => (place - 0.5).ceil(),
            "round_prefer_ceil" => (place + 0.5).floor(),
            "ceil" => place.ceil(),
            "early" if change.new < change.old => place.ceil(),
            _ => place.floor(),
        }
    }

    /// The weight of an element at some distance.
    fn weight(&self, distance: f64) -> f64 {
        let (x, a) = (distance.abs(), self.cubic_coefficient);
        match self.mode {
            "linear" => (1.0 - x).max(0.0),
            _ if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            _ if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => 0.0,
        }
    }

    fn resize_axis(&self, c: &Call<'_>, x: &Tensor, axis: usize, change: &Change) -> Outcome {
        let shrink =
            if self.antialiases { (change.scale[0] / change.scale[1]).min(1.0) } else { 1.0 };
        let radius = (if self.mode == "cubic" { 2.0 } else { 1.0 } / shrink).ceil();
        let taps = if self.mode == "nearest" { 1 } else { (2.0 * radius) as usize };
        require!(
            change.new.max(1).saturating_mul(taps) <= MAX_TAPS,
            "axis {axis} needs over {MAX_TAPS} weights"
        );
        let last = change.old as f64 - 1.0;
        let places = Vec::from_iter((0..change.new).map(|index| self.source(change, index)));
        let (mut indices, mut weights) = (Vec::new(), Vec::new());
        for &place in &places {
            let first =
                if taps == 1 { self.nearest(change, place) } else { place.floor() + 1.0 - radius };
            let sources = (0..taps).map(|tap| first + tap as f64);
            let counts = |source: f64| !self.excludes_outside || (0.0..=last).contains(&source);
            let own = sources.clone().map(|source| {
                if counts(source) { self.weight((source - place) * shrink) } else { 0.0 }
            });
            let total: f64 = own.clone().sum();
            weights.extend(own.map(|weight| (weight / total) as f32));
            indices.extend(sources.map(|source| source.min(last).max(0.0) as i64));
        }
        let taken =
            x.take(&Tensor::from_slice(c.device, &indices, &[change.new, taps])?, axis as isize)?;
        let resized = match taps {
            1 => taken.squeeze(axis as isize + 1)?,
            _ => {
                let shape = [&[change.new, taps], &vec![1; x.rank() - 1 - axis][..]].concat();
                let weights = Tensor::from_slice(c.device, &weights, &shape)?;
                cast(&taken, DType::F32)?.multiply(weights)?.sum(axis as isize + 1, false)?
            }
        };
        if self.coordinates != "tf_crop_and_resize" {
            return Ok(resized);
        }
        let is_inside = Vec::from_iter(places.iter().map(|place| (0.0..=last).contains(place)));
        let is_inside =
            along(&Tensor::from_slice(c.device, &is_inside, &[change.new])?, axis, x.rank())?;
        Ok(is_inside.r#where(resized, c.float("extrapolation_value", 0.0)?)?)
    }
}

/// The numbers of an input, unless it is absent or empty.
fn floats(c: &Call<'_>, place: usize) -> Outcome<Option<Vec<f32>>> {
    let is_given = c.has(place) && c.shape(place)? != [0];
    is_given.then(|| Ok(c.read(place)?.floats().collect())).transpose()
}

/// One for each axis.
fn changes(c: &Call<'_>, settings: &Settings) -> Outcome<Vec<Change>> {
    let unchanged = |&old: &usize| Change { old, new: old, scale: [1.0; 2], region: [0.0, 1.0] };
    let mut changes = Vec::from_iter(c.shape(0)?.iter().map(unchanged));
    let rank = changes.len();
    let axes = c.ints("axes")?.map_or(Ok((0..rank).collect()), |own| distinct_axes(rank, own))?;
    let scales = match c.floats("scales")? {
        Some(scales) => Some(scales.to_vec()),
        None => floats(c, if is_early(c) { 1 } else { 2 })?,
    };
    if let Some(scales) = scales {
        require!(
            scales.len() == axes.len() && scales.iter().all(|&own| own > 0.0),
            "each axis needs a scale above 0"
        );
        for (&axis, scale) in axes.iter().zip(scales) {
            let change = &mut changes[axis];
            (change.new, change.scale) =
                (size((change.old as f32 * scale) as i64)?, [scale.into(), 1.0]);
        }
    } else {
        let lengths =
            sizes(&c.read_integers(3)?.ok_or_else(|| invalid("it needs scales or sizes"))?)?;
        require!(lengths.len() == axes.len(), "each axis needs a size");
        let ratios =
            axes.iter().zip(&lengths).map(|(&axis, &new)| new as f64 / changes[axis].old as f64);
        let common = match c
            .choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?
        {
            "not_larger" => ratios.reduce(f64::min),
            "not_smaller" => ratios.reduce(f64::max),
            _ => None,
        };
        for (&axis, new) in axes.iter().zip(lengths) {
            let change = &mut changes[axis];
            (change.new, change.scale) = match common {
                Some(scale) => (size((change.old as f64 * scale).round() as i64)?, [scale, 1.0]),
                None => (new, [new as f64, change.old as f64]),
            };
        }
    }
    if settings.coordinates == "tf_crop_and_resize" {
        let region = floats(c, 1)?.unwrap_or_default();
        require!(region.len() == 2 * axes.len(), "`roi` needs a start and an end for each axis");
        for (place, &axis) in axes.iter().enumerate() {
            changes[axis].region = [region[place].into(), region[axes.len() + place].into()];
        }
    }
    Ok(changes)
}

fn resize(c: &Call<'_>) -> Outcome {
    let (mut x, settings) = (c.tensor(0)?, Settings::of(c)?);
    let changes = changes(c, &settings)?;
    let stays = |own: &Change| {
        own.old == own.new && own.scale[0] == own.scale[1] && own.region == [0.0, 1.0]
    };
    if let [outer @ .., height, width] = &changes[..]
        && outer.iter().all(stays)
        && x.dtype().is_float()
        && let Some(interpolation) = settings.of_engine(&[*height, *width])
    {
        return Ok(nn::resize(&x, [height.new, width.new], interpolation)?);
    }
    for (axis, change) in changes.iter().enumerate().filter(|(_, own)| !stays(own)) {
        x = settings.resize_axis(c, &x, axis, change)?;
    }
    let is_rounded = x.dtype().is_float() && !c.dtype(0)?.is_float();
    c.like_first(&if is_rounded { x.round()? } else { x })
}
