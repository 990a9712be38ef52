//! max_pool_gradient: out[b, k, the winner of the window at (r, c)] += cotangent[b, k, r, c]
//!
//! Tiling: a task takes whole planes, since windows overlap, and each a tile at a time. It finds the
//! winners at every place of a patch with whole vectors, and then adds the cotangents one by one.

use bytemuck::cast_slice_mut;
use heapwise_backend::{MaxPoolGradient, Windows};

use super::patch::Patch;
use super::tiles::Tiles;
use crate::kernels::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES};

/// The pixels of a tile, and the most floats that its patch may have.
const PIXELS: usize = 1 << 10;
const MAX_PATCH: usize = 1 << 16;

/// The places whose winners are found at once.
const PLACES: usize = 2 * MAX_LANES;

fn tiling(windows: &Windows) -> (Tiles, Patch) {
    let tiles = Tiles::new(windows, PIXELS);
    (tiles, Patch::new(windows, tiles.shape, true))
}

pub fn supports(MaxPoolGradient { windows, .. }: &MaxPoolGradient) -> bool {
    windows.is_countable() && windows.taps() <= PIXELS && tiling(windows).1.len() <= MAX_PATCH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &MaxPoolGradient) {
    let (windows, shape) = (&step.windows, &step.out.shape);
    let (tiles, patch) = tiling(windows);
    let planes =
        phases.split(shape[0] * shape[1], tiles.count() * (patch.len() + 4 * tiles.pixels()));
    let [down, across] = windows.slides;
    let taps = patch.offsets().enumerate().map(|(tap, offset)| {
        let (below, beside) =
            (tap / across.size * down.dilation, tap % across.size * across.dilation);
        Tap { offset, beside, distance: below * shape[3] + beside }
    });
    let taps = taps.collect();
    phases.push(MaxGradientPhase { isa, step: step.clone(), tiles, patch, taps, planes });
}

struct Tap {
    /// In a patch.
    offset: usize,
    /// From the window's corner: the columns, and the elements of a plane.
    beside: usize,
    distance: usize,
}

struct MaxGradientPhase<S> {
    isa: S,
    step: MaxPoolGradient,
    tiles: Tiles,
    patch: Patch,
    taps: Vec<Tap>,
    planes: Split,
}

impl<S: Isa> Phase for MaxGradientPhase<S> {
    fn tasks(&self) -> usize {
        self.planes.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, tiles, ref patch, .. } = *self;
        let MaxPoolGradient { windows, cotangent, out } = &self.step;
        let ([down, across], [channels, height, width]) =
            (windows.slides, [1, 2, 3].map(|axis| out.shape[axis]));
        let mut packer = patch.packer(&windows.x, slots, &mut workspace);
        let [input, winners] = [(); 2].map(|()| workspace.take(patch.len() + PLACES));
        let (winners, shares) = (cast_slice_mut(winners), workspace.take(PIXELS));
        let mut packed = None;
        for index in self.planes.piece(task).map(|plane| [plane / channels, plane % channels]) {
            let (plane, cotangent) = (slots.bind(out), slots.matrix(cotangent, &index));
            let first = plane.offset(&index);
            plane.whole.narrow(first..first + height * width).with_floats(|sums| {
                sums.fill(0.0);
                for tile in 0..tiles.count() {
                    let (start @ [top, left], [rows, columns]) = tiles.rectangle(tile);
                    if packed.replace(tile) != Some(tile) {
                        packer.move_to(start);
                        input.fill(f32::NEG_INFINITY);
                    }
                    packer.pack(isa, index[0], index[1]..index[1] + 1, input);
                    self.find_winners(input, (rows - 1) * patch.pitch() + columns, winners);
                    cotangent
                        .narrow(top..top + rows, left..left + columns)
                        .read_exactly(isa, shares, columns);
                    for (row, shares) in shares.chunks(columns).take(rows).enumerate() {
                        // A place in the padding before the image wraps to one far past it.
                        let y = ((top + row) * down.stride).wrapping_sub(down.padding);
                        let x = (left * across.stride).wrapping_sub(across.padding);
                        let winners = &winners[row * patch.pitch()..][..columns];
                        self.add_shares(sums, [y, x], winners, shares);
                    }
                }
            });
        }
    }
}

impl<S: Isa> MaxGradientPhase<S> {
    /// Gives the winners of a row of windows their shares. The first window's corner may be in the padding.
    fn add_shares(
        &self,
        sums: &mut [f32],
        [y, mut x]: [usize; 2],
        winners: &[u32],
        shares: &[f32],
    ) {
        let (width, stride) = (self.step.out.shape[3], self.step.windows.slides[1].stride);
        let (taps, start) = (&self.taps[..], y.wrapping_mul(width));
        for (&winner, share) in winners.iter().zip(shares) {
            let Tap { beside, distance, .. } = taps[winner as usize];
            let place = start.wrapping_add(x).wrapping_add(distance);
            if let Some(sum) = sums.get_mut(place).filter(|_| x.wrapping_add(beside) < width) {
                *sum += share;
            }
            x = x.wrapping_add(stride);
        }
    }

    /// The number of the winning tap of the window at each of so many places.
    fn find_winners(&self, input: &[f32], places: usize, winners: &mut [u32]) {
        self.isa.vectorize(
            #[inline(always)]
            || {
                let winners =
                    winners[..places.next_multiple_of(PLACES)].as_chunks_mut::<PLACES>().0;
                for (run, to) in winners.iter_mut().enumerate() {
                    let (mut best, mut winners) = ([f32::NEG_INFINITY; PLACES], [0; PLACES]);
                    for (number, tap) in (0u32..).zip(&self.taps) {
                        let values = &input[run * PLACES + tap.offset..][..PLACES];
                        for lane in 0..PLACES {
                            let wins = ((values[lane] > best[lane]) | values[lane].is_nan())
                                & !best[lane].is_nan();
                            best[lane] = if wins { values[lane] } else { best[lane] };
                            winners[lane] = if wins { number } else { winners[lane] };
                        }
                    }
                    *to = winners;
                }
            },
        );
    }
}
