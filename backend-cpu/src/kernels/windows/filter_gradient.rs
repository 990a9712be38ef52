//! depthwise_filter_gradient: out[k, t] = Σ cotangent[b, k, r, c] * tap t of the window at (b, k, r, c)
//!
//! Tiling: a task takes some channels. It lays a tile of the cotangent out as the patch under it is, with
//! zeros in the halo. Then each tap is one long dot product, and several share the loads of the cotangent.

use heapwise_backend::{DepthwiseFilterGradient, Windows};

use super::patch::Patch;
use super::tiles::{Tiles, simplified_slides};
use crate::kernels::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};

/// The pixels of a tile that stays in L1 with its patch, and the most floats that a patch may have.
const PIXELS: usize = 1 << 12;
const MAX_PATCH: usize = 1 << 15;

/// The most totals that a task keeps at a time.
const TOTALS: usize = 1 << 13;

fn tiling(step: &DepthwiseFilterGradient) -> Option<(Tiles, Patch)> {
    let windows = Windows { x: step.windows.x.clone(), slides: simplified_slides(&step.windows) };
    let plane = [step.cotangent.shape[2], step.cotangent.shape[3]];
    let sizes = (5..=PIXELS.ilog2()).rev().map(|power| Tiles::of(plane, 1 << power));
    sizes
        .map(|tiles| (tiles, Patch::new(&windows, tiles.shape, true)))
        .find(|(_, patch)| patch.len() <= MAX_PATCH)
}

pub fn supports(step: &DepthwiseFilterGradient) -> bool {
    step.windows.taps() <= TOTALS && tiling(step).is_some()
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &DepthwiseFilterGradient) {
    let (tiles, patch) = tiling(step).expect("it is supported");
    let ([count, taps], offsets) = ([0, 1].map(|at| step.out.shape[at]), patch.offsets().collect());
    let mut channels = phases.split(count, step.cotangent.len() / count * (2 + taps / 4));
    channels.size = channels.size.min(TOTALS / taps);
    phases.push(FilterGradientPhase { isa, step: step.clone(), tiles, patch, offsets, channels });
}

struct FilterGradientPhase<S> {
    isa: S,
    step: DepthwiseFilterGradient,
    tiles: Tiles,
    patch: Patch,
    /// Where each tap is in a patch.
    offsets: Vec<usize>,
    channels: Split,
}

impl<S: Isa> Phase for FilterGradientPhase<S> {
    fn tasks(&self) -> usize {
        self.channels.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, ref step, tiles, ref patch, ref offsets, .. } = *self;
        let (channels, taps, pitch) = (self.channels.piece(task), offsets.len(), patch.pitch());
        let mut packer = patch.packer(&step.windows.x, slots, &mut workspace);
        let (input, spread) = (
            workspace.take(patch.len() + MAX_LANES),
            workspace.take(tiles.shape[0] * pitch + MAX_LANES),
        );
        let totals: &mut [f64] =
            bytemuck::cast_slice_mut(workspace.take(2 * channels.len() * taps));
        let (sums, cotangent) = (workspace.take(taps + TOGETHER), slots.bind(&step.cotangent));
        totals.fill(0.0);
        for (start, shape) in (0..tiles.count()).map(|tile| tiles.rectangle(tile)) {
            packer.move_to(start);
            input.fill(0.0);
            spread.fill(0.0);
            let [rows, columns] = [0, 1].map(|axis| start[axis]..start[axis] + shape[axis]);
            let places = ((shape[0] - 1) * pitch + shape[1]).next_multiple_of(S::LANES);
            for image in 0..step.cotangent.shape[0] {
                for (channel, totals) in channels.clone().zip(totals.chunks_mut(taps)) {
                    packer.pack(isa, image, channel..channel + 1, input);
                    let tile = cotangent.matrix(&[image, channel]);
                    tile.narrow(rows.clone(), columns.clone()).read_exactly(isa, spread, pitch);
                    if !dot_products(isa, input, offsets, &spread[..places], sums) {
                        // A zero in the halo may have met an infinity.
                        let inside =
                            (0..shape[0]).flat_map(|row| row * pitch..row * pitch + shape[1]);
                        for (sum, offset) in sums.iter_mut().zip(offsets) {
                            *sum = inside.clone().map(|at| input[offset + at] * spread[at]).sum();
                        }
                    }
                    totals
                        .iter_mut()
                        .zip(&*sums)
                        .for_each(|(total, &sum)| *total += f64::from(sum));
                }
            }
        }
        let out = slots.matrix(&step.out, &[]);
        for (channel, totals) in channels.zip(totals.chunks(taps)) {
            sums.iter_mut().zip(totals).for_each(|(sum, &total)| *sum = total as f32);
            out.row(channel).write(isa, sums);
        }
    }
}

/// The most taps that share their loads.
const TOGETHER: usize = 12;

/// The product of the cotangent with the input from each offset on. Says whether none is NaN.
fn dot_products<S: Isa>(
    isa: S,
    input: &[f32],
    offsets: &[usize],
    cotangent: &[f32],
    sums: &mut [f32],
) -> bool {
    isa.vectorize(
        #[inline(always)]
        || {
            let size = offsets.len().div_ceil(offsets.len().div_ceil(TOGETHER));
            for taps in blocks(0..offsets.len(), size) {
                let (operands, sums) = ((input, &offsets[taps.clone()]), &mut sums[taps.start..]);
                match taps.len() {
                    ..=4 => dot_several::<S, 4>(isa, operands, cotangent, sums),
                    5..=8 => dot_several::<S, 8>(isa, operands, cotangent, sums),
                    9 => dot_several::<S, 9>(isa, operands, cotangent, sums),
                    10 => dot_several::<S, 10>(isa, operands, cotangent, sums),
                    _ => dot_several::<S, TOGETHER>(isa, operands, cotangent, sums),
                }
            }
            !sums[..offsets.len()].iter().fold(false, |any, sum| any | sum.is_nan())
        },
    )
}

/// With fewer than `N` offsets, the last is repeated.
#[inline(always)]
fn dot_several<S: Isa, const N: usize>(
    isa: S,
    (input, offsets): (&[f32], &[usize]),
    cotangent: &[f32],
    sums: &mut [f32],
) {
    let (mut runs, mut totals) = ([cotangent; N], [isa.splat(0.0); TOGETHER]);
    unroll!(tap in ..N => {
        runs[tap] = &input[offsets[tap.min(offsets.len() - 1)]..][..cotangent.len()];
    });
    for (vector, factors) in cotangent.chunks_exact(S::LANES).enumerate() {
        let (factors, at) = (isa.load(factors), vector * S::LANES);
        unroll!(tap in ..N => {
            // SAFETY: each run is as long as the cotangent, which has this whole vector.
            let values = isa.load(unsafe { runs[tap].get_unchecked(at..at + S::LANES) });
            totals[tap] = isa.mul_add(values, factors, totals[tap]);
        });
    }
    unroll!(four in ..N.div_ceil(4) => {
        let own = &totals[4 * four..][..4];
        sums[4 * four..][..4].copy_from_slice(&isa.sums([own[0], own[1], own[2], own[3]]));
    });
}
