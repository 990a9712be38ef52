//! A convolution as an implicit GEMM.
//!
//! Tiling: a task takes a tile of the pixels and a block of the outputs of one image and group. It packs
//! a patch of some channels into L2, converts a strip of weights into L1, and broadcasts the strip's
//! elements against the patch, two vectors of pixels at a time.

use std::ops::Range;

use heapwise_backend::{Convolution, View, Windows};

use super::patch::Patch;
use super::results::{Results, Writer};
use super::tiles::{Tiles, simplified};
use crate::kernels::tile::{self, Shape, for_shape, panel_width, tile_rows};
use crate::kernels::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES};

/// The most pixels in a tile, and the fewest that it is cut down to.
const MAX_PIXELS: usize = 1024;
const MIN_PIXELS: usize = 2 * MAX_LANES;

/// The most floats in a patch, and in the sums of a block.
const FLOATS: usize = 100 << 10;

/// The most terms in a strip, and the floats from one of its rows to the next.
const DEPTH: usize = 320;
const STRIP_STRIDE: usize = DEPTH + MAX_LANES;

/// A patch of one channel fits at the least size of tile, since it is at worst im2col.
pub fn supports(windows: &Windows) -> bool {
    windows.taps() <= FLOATS / (MIN_PIXELS + MAX_LANES)
}

/// The floats from the sums of one output to those of the next.
fn sums_stride(tiles: &Tiles) -> usize {
    tiles.pixels().next_multiple_of(MIN_PIXELS) + MAX_LANES
}

/// The tiles, and the outputs in a block, with which the groups take the least time.
fn blocking<S: Isa>(windows: &Windows, step: &Convolution, threads: usize) -> (Tiles, usize) {
    let (inputs, outputs) = (windows.x.shape[1] / step.groups, step.out.shape[1] / step.groups);
    let problems = windows.x.shape[0] * step.groups;
    let sizes =
        (MIN_PIXELS..=MAX_PIXELS).step_by(MIN_PIXELS).map(|pixels| Tiles::new(windows, pixels));
    let choices = sizes.flat_map(|tiles| {
        let fewest = outputs.div_ceil(FLOATS / sums_stride(&tiles) - tile_rows::<S>());
        [0, 1, 2, 4].map(|rounds| {
            let pieces = fewest.max(rounds * threads / (problems * tiles.count()));
            (tiles, outputs.div_ceil(pieces).next_multiple_of(tile_rows::<S>()).min(outputs))
        })
    });
    let patch = |tiles: &Tiles| Patch::new(windows, tiles.shape, false);
    // In cycles: the products, the patch, the weights, each row of results, and a little for a slow core.
    let row = 100 + step.epilogue.as_ref().map_or(0, |own| 30 * own.expr.nodes.len());
    let cost = |(tiles, width): &(Tiles, usize)| {
        let (terms, vectors) = (windows.taps() * width, tiles.pixels().div_ceil(S::LANES));
        let channel = terms * vectors / 2 + (6 * patch(tiles).len() + 8 * terms) / S::LANES + 100;
        let block = inputs * channel + width * row;
        let count = problems * tiles.count() * outputs.div_ceil(*width);
        (count.div_ceil(threads) as f64 + if threads > 1 { 0.2 } else { 0.0 }) * block as f64
    };
    let fitting = choices.filter(|(tiles, _)| patch(tiles).len() <= FLOATS);
    fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("it is supported")
}

pub fn phase<S: Isa>(
    phases: &Phases,
    isa: S,
    step: &Convolution,
    results: Results,
) -> impl Phase + use<S> {
    let (windows, weight, groups) = (simplified(&step.windows), step.weight.clone(), step.groups);
    // A multiply-add in a tile costs about an eighth of an element's trip from memory.
    let threads =
        phases.split(step.out.len(), weight.shape[1].div_ceil(8)).pieces().min(phases.threads);
    let (tiles, width) = blocking::<S>(&windows, step, threads);
    let (patch, outputs) = (
        Patch::new(&windows, tiles.shape, false),
        Split { items: weight.shape[0] / groups, size: width },
    );

    let inputs = windows.x.shape[1] / groups;
    let most = (DEPTH / windows.taps()).clamp(1, FLOATS / patch.len());
    let channels = Split { items: inputs, size: inputs.div_ceil(inputs.div_ceil(most)) };
    let offsets = (0..channels.size)
        .flat_map(|channel| patch.offsets().map(move |tap| channel * patch.len() + tap));
    let blocks = phases.split(
        windows.x.shape[0] * groups * tiles.count() * outputs.pieces(),
        tiles.pixels() * width * weight.shape[1].div_ceil(8),
    );
    let offsets = offsets.collect();
    ImplicitPhase {
        isa,
        windows,
        weight,
        results,
        tiles,
        patch,
        offsets,
        channels,
        outputs,
        blocks,
    }
}

struct ImplicitPhase<S> {
    isa: S,
    windows: Windows,
    weight: View,
    results: Results,
    tiles: Tiles,
    patch: Patch,
    /// Where each term of a piece of `channels` is in the patch.
    offsets: Vec<usize>,
    /// Those of one group, as are `outputs`.
    channels: Split,
    outputs: Split,
    /// By image, tile, group and outputs.
    blocks: Split,
}

impl<S: Isa> Phase for ImplicitPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, ref windows, tiles, ref patch, .. } = *self;
        let weight = slots.matrix(&self.weight, &[]);
        let mut packer = patch.packer(&windows.x, slots, &mut workspace);
        let mut memory = Memory {
            writer: self.results.writer(slots, &mut workspace),
            sums: workspace
                .take(self.outputs.size.next_multiple_of(tile_rows::<S>()) * sums_stride(&tiles)),
            patch: workspace.take(self.channels.size * patch.len() + MIN_PIXELS),
            strip: workspace.take(tile_rows::<S>() * STRIP_STRIDE),
        };
        let (groups, taps) = (windows.x.shape[1] / self.channels.items, windows.taps());
        let has_padding = windows.slides.iter().any(|slide| slide.padding > 0);
        let mut last_tile = None;

        for index in self.blocks.piece(task) {
            let (outputs, index) = self.outputs.unravel(index);
            let (group, index) = (index % groups, index / groups);
            let (image, tile) = (index / tiles.count(), index % tiles.count());
            let (start, pixels) = tiles.tile(tile);
            if last_tile != Some(tile) {
                packer.move_to(start);
                // At least once, since stale numbers might be subnormal, and slow.
                if last_tile.replace(tile).is_none() || has_padding {
                    memory.patch.fill(0.0);
                }
            }
            let first = group * self.outputs.items;
            let block =
                Block { image, outputs: first + outputs.start..first + outputs.end, pixels };
            for channels in blocks(0..self.channels.items, self.channels.size) {
                let first = group * self.channels.items;
                packer.pack(isa, image, first + channels.start..first + channels.end, memory.patch);
                let first = channels.start * taps;
                for terms in blocks(first..channels.end * taps, DEPTH) {
                    let offsets = &self.offsets[terms.start - first..terms.end - first];
                    self.add_terms(&block, weight, terms, offsets, &mut memory);
                }
            }
        }
    }
}

struct Block {
    image: usize,
    outputs: Range<usize>,
    pixels: Range<usize>,
}

/// What a task works in.
struct Memory<'a> {
    writer: Writer<'a>,
    sums: &'a mut [f32],
    patch: &'a mut [f32],
    strip: &'a mut [f32],
}

impl<S: Isa> ImplicitPhase<S> {
    /// Adds the terms at these offsets in the patch to a block's sums. After the last, it stores those.
    fn add_terms(
        &self,
        Block { image, outputs, pixels }: &Block,
        weight: Matrix<'_>,
        terms: Range<usize>,
        offsets: &[usize],
        Memory { writer, sums, patch, strip }: &mut Memory<'_>,
    ) {
        let (isa, stride, is_last) =
            (self.isa, sums_stride(&self.tiles), terms.end == weight.columns());
        let mut strips = blocks(outputs.clone(), tile_rows::<S>()).peekable();
        while let Some(rows) = strips.next() {
            weight.narrow(rows.clone(), terms.clone()).read(isa, strip, STRIP_STRIDE);
            strip[rows.len() * STRIP_STRIDE..].fill(0.0);
            let next = strips.peek().filter(|_| weight.has_contiguous_rows());
            let mut ahead = next.map(|next| weight.narrow(next.clone(), terms.clone()));
            let sums = &mut sums[(rows.start - outputs.start) * stride..];
            let results = writer.out.matrix(&[*image]).narrow(rows.clone(), pixels.clone());
            for part in tile::by_vectors::<S>(pixels.len()) {
                let kernel = for_shape!(multiply_strip::<S>, rows.len(), part.len());
                let ahead = Ahead { weights: ahead.take(), results: is_last.then_some(results) };
                kernel(isa, strip, (patch, offsets), part, ahead, terms.start > 0, (sums, stride));
            }
            for (output, sums) in rows.zip(sums.chunks(stride)).filter(|_| is_last) {
                writer.store(isa, [*image, output], pixels, sums);
            }
        }
    }
}

/// What a strip's kernel prefetches.
struct Ahead<'a> {
    weights: Option<Matrix<'a>>,
    results: Option<Matrix<'a>>,
}

#[inline(never)]
fn multiply_strip<S: Isa, T: Shape<S>>(
    isa: S,
    strip: &[f32],
    (patch, offsets): (&[f32], &[usize]),
    pixels: Range<usize>,
    Ahead { mut weights, results }: Ahead<'_>,
    accumulate: bool,
    (sums, stride): (&mut [f32], usize),
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for start in pixels.step_by(panel_width::<S>()) {
                for pixel in (start..start + panel_width::<S>()).step_by(MAX_LANES) {
                    results.iter().for_each(|results| results.prefetch_column(pixel));
                }
                // The limit is never met, but costs less than a check that branches.
                let (patch, sums) = (&patch[start..], (&mut sums[start..], stride));
                let last = patch[panel_width::<S>()..].len();
                let rows = offsets.iter().map(|&offset| &patch[offset.min(last)..]);
                tile::multiply_rows::<S, T>(
                    isa,
                    (strip, [STRIP_STRIDE, 1]),
                    rows,
                    weights.take(),
                    accumulate,
                    sums,
                );
            }
        },
    );
}
