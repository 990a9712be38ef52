//! bilinear: out[b, c, p] = x[b, c] at (rows[b, p], columns[b, p]), from the four pixels around that place
//!
//! Tiling: a task takes some blocks of points, and weighs each block once for all the channels. Two neighbours in
//! a row are one load, so a point reads two pairs, which are moved inside the image and weighed to suit.

use heapwise_backend::{Bilinear, DType, View};

use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, math, unroll};

/// The points of a block.
const POINTS: usize = 128;

/// The weight of a pixel that must not count, even if it is infinite.
const ABSENT: f32 = -1.0;

pub fn supports(Bilinear { x, places, out }: &Bilinear) -> bool {
    x.dtype == DType::F32
        && x.shape[2].min(x.shape[3]) >= 2
        && x.shape[2] * x.strides[2] <= i32::MAX as usize
        && places.iter().chain([x, out]).all(|own: &View| own.has_contiguous_rows())
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Bilinear) {
    let [batch, channels, points] = [0, 1, 2].map(|axis| step.out.shape[axis]);
    let points = Split { items: points, size: POINTS };
    let blocks = phases.split(batch * points.pieces(), 8 * channels * POINTS.min(points.items));
    phases.push(BilinearPhase { isa, step: step.clone(), points, blocks });
}

struct BilinearPhase<S> {
    isa: S,
    step: Bilinear,
    /// Those of an image.
    points: Split,
    /// By image and points.
    blocks: Split,
}

/// Along one axis, for each point: the first of two neighbours, and their weights.
struct Neighbours {
    first: [u32; POINTS],
    weights: [[f32; POINTS]; 2],
}

impl Neighbours {
    const NONE: Self = Self { first: [0; POINTS], weights: [[ABSENT; POINTS]; 2] };

    #[inline(always)]
    fn find(&mut self, places: &[f32], pixels: usize) {
        let [first_weights, second_weights] = &mut self.weights;
        let weights = first_weights.iter_mut().zip(second_weights);
        for ((first, weights), &place) in self.first.iter_mut().zip(weights).zip(places) {
            let (before, share) = (math::to_i32(place.floor()), place - place.floor());
            let inside = before.min(pixels as i32 - 2).max(0);
            let weight = |pixel: i32| match pixel.wrapping_sub(before) {
                0 => 1.0 - share,
                1 => share,
                _ => ABSENT,
            };
            (*first, *weights.0, *weights.1) = (inside as u32, weight(inside), weight(inside + 1));
        }
    }
}

#[inline(always)]
fn weighed(value: f32, weight: f32) -> f32 {
    if weight < 0.0 { 0.0 } else { value * weight }
}

impl<S: Isa> Phase for BilinearPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let Bilinear { x, places, out } = &self.step;
        let ([height, width], pitch) = ([x.shape[2], x.shape[3]], x.strides[2]);
        let (mut down, mut across) = (Neighbours::NONE, Neighbours::NONE);
        let mut pairs = [[0u64; POINTS]; 2];
        let [x, rows, columns, out] = [x, &places[0], &places[1], out].map(|own| slots.bind(own));
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (points, image) in self.blocks.piece(task).map(|index| self.points.unravel(index)) {
                    down.find(&rows.floats_from(&[image])[points.clone()], height);
                    across.find(&columns.floats_from(&[image])[points.clone()], width);
                    let mut corners = [0; POINTS];
                    for (corner, (row, column)) in corners.iter_mut().zip(down.first.iter().zip(&across.first)) {
                        *corner = row * pitch as u32 + column;
                    }
                    for channel in 0..x.view.shape[1] {
                        let plane = &x.floats_from(&[image, channel])[..(height - 1) * pitch + width];
                        for (at, &corner) in corners.iter().enumerate().take(points.len()) {
                            unroll!(row in ..2 => {
                                let start = corner as usize + row * pitch;
                                // SAFETY: `find` leaves a row below each corner, and a column to its right.
                                let pair = unsafe { plane.get_unchecked(start..start + 2) };
                                pairs[row][at] = u64::from(pair[0].to_bits()) | u64::from(pair[1].to_bits()) << 32;
                            });
                        }
                        let mut sums = [0.0; POINTS];
                        for (at, sum) in sums.iter_mut().enumerate() {
                            unroll!(row in ..2 => {
                                let pair = pairs[row][at];
                                let (left, right) = (f32::from_bits(pair as u32), f32::from_bits((pair >> 32) as u32));
                                let line = weighed(left, across.weights[0][at]) + weighed(right, across.weights[1][at]);
                                *sum += weighed(line, down.weights[row][at]);
                            });
                        }
                        out.row(&[image, channel]).narrow(points.clone()).write_bits(&sums[..points.len()]);
                    }
                }
            },
        );
    }
}
