//! Reads an image at the places that a tensor holds.

use heapwise_backend::DType::{F32, U32};
use heapwise_backend::{Bilinear, Scalar, Step, UnaryOp, View};

use super::TakeAlongAxis;
use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::{Spline, Steps, Taps};
use crate::{Op, Operands, Type, Types, Views};

/// A place further out than this is taken to be here, where its index is still an `i32`.
const FURTHEST: f32 = (1 << 30) as f32;

/// With more channels, a CPU does better to transpose them, so that they share each tap.
const MAX_BILINEAR_CHANNELS: usize = 15;

/// The pixels that a place between them is read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GridMode {
    /// The nearest, or the even one of two.
    Nearest,
    /// The four nearest.
    #[default]
    Bilinear,
    /// The sixteen nearest.
    Bicubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// Copies of the nearest pixel.
    Border,
    /// The image, mirrored at -1 and 1 again and again.
    Reflection,
}

/// The settings of `grid_sample`. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GridSampling {
    /// How pixels are weighed.
    pub mode: GridMode,
    /// What is read outside the image.
    pub padding: GridPadding,
    /// Whether -1 and 1 are the centres of the corner pixels, rather than their outer edges.
    pub align_corners: bool,
}

impl GridSampling {
    /// With -1 and 1 at the outer edges of the image.
    pub const fn new(mode: GridMode, padding: GridPadding) -> Self {
        Self { mode, padding, align_corners: false }
    }

    /// The place of -1 among so many pixels, and the distance from there to that of 1.
    fn extent(self, pixels: usize) -> (f32, f32) {
        if self.align_corners { (0.0, (pixels - 1) as f32) } else { (-0.5, pixels as f32) }
    }

    /// The place inside the image that one outside it shows, unless that shows zeros.
    fn fold<'a>(self, f: &'a ExprBuilder, mut place: ExprRef<'a>, pixels: usize) -> ExprRef<'a> {
        if self.padding == GridPadding::Zeros {
            return place;
        }
        if self.padding == GridPadding::Reflection && pixels > 1 {
            let (start, span) = self.extent(pixels);
            let (distance, span) = ((place - start).abs(), f.float(span));
            let in_period = distance - (distance / (span * 2.0)).floor() * (span * 2.0);
            place = (span - (span - in_period).abs()).abs() + start;
        }
        place.maximum(0.0).minimum(f.float((pixels - 1) as f32))
    }

    fn spline(self) -> Option<Spline> {
        match self.mode {
            GridMode::Nearest => None,
            GridMode::Bilinear => Some(Spline::Linear),
            GridMode::Bicubic => Some(Spline::Cubic),
        }
    }

    /// The places among so many pixels that `[batch, 1, points]` coordinates name.
    fn places(self, steps: &mut Steps, coordinates: &View, pixels: usize) -> View {
        let (start, span) = self.extent(pixels);
        steps.compute(F32, &coordinates.shape, |f| {
            let coordinate = f.load(coordinates);
            let place = (coordinate.unless(coordinate.is_nan(), -1.0) + 1.0) * f.float(span / 2.0);
            // An infinite coordinate has no product with the span of one pixel.
            (place.unless(place.is_nan(), 0.0) + start).maximum(-FURTHEST).minimum(FURTHEST)
        })
    }

    /// The ids and the weights along one axis, as `[batch, taps, points]`.
    fn taps(self, steps: &mut Steps, places: &View, pixels: usize) -> [View; 2] {
        let spline = self.spline();
        let shape = [places.shape[0], spline.map_or(1, Spline::taps), places.shape[2]];
        let ids = steps.compute(U32, &shape, |f| {
            let (place, tap) = (f.load(places), f.index(1).cast(Scalar::F32));
            let pixel = match spline {
                Some(spline) => self.fold(f, place.floor() + (tap - spline.lead()), pixels),
                None => self.fold(f, place, pixels).unary(UnaryOp::RoundEven),
            };
            pixel.cast(Scalar::I32)
        });
        let weights = steps.compute(F32, &shape, |f| match spline {
            Some(spline) => spline.weight(f.index(1), f.load(places) - f.load(places).floor()),
            None => f.float(1.0),
        });
        [ids, weights]
    }

    /// A dense `[batch, channels, points]`, from the images at the places of its rows and columns.
    pub fn resample(self, steps: &mut Steps, x: &View, places: &[View; 2]) -> View {
        let [batch, channels, height, width] = [0, 1, 2, 3].map(|axis| x.shape[axis]);
        let [rows, down] = self.taps(steps, &places[0], height);
        let [columns, across] = self.taps(steps, &places[1], width);
        let (count, points) = (rows.shape[1], rows.shape[2]);
        let shape = [batch, count, count, points];
        let pair = |down: &View, across: &View| {
            [down.with_layout(down.insert_axis(2, 1)), across.with_layout(across.insert_axis(1, 1))]
        };
        let ids = steps.compute(U32, &shape, |f| {
            let [row, column] = pair(&rows, &columns).map(|ids| f.load(&ids));
            let [height, width] = [height, width].map(|length| f.word(length as u32));
            (height * width).unless(row.less(height) & column.less(width), row * width + column)
        });
        let weights = steps.compute(F32, &shape, |f| {
            let [down, across] = pair(&down, &across).map(|own| f.load(&own));
            down * across
        });
        let [ids, weights] =
            [ids, weights].map(|taps| steps.reshape(&taps, &[batch, count * count, points]));
        let planes = steps.reshape(x, &[batch, channels, height * width, 1]);
        let sampled = steps.resample(planes, Taps { ids, weights: Some(weights) }, x.dtype);
        sampled.with_layout(sampled.select(3, 0))
    }

    /// The same in one pass, if that is faster, as it is for a few channels of f32 on a CPU.
    fn bilinear(self, steps: &mut Steps, x: &View, places: &[View; 2]) -> Option<View> {
        let shape = [x.shape[0], x.shape[1], places[0].shape[2]];
        let suits = self.mode == GridMode::Bilinear
            && x.dtype == F32
            && x.shape[1] <= MAX_BILINEAR_CHANNELS;
        if steps.is_gpu || !suits || shape.contains(&0) {
            return None;
        }
        let places = [0, 1].map(|axis| match self.padding {
            GridPadding::Zeros => places[axis].clone(),
            _ => steps.compute(F32, &places[axis].shape, |f| {
                self.fold(f, f.load(&places[axis]), x.shape[axis + 2])
            }),
        });
        let out = steps.temporary(x.dtype, &shape);
        steps.push(Step::Bilinear(Bilinear { x: x.clone(), places, out: out.clone() }));
        Some(out)
    }
}

impl Op for GridSampling {
    fn name(&self) -> &'static str {
        "grid_sample"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::floats(inputs)?;
        let (x, grid) = (inputs[0], inputs[1]);
        let [batch, channels, height, width] =
            check::axes("x", x, ["batch", "channels", "height", "width"])?;
        let [_, rows, columns, _] = check::axes("grid", grid, ["batch", "rows", "columns", "2"])?;
        check::form("grid", grid, &[grid.dtype], &[batch, rows, columns, 2.into()])?;
        require!(height.get().min(width.get()) > 0, "an image needs at least one pixel");
        check::indexable(&[batch, channels, height * width], 2)?;
        check::indexable(&[batch, channels, rows * columns * 16], 2)?;
        check::one(x.dtype, &[batch, channels, rows, columns])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, grid] = operands.first();
        let points = grid.shape[1] * grid.shape[2];
        let grid = steps.reshape(grid, &[x.shape[0], points, 2]).transposed(1, 2);
        // A point has its column first.
        let places =
            [0, 1].map(|axis| self.places(steps, &grid.part(1, 1 - axis, 1), x.shape[axis + 2]));
        let sampled = self.bilinear(steps, x, &places);
        operands.reshaped(&sampled.unwrap_or_else(|| self.resample(steps, x, &places)))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([x, grid], [batch, channels, height, width]) = (b.first(), b.inputs[0].lengths());
        let (points, count) =
            (grid.elements() / (2 * batch), self.spline().map_or(1, Spline::taps));
        let mut axes = Vec::new();
        b.like(0, || {
            let grid = grid.reshape(&[batch, points, 2]).transposed();
            for (member, pixels) in [(1, height), (0, width)] {
                axes.push(
                    GridTaps { sampling: *self, pixels }.of(grid.narrow(1, member..member + 1)),
                );
            }
            let pair = |part: usize| {
                [
                    axes[0][part].reshape(&[batch, count, 1, points]),
                    axes[1][part].reshape(&[batch, 1, count, points]),
                ]
            };
            let ([rows, columns], [down, across]) = (pair(0), pair(1));
            let is_outside = rows.at_least(height as i64) | columns.at_least(width as i64);
            let ids = (rows * width as i64 + columns).unless(is_outside, (height * width) as i64);
            // With the channels last, each id moves a whole row.
            let table = x.f32().reshape(&[batch, channels, height * width]).transposed();
            let (taps, all) = ([batch, count * count, points], count * count * points);
            let pixels = table.with(TakeAlongAxis(1), &[ids.reshape(&[batch, all, 1])]);
            let weights = (down * across).reshape(&taps).leading(4);
            let sums = (pixels.reshape(&[&taps[..], &[channels]].concat()) * weights).sum(&[1]);
            sums.reshape(&[batch, points, channels]).transposed()
        })
    }
}

/// The ids, the weights and the places of the pixels that a [`GridSampling`] reads along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct GridTaps {
    sampling: GridSampling,
    pixels: usize,
}

impl GridTaps {
    fn of(self, coordinates: Var<'_>) -> [Var<'_>; 2] {
        let [ids, weights, _] = coordinates.builder.several(self, &[coordinates], &[]);
        [ids, weights]
    }
}

impl Op for GridTaps {
    fn name(&self) -> &'static str {
        "grid_taps"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (places, taps) = (&inputs[0].shape, self.sampling.spline().map_or(1, Spline::taps));
        let shape = [places[0], taps.into(), places[2]];
        Ok([Type::new(U32, &shape), Type::new(F32, &shape), Type::new(F32, places)]
            .into_iter()
            .collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let places = self.sampling.places(steps, &operands.inputs[0], self.pixels);
        self.sampling.taps(steps, &places, self.pixels).into_iter().chain([places]).collect()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (place, scale) = (b.results[2], self.sampling.extent(self.pixels).1 / 2.0);
        b.cotangents[2].into_iter().for_each(|g| b.give(0, || g * scale));
        let Some(spline) = self.sampling.spline() else { return Ok(()) };
        // On a pixel, the slope is that of the interval which starts there.
        let offset = b.builder().arange(F32, spline.taps()).leading(2) - spline.lead();
        let side = (offset.zeros_like() + 1.0).unless(offset.greater(0.0), -1.0);
        let distance = (place - place.floor() - offset) * side;
        let slope = match spline {
            Spline::Linear => -side,
            Spline::Cubic => {
                let (near, far) =
                    ((distance * 3.75 - 4.5) * distance, (distance * -2.25 + 7.5) * distance - 6.0);
                near.unless(offset.less(0.0) | offset.greater(1.0), far) * side
            }
        };
        b.give(0, || b.cotangent_of(1) * slope * scale);
        Ok(())
    }
}
