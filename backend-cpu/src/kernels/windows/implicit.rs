//! A convolution as an implicit GEMM.
//!
//! Tiling: a task takes a tile of the pixels and a block of the outputs of one image and group. It packs
//! a patch of some channels into L2, converts a strip of weights into L1, and broadcasts the strip's
//! elements against the patch, two vectors of pixels at a time.

use heapwise_backend::{Convolution, View, Windows};

use super::patch::{Patch, Tiles, simplified};
use super::results::Results;
use crate::kernels::tile::{self, Shape, for_shape, panel_width, tile_rows};
use crate::kernels::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES};

/// The most pixels in a tile, and the fewest that it is cut down to.
const MAX_PIXELS: usize = 512;
const MIN_PIXELS: usize = 2 * MAX_LANES;

/// The most floats in a patch, and in the sums of a block.
const FLOATS: usize = 90 << 10;

/// The terms that are packed at a time, unless one channel has more, up to the second number.
const DEPTH: usize = 320;
const MAX_TAPS: usize = 2048;

/// A patch of one channel fits at the least size of tile, since it is at worst im2col.
pub fn supports(windows: &Windows) -> bool {
    windows.taps() <= MAX_TAPS.min(FLOATS / (MIN_PIXELS + MAX_LANES))
}

/// The floats from the sums of one output to those of the next.
fn sums_stride(tiles: &Tiles) -> usize {
    tiles.pixels().next_multiple_of(MIN_PIXELS) + MAX_LANES
}

/// The tiles, and the outputs in a block, with which so many problems take the least time.
fn blocking<S: Isa>(
    windows: &Windows,
    [problems, outputs]: [usize; 2],
    threads: usize,
) -> (Tiles, usize) {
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
    // In cycles for each channel: products, the patch, the weights, and a little for a slow core.
    let cost = |(tiles, width): &(Tiles, usize)| {
        let (terms, vectors) = (windows.taps() * width, tiles.pixels().div_ceil(S::LANES));
        let block = terms * vectors / 2 + 6 * patch(tiles).len() / S::LANES + 8 * terms / S::LANES;
        let count = problems * tiles.count() * outputs.div_ceil(*width);
        (count.div_ceil(threads) as f64 + if threads > 1 { 0.2 } else { 0.0 }) * block as f64
    };
    let fitting = choices.filter(|(tiles, _)| patch(tiles).len() <= FLOATS);
    fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("it is supported")
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Convolution, results: Results) {
    let (windows, weight, groups) = (simplified(&step.windows), step.weight.clone(), step.groups);
    let (problems, count) = (windows.x.shape[0] * groups, weight.shape[0] / groups);
    // A multiply-add in a tile costs about an eighth of an element's trip from memory.
    let threads =
        phases.split(step.out.len(), weight.shape[1].div_ceil(8)).pieces().min(phases.threads);
    let (tiles, width) = blocking::<S>(&windows, [problems, count], threads);
    let (patch, outputs) =
        (Patch::new(&windows, tiles.shape, false), Split { items: count, size: width });

    let inputs = windows.x.shape[1] / groups;
    let most = (DEPTH / windows.taps()).clamp(1, FLOATS / patch.len());
    let channels = Split { items: inputs, size: inputs.div_ceil(inputs.div_ceil(most)) };
    let offsets = (0..channels.size)
        .flat_map(|channel| patch.offsets().map(move |tap| channel * patch.len() + tap));
    let blocks = phases.split(
        problems * tiles.count() * outputs.pieces(),
        tiles.pixels() * width * weight.shape[1].div_ceil(8),
    );
    let offsets = offsets.collect();
    phases.push(ImplicitPhase {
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
    });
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
        let (x, weight) = (slots.bind(&windows.x), slots.matrix(&self.weight, &[]));
        let mut writer = self.results.writer(slots, &mut workspace);
        let (stride, rows) = (sums_stride(&tiles), tile_rows::<S>());
        let sums = workspace.take(self.outputs.size.next_multiple_of(rows) * stride);
        let packed = workspace.take(self.channels.size * patch.len() + MIN_PIXELS);
        let strip_stride = self.offsets.len().next_multiple_of(MIN_PIXELS) + MAX_LANES;
        let strip = workspace.take(rows * strip_stride);
        let (groups, taps) = (windows.x.shape[1] / self.channels.items, windows.taps());
        let (mut last_tile, mut pieces) = (None, Vec::new());

        for index in self.blocks.piece(task) {
            let (outputs, index) = self.outputs.unravel(index);
            let (group, index) = (index % groups, index / groups);
            let (image, tile) = (index / tiles.count(), index % tiles.count());
            let (start, pixels) = tiles.tile(tile);
            if last_tile.replace(tile) != Some(tile) {
                pieces = patch.pieces(windows, start);
                // Past the padding too, since stale numbers might be subnormal, and slow.
                packed.fill(0.0);
            }
            let first_output = group * self.outputs.items + outputs.start;
            for piece in 0..self.channels.pieces() {
                let channels = self.channels.piece(piece);
                let first = group * self.channels.items + channels.start;
                patch.pack(isa, x, image, first..first + channels.len(), &pieces, packed);
                let terms = channels.start * taps..channels.end * taps;
                let offsets = &self.offsets[..terms.len()];
                let strips = blocks(first_output..first_output + outputs.len(), rows);
                let mut strips = strips
                    .map(|lines| (lines.start, weight.narrow(lines, terms.clone())))
                    .peekable();
                while let Some((output, weights)) = strips.next() {
                    weights.read(isa, strip, strip_stride);
                    strip[weights.rows() * strip_stride..].fill(0.0);
                    let mut ahead =
                        strips.peek().map(|next| next.1).filter(|next| next.has_contiguous_rows());
                    let sums = &mut sums[(output - first_output) * stride..];
                    let is_last = channels.end == self.channels.items;
                    let results = writer
                        .out
                        .matrix(&[image])
                        .narrow(output..output + weights.rows(), pixels.clone());
                    for panel in blocks(0..pixels.len(), panel_width::<S>()) {
                        if is_last {
                            panel
                                .clone()
                                .step_by(MAX_LANES)
                                .for_each(|pixel| results.prefetch_column(pixel));
                        }
                        let kernel = for_shape!(multiply_strip::<S>, weights.rows(), panel.len());
                        let (patch, sums) = (&packed[panel.start..], &mut sums[panel.start..]);
                        kernel(
                            isa,
                            (strip, strip_stride),
                            (patch, offsets),
                            ahead.take(),
                            piece > 0,
                            (sums, stride),
                        );
                    }
                    for row in (0..weights.rows()).filter(|_| is_last) {
                        writer.store(isa, [image, output + row], &pixels, &sums[row * stride..]);
                    }
                }
            }
        }
    }
}

#[inline(never)]
fn multiply_strip<S: Isa, T: Shape<S>>(
    isa: S,
    (strip, stride): (&[f32], usize),
    (patch, offsets): (&[f32], &[usize]),
    ahead: Option<Matrix<'_>>,
    accumulate: bool,
    sums: (&mut [f32], usize),
) {
    isa.vectorize(
        #[inline(always)]
        || {
            let rows = offsets.iter().map(|&offset| &patch[offset..offset + panel_width::<S>()]);
            tile::multiply_rows::<S, T>(isa, (strip, [stride, 1]), rows, ahead, accumulate, sums);
        },
    );
}
