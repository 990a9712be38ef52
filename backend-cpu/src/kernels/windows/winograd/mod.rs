//! A 3×3 convolution by Winograd's F(2×2, 3×3), with 16 products for a tile of 4 outputs in place of 36.
//!
//! Tiling: a task takes a block of the tiles and some outputs. For a few channels at a time it transforms
//! the input and the filters, and adds a matmul for each of the 16 places. Vectors run along the tiles.
//!
//! An output depends on its own window alone. But the transforms make NaN of an infinity, so if any
//! result is not finite, the implicit GEMM then does the whole step again.

mod blocking;
mod filters;

use std::ops::Range;

use heapwise_backend::{Convolution, Layout, View, Windows};

use super::patch::Patch;
use super::results::{Results, Writer};
use crate::kernels::tile::{self, Shape, for_shape, panel_width, tile_rows};
use crate::kernels::{Phase, Phases, Split, Workspace, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};
use blocking::{blocking, channels, stores_filters, stride};
use filters::{FilterPhase, Filters, group};

/// The places of a transformed tile.
const PLACES: usize = 16;

/// With fewer channels, outputs or tiles, the transforms cost what the products save.
const MIN_SIDE: usize = 24;
const MIN_TILES: usize = 32;

/// The tiles of `[images, rows, columns]`.
fn tiles(step: &Convolution) -> [usize; 3] {
    [step.out.shape[0], step.out.shape[2].div_ceil(2), step.out.shape[3].div_ceil(2)]
}

pub fn suits(step: &Convolution) -> bool {
    let [images, rows, columns] = tiles(step);
    step.windows.slides.iter().all(|own| (own.size, own.stride, own.dilation) == (3, 1, 1))
        && step.groups == 1
        && step.windows.x.shape[1].min(step.out.shape[1]) >= MIN_SIDE
        && (columns > 2 || rows <= 2)
        && images * rows * columns >= MIN_TILES
}

/// The floats of one place, with a row for each channel. They are an odd number of cache lines, so
/// that the places spread over the cache's sets.
fn place_len(channels: Split, row: usize) -> usize {
    ((channels.size * row).div_ceil(MAX_LANES) | 1) * MAX_LANES
}

/// `exact` computes the same step with no transforms.
pub fn add<S: Isa>(
    phases: &mut Phases,
    isa: S,
    step: &Convolution,
    results: Results,
    exact: impl Phase + 'static,
) {
    let inputs = step.windows.x.shape[1];
    let threads = phases.split(step.out.len(), inputs / 2).pieces().min(phases.threads);
    let (tiles, outputs) = blocking::<S>(step, threads);
    let stride = stride::<S>(tiles.iter().map(|own| own.size).product());
    let count = tiles.iter().map(|own| own.pieces()).product::<usize>() * outputs.pieces();
    let blocks = phases.split(count, stride * outputs.size * inputs);
    let channels = channels(inputs, stride);
    let mut filters = Filters { weight: step.weight.clone(), channels, stored: None };
    let parts = Layout::dense(&[
        outputs.items.div_ceil(group::<S>()),
        channels.pieces(),
        filters.part_len::<S>(),
    ]);
    let stored = if stores_filters(step) { parts.len() } else { 0 };
    let scratch = phases.scratch(&[stored + blocks.pieces()]);
    let faults = scratch.part(0, stored, blocks.pieces());
    if stored > 0 {
        let out = scratch.with_layout(parts);
        phases.push(FilterPhase { isa, filters: filters.clone(), out: out.clone() });
        filters.stored = Some(out);
    }
    phases.push(WinogradPhase {
        isa,
        windows: step.windows.clone(),
        filters,
        results,
        patch: Patch::new(&step.windows, [2 * tiles[1].size, 2 * tiles[2].size], true),
        tiles,
        stride,
        outputs,
        blocks,
        faults: faults.clone(),
    });
    phases.push(Repair { exact, faults });
}

/// Runs a phase if some task before it has met a number that is not finite.
struct Repair<P> {
    exact: P,
    faults: View,
}

impl<P: Phase> Phase for Repair<P> {
    fn tasks(&self) -> usize {
        self.exact.tasks()
    }

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>) {
        if slots.row(&self.faults, &[]).as_slice::<u32>().contains(&1) {
            self.exact.run(task, slots, workspace);
        }
    }
}

struct WinogradPhase<S> {
    isa: S,
    windows: Windows,
    filters: Filters,
    results: Results,
    patch: Patch,
    /// Those of the images, the rows and the columns.
    tiles: [Split; 3],
    stride: usize,
    /// Each piece is whole groups.
    outputs: Split,
    /// By image, rows, columns and outputs.
    blocks: Split,
    /// A word for each task.
    faults: View,
}

/// Some tiles, which are numbered in this order.
struct Block {
    images: Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Block {
    fn tiles_of_an_image(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

impl<S: Isa> Phase for WinogradPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, stride, ref patch, ref filters, .. } = *self;
        let group = group::<S>();
        let mut writer = self.results.writer(slots, &mut workspace);
        let mut packer = patch.packer(&self.windows.x, slots, &mut workspace);
        let plane = workspace.take(patch.len() + 2 * MAX_LANES);
        let pixels = workspace.take(4 * stride);
        let input = workspace.take(PLACES * place_len(filters.channels, stride));
        let spare =
            workspace.take(if filters.stored.is_some() { 0 } else { filters.part_len::<S>() });
        let sums = workspace.take(self.outputs.size * self.sums_len());
        // Stale numbers in the unused lanes might be subnormal, and slow.
        input.fill(0.0);
        let mut is_finite = true;

        for index in self.blocks.piece(task) {
            let (outputs, index) = self.outputs.unravel(index);
            let (columns, index) = self.tiles[2].unravel(index);
            let (rows, index) = self.tiles[1].unravel(index);
            let block = Block { images: self.tiles[0].piece(index), rows, columns };
            let each = block.tiles_of_an_image();
            packer.move_to([2 * block.rows.start, 2 * block.columns.start]);
            plane.fill(0.0);
            for piece in 0..filters.channels.pieces() {
                let channels = filters.channels.piece(piece);
                for (at, image) in block.images.clone().enumerate() {
                    for (row, channel) in channels.clone().enumerate() {
                        packer.pack(isa, image, channel..channel + 1, plane);
                        self.transform_input(&block, plane, &mut input[row * stride + at * each..]);
                    }
                }
                for (some, sums) in
                    blocks(outputs.clone(), group).zip(sums.chunks_mut(group * self.sums_len()))
                {
                    let part = filters.part(
                        isa,
                        slots,
                        [some.start / group, piece],
                        spare,
                        workspace.lend(),
                    );
                    let shape = [some.len(), channels.len(), block.images.len() * each];
                    self.multiply(shape, part, input, piece > 0, sums);
                }
            }
            for (output, sums) in outputs.zip(sums.chunks(self.sums_len())) {
                for (at, image) in block.images.clone().enumerate() {
                    is_finite &= self.finish(
                        &block,
                        [image, output],
                        &sums[at * each..],
                        pixels,
                        &mut writer,
                    );
                }
            }
        }
        slots.row(&self.faults, &[]).set(task, u32::from(!is_finite));
    }
}

impl<S: Isa> WinogradPhase<S> {
    /// The floats of one output's sums, with a row for each place.
    fn sums_len(&self) -> usize {
        PLACES * self.stride + MAX_LANES
    }

    /// `Bᵀ d B` for each tile of one channel of an image.
    fn transform_input(&self, block: &Block, plane: &[f32], to: &mut [f32]) {
        let (isa, pitch, place_len) =
            (self.isa, self.patch.pitch(), place_len(self.filters.channels, self.stride));
        isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..block.rows.len() {
                    for left in (0..block.columns.len()).step_by(S::LANES) {
                        let mut across = [[isa.splat(0.0); 4]; 4];
                        unroll!(y in ..4 => {
                            let from = &plane[(2 * row + y) * pitch + 2 * left..][..2 * S::LANES + 2];
                            let [a, b] = isa.deinterleave(isa.load(from), isa.load(&from[S::LANES..]));
                            let [c, d] = isa.deinterleave(isa.load(&from[2..]), isa.load(&from[S::LANES + 2..]));
                            across[y] = of_input(isa, [a, b, c, d]);
                        });
                        let to = &mut to[row * block.columns.len() + left..];
                        unroll!(x in ..4 => {
                            let down = of_input(isa, [across[0][x], across[1][x], across[2][x], across[3][x]]);
                            unroll!(y in ..4 => { isa.store(&mut to[(4 * y + x) * place_len..], down[y]) });
                        });
                    }
                }
            },
        );
    }

    /// Writes or adds the matmul of each place.
    fn multiply(
        &self,
        [outputs, channels, tiles]: [usize; 3],
        filters: &[f32],
        input: &[f32],
        accumulate: bool,
        sums: &mut [f32],
    ) {
        let (stride, sums_len, own) = (self.stride, self.sums_len(), self.filters.channels);
        let places =
            filters.chunks(place_len(own, group::<S>())).zip(input.chunks(place_len(own, stride)));
        for (place, (filters, input)) in places.enumerate() {
            for rows in blocks(0..outputs, tile_rows::<S>()) {
                for part in tile::by_vectors::<S>(tiles) {
                    let kernel = for_shape!(multiply_strip::<S>, rows.len(), part.len());
                    let sums = &mut sums[rows.start * sums_len + place * stride..];
                    kernel(
                        self.isa,
                        &filters[rows.start..],
                        (input, [channels, stride]),
                        part,
                        accumulate,
                        (sums, sums_len),
                    );
                }
            }
        }
    }

    /// Stores `Aᵀ m A` for each tile of the plane at `[image, output]`, and says whether all are finite.
    fn finish(
        &self,
        Block { rows, columns, .. }: &Block,
        plane: [usize; 2],
        sums: &[f32],
        pixels: &mut [f32],
        writer: &mut Writer<'_>,
    ) -> bool {
        let (isa, [.., height, width]) = (self.isa, self.windows.result_shape(0));
        let (down, across) = (
            2 * rows.start..height.min(2 * rows.end),
            2 * columns.start..width.min(2 * columns.end),
        );
        let is_finite = isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..rows.len() {
                    // A row's last vectors spill into the next row, so they are stored first.
                    for left in (0..columns.len().div_ceil(S::LANES)).rev().map(|at| at * S::LANES) {
                        let from = &sums[row * columns.len() + left..];
                        let mut halves = [[isa.splat(0.0); 2]; 4];
                        unroll!(y in ..4 => {
                            let mut places = [isa.splat(0.0); 4];
                            unroll!(x in ..4 => { places[x] = isa.load(&from[(4 * y + x) * self.stride..]) });
                            halves[y] = of_sums(isa, places);
                        });
                        let even = of_sums(isa, [halves[0][0], halves[1][0], halves[2][0], halves[3][0]]);
                        let odd = of_sums(isa, [halves[0][1], halves[1][1], halves[2][1], halves[3][1]]);
                        unroll!(y in ..2 => {
                            let to = &mut pixels[(2 * row + y) * across.len() + 2 * left..];
                            let [low, high] = isa.interleave(even[y], odd[y]);
                            isa.store(to, low);
                            isa.store(&mut to[S::LANES..], high);
                        });
                    }
                }
                pixels[..down.len() * across.len()].iter().fold(true, |all, x| all & x.is_finite())
            },
        );
        let together = if across.len() == width { down.len() } else { 1 };
        for (row, values) in down.step_by(together).zip(pixels.chunks(together * across.len())) {
            let first = row * width + across.start;
            writer.store(isa, plane, &(first..first + values.len()), values);
        }
        is_finite
    }
}

#[inline(always)]
fn of_input<S: Isa>(isa: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 4] {
    [isa.sub(a, c), isa.add(b, c), isa.sub(c, b), isa.sub(b, d)]
}

#[inline(always)]
fn of_sums<S: Isa>(isa: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 2] {
    [isa.add(isa.add(b, c), a), isa.sub(isa.sub(b, c), d)]
}

#[inline(never)]
fn multiply_strip<S: Isa, T: Shape<S>>(
    isa: S,
    filters: &[f32],
    (input, [depth, stride]): (&[f32], [usize; 2]),
    tiles: Range<usize>,
    accumulate: bool,
    (sums, sums_len): (&mut [f32], usize),
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            let width = panel_width::<S>();
            for start in tiles.step_by(width) {
                let panel = &input[start..][..(depth - 1) * stride + width];
                // SAFETY: `panel` ends with the last row.
                let rows = (0..depth)
                    .map(|k| unsafe { panel.get_unchecked(k * stride..k * stride + width) });
                let sums = (&mut sums[start..], sums_len);
                tile::multiply_rows::<S, T>(
                    isa,
                    (filters, [1, group::<S>()]),
                    rows,
                    None,
                    accumulate,
                    sums,
                );
            }
        },
    );
}
