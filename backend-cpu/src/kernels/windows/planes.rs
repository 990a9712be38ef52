//! Convolutions and pools whose outputs read one channel each, where a row is too short to fill vectors.
//!
//! Tiling: a task takes `MAX_LANES` whole planes at a time, and transposes them, so that vectors run along
//! the channels. Each output has a list of its taps that are not in the padding.

use heapwise_backend::{View, Windows};

use super::lines::Combine;
use super::results::Results;
use crate::kernels::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, math, unroll};

/// The most pixels of a plane, of the input or of the output, and the most taps of a window.
const MAX_PIXELS: usize = 1 << 12;
const MAX_TAPS: usize = 64;

/// The input as `[batch, channels, pixels]`, if this way suits.
pub fn input(windows: &Windows, outputs: usize) -> Option<View> {
    let (x, [batch, channels, rows, columns]) =
        (&windows.x, windows.result_shape(windows.x.shape[1]));
    let (pixels, taps) = (x.shape[2] * x.shape[3], windows.taps());
    let fits = channels == outputs
        && channels >= MAX_LANES
        && pixels.max(rows * columns) <= MAX_PIXELS
        && taps <= MAX_TAPS;
    // With a long stride, a patch is copied one element at a time.
    let is_faster = columns <= 8 || columns <= 16 && taps <= 25 || windows.slides[1].stride > 2;
    x.reshape(&[batch, channels, pixels])
        .filter(|_| fits && is_faster)
        .map(|own| x.with_layout(own))
}

pub fn add<S: Isa>(
    phases: &mut Phases,
    isa: S,
    windows: &Windows,
    x: View,
    combine: Combine<View>,
    results: Results,
) {
    let [.., rows, columns] = windows.result_shape(0);
    // The taps of a place along an axis, each with its index in the input.
    let inside = |axis: usize, place: usize| {
        let (slide, length) = (windows.slides[axis], windows.x.shape[axis + 2]);
        let index = move |tap: usize| {
            (place * slide.stride + tap * slide.dilation).checked_sub(slide.padding)
        };
        (0..slide.size)
            .filter_map(move |tap| Some((tap, index(tap).filter(|&index| index < length)?)))
    };
    let (mut taps, mut ends) = (Vec::new(), Vec::new());
    for pixel in 0..rows * columns {
        for (down, row) in inside(0, pixel / columns) {
            taps.extend(inside(1, pixel % columns).map(|(across, column)| Tap {
                pixel: (row * windows.x.shape[3] + column) as u16,
                weight: (down * windows.slides[1].size + across) as u16,
            }));
        }
        ends.push(taps.len());
    }
    let channels = Split { items: x.shape[1], size: MAX_LANES };
    let pieces =
        phases.split(x.shape[0] * channels.pieces(), MAX_LANES * (x.shape[2] + taps.len() / 2));
    phases.push(PlanesPhase {
        isa,
        x,
        combine,
        results,
        size: windows.taps(),
        taps,
        ends,
        channels,
        pieces,
    });
}

#[derive(Clone, Copy)]
struct Tap {
    pixel: u16,
    weight: u16,
}

struct PlanesPhase<S> {
    isa: S,
    x: View,
    combine: Combine<View>,
    results: Results,
    /// The taps of a whole window.
    size: usize,
    /// Those of each output in turn, and where each output's end.
    taps: Vec<Tap>,
    ends: Vec<usize>,
    channels: Split,
    /// By image and channels.
    pieces: Split,
}

type Lanes = [f32; MAX_LANES];

impl<S: Isa> Phase for PlanesPhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, x) = (self.isa, slots.bind(&self.x));
        let mut writer = self.results.writer(slots, &mut workspace);
        let [input, filters, sums, spare] = [
            x.view.shape[2],
            MAX_TAPS,
            self.ends.len(),
            self.ends.len().next_multiple_of(MAX_LANES),
        ]
        .map(|pixels| workspace.take(pixels * MAX_LANES));
        // Stale numbers in the unused lanes might be subnormal, and slow.
        input.fill(0.0);
        filters.fill(1.0);
        for (channels, image) in self.pieces.piece(task).map(|index| self.channels.unravel(index)) {
            let planes = x.matrix(&[image]).narrow(channels.clone(), 0..x.view.shape[2]);
            planes.transposed().read(isa, input, MAX_LANES);
            if let Combine::Weighted(weight) = &self.combine {
                slots
                    .matrix(weight, &[])
                    .narrow(channels.clone(), 0..self.size)
                    .transposed()
                    .read(isa, filters, MAX_LANES);
            }
            let combine = if let Combine::Max = self.combine {
                Self::combine::<true>
            } else {
                Self::combine::<false>
            };
            combine(self, input.as_chunks().0, filters.as_chunks().0, sums.as_chunks_mut().0);
            writer.store_transposed(isa, image, channels, sums, spare);
        }
    }
}

impl<S: Isa> PlanesPhase<S> {
    fn combine<const IS_MAX: bool>(&self, input: &[Lanes], filters: &[Lanes], sums: &mut [Lanes]) {
        let isa = self.isa;
        let share = if let Combine::Mean = self.combine { (self.size as f32).recip() } else { 1.0 };
        isa.vectorize(
            #[inline(always)]
            move || {
                let (filters, mut start) = (&filters[..MAX_TAPS], 0);
                for (&end, to) in self.ends.iter().zip(sums) {
                    let mut totals = [isa.splat(if IS_MAX { f32::NEG_INFINITY } else { 0.0 }); 4];
                    for tap in &self.taps[start..end] {
                        let (values, weights) = (&input[usize::from(tap.pixel)], &filters[usize::from(tap.weight) % MAX_TAPS]);
                        unroll!(i in ..MAX_LANES / S::LANES => {
                            let values = isa.load(&values[i * S::LANES..]);
                            totals[i] = match IS_MAX {
                                true => isa.lanewise(totals[i], values, math::max),
                                false => isa.mul_add(values, isa.load(&weights[i * S::LANES..]), totals[i]),
                            };
                        });
                    }
                    unroll!(i in ..MAX_LANES / S::LANES => {
                        isa.store(&mut to[i * S::LANES..], isa.mul(totals[i], isa.splat(share)));
                    });
                    start = end;
                }
            },
        );
    }
}
