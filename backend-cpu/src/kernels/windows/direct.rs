//! Convolutions and pools whose outputs read one channel each, from f32 where it lies.
//!
//! Tiling: a task takes one tile of many planes in turn. A run of outputs reads up to two vectors from each of its
//! rows. Those are combined down the window first, and then each column of the window is a shuffle.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use heapwise_backend::{DType, Slide, View, Windows};

use super::lines::Combine;
use super::results::Results;
use super::tiles::Tiles;
use crate::kernels::expr::GRAIN;
use crate::kernels::{Phase, Phases, Split, Workspace, blocks, by_run};
use crate::operand::Slots;
use crate::simd::{Isa, LINE, MAX_LANES, math, prefetch, unroll};

/// The most pixels of a tile, and the most taps of a window along each axis.
const PIXELS: usize = 1 << 10;
const MAX_SIZE: usize = 7;
/// A run has at least four outputs, but for a row's last.
const MAX_RUNS: usize = PIXELS / 4;

/// The kinds of [`Combine`], as a constant parameter.
const WEIGHTED: u8 = 0;
const MEAN: u8 = 1;
const MAX: u8 = 2;

pub fn suits(windows: &Windows, combine: &Combine<View>, out: &View) -> bool {
    let (x, Slide { size, stride, .. }) = (&windows.x, windows.slides[1]);
    let is_plain = |own: &Slide| {
        own.size == size && own.stride <= size && own.dilation == 1 && own.padding < size
    };
    let fits = (2..=MAX_SIZE).contains(&size)
        && windows.slides.iter().all(is_plain)
        && x.dtype == DType::F32
        && !x.is_empty()
        && [x, out].iter().all(|own| own.has_contiguous_rows());
    // Such planes are better transposed.
    let are_rows_short = x.shape[3] < 12 || windows.result_shape(0)[3] < 4;
    // A patch shares more loads among windows that overlap a lot.
    let is_faster = match (combine, stride) {
        (Combine::Weighted(_), 1) if size == 3 => x.shape[3] <= 32,
        (_, 1) => size <= 4,
        (Combine::Weighted(_), 2) => size <= 5,
        _ => true,
    };
    fits && !are_rows_short && is_faster
}

pub fn add<S: Isa>(
    phases: &mut Phases,
    isa: S,
    windows: &Windows,
    combine: Combine<View>,
    results: Results,
) {
    let tiles = Tiles::new(windows, PIXELS);
    let count = tiles.count() * results.out.shape[0] * results.out.shape[1];
    let pieces = phases.split(count, tiles.pixels() * (1 + windows.taps()));
    phases.push(DirectPhase { isa, windows: windows.clone(), combine, results, tiles, pieces });
}

struct DirectPhase<S> {
    isa: S,
    windows: Windows,
    combine: Combine<View>,
    results: Results,
    tiles: Tiles,
    /// By tile, image and output.
    pieces: Split,
}

/// Up to a vector of the outputs in a row of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    /// Its columns in the tile.
    first: usize,
    len: usize,
    /// The columns of the input that it reads.
    start: usize,
    span: usize,
    /// For each column of the window, the bits of its indices into those.
    indices: [[f32; MAX_LANES]; MAX_SIZE],
}

/// What the kernel needs of one plane and one tile.
struct Plane<'a> {
    x: &'a [f32],
    filter: &'a [f32],
    runs: &'a [Run],
    rows: Range<usize>,
    columns: usize,
    /// The next input and this output, and how many cache lines of each to prefetch with a row of a run.
    ahead: [(*const u8, usize); 2],
}

impl<S: Isa> DirectPhase<S> {
    /// Those that cover some columns of the output.
    fn runs(&self, columns: Range<usize>) -> impl Iterator<Item = Run> {
        let (Slide { size, stride, padding, .. }, width) =
            (self.windows.slides[1], self.windows.x.shape[3]);
        let is_max = matches!(self.combine, Combine::Max);
        // The padding reads the last lane, which is left zero. For a maximum, it repeats the nearest pixel.
        let lanes = 2 * S::LANES - usize::from(padding > 0 && !is_max);
        let most = ((lanes - size) / stride + 1).min(S::LANES);
        blocks(columns.clone(), most).map(move |own| {
            let source = (own.start * stride).saturating_sub(padding)
                ..((own.end - 1) * stride + size - padding).min(width);
            let index = |tap: usize, lane: usize| {
                let column =
                    ((own.start + lane).min(own.end - 1) * stride + tap).checked_sub(padding);
                match column {
                    Some(column) if column < width => column - source.start,
                    _ if is_max => column.map_or(0, |_| source.len() - 1),
                    _ => 2 * S::LANES - 1,
                }
            };
            let indices = std::array::from_fn(|tap| {
                std::array::from_fn(|lane| f32::from_bits(index(tap, lane) as u32))
            });
            let first = own.start - columns.start;
            Run { first, len: own.len(), start: source.start, span: source.len(), indices }
        })
    }

    /// Writes the results of a tile to `to`, with no gaps between its rows. No run reads more than so many `VECTORS`.
    fn combine<const SIZE: usize, const VECTORS: usize, const KIND: u8>(
        &self,
        plane: &Plane<'_>,
        to: &mut [f32],
    ) {
        let Plane { x, filter, runs, ref rows, columns, mut ahead } = *plane;
        let (isa, Slide { stride, padding, .. }) = (self.isa, self.windows.slides[0]);
        let (height, pitch) = (self.windows.x.shape[2], self.windows.x.strides[2]);
        isa.vectorize(
            #[inline(always)]
            move || {
                let filter: [[f32; SIZE]; SIZE] = *filter.as_chunks().0.first_chunk().expect("it is square");
                let identity = isa.splat(if KIND == MAX { f32::NEG_INFINITY } else { 0.0 });
                for run in runs {
                    let (span, len) = (run.span.min(VECTORS * S::LANES), run.len.min(S::LANES));
                    let x = &x[run.start..][..(height - 1) * pitch + span];
                    let to = &mut to[run.first..][..(rows.len() - 1) * columns + len];
                    let mut indices = [identity; SIZE];
                    unroll!(tap in ..SIZE => { indices[tap] = isa.load(&run.indices[tap]) });
                    for (place, row) in rows.clone().enumerate() {
                        for (address, lines) in &mut ahead {
                            for _ in 0..*lines {
                                prefetch(*address);
                                *address = address.wrapping_add(LINE);
                            }
                        }
                        // A pool needs only the first.
                        let mut sums = [[identity; 2]; SIZE];
                        unroll!(down in ..SIZE => {
                            let line = (row * stride + down).wrapping_sub(padding);
                            if line < height {
                                // SAFETY: `x` ends with the span of the last line.
                                let pair = isa.load_pair(unsafe { x.get_unchecked(line * pitch..line * pitch + span) });
                                for half in 0..VECTORS {
                                    if KIND != WEIGHTED {
                                        sums[0][half] = join::<S, KIND>(isa, sums[0][half], pair[half]);
                                        continue;
                                    }
                                    for (sums, &weight) in sums.iter_mut().zip(&filter[down]) {
                                        sums[half] = isa.mul_add(pair[half], isa.splat(weight), sums[half]);
                                    }
                                }
                            }
                        });
                        let mut total = identity;
                        unroll!(tap in ..SIZE => {
                            let picked = isa.permute(sums[if KIND == WEIGHTED { tap } else { 0 }], indices[tap]);
                            total = if tap == 0 { picked } else { join::<S, KIND>(isa, total, picked) };
                        });
                        if KIND == MEAN {
                            total = isa.mul(total, isa.splat(((SIZE * SIZE) as f32).recip()));
                        }
                        // SAFETY: `to` ends with the run of the last row.
                        isa.store_first(unsafe { to.get_unchecked_mut(place * columns..place * columns + len) }, total);
                    }
                }
            },
        );
    }

    fn kernel<const KIND: u8>(&self) -> fn(&Self, &Plane<'_>, &mut [f32]) {
        let is_narrow = self.windows.x.shape[3] <= S::LANES;
        macro_rules! by_size {
            ($($size:literal)*) => {
                match self.windows.slides[1].size {
                    $($size if is_narrow => Self::combine::<$size, 1, KIND>,
                    $size => Self::combine::<$size, 2, KIND>,)*
                    _ => unreachable!("it does not suit"),
                }
            };
        }
        by_size!(2 3 4 5 6 7)
    }
}

#[inline(always)]
fn join<S: Isa, const KIND: u8>(isa: S, a: S::Vector, b: S::Vector) -> S::Vector {
    if KIND == MAX { isa.lanewise(a, b, math::max) } else { isa.add(a, b) }
}

impl<S: Isa> Phase for DirectPhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, ref windows, tiles, .. } = *self;
        let mut writer = self.results.writer(slots, &mut workspace);
        let (sums, filter) = (workspace.take(PIXELS + GRAIN), workspace.take(windows.taps()));
        let all_runs: &mut [Run] =
            cast_slice_mut(workspace.take(MAX_RUNS * size_of::<Run>() / size_of::<f32>()));
        let (kernel, weight) = match &self.combine {
            Combine::Weighted(weight) => {
                (self.kernel::<WEIGHTED>(), Some(slots.matrix(weight, &[])))
            }
            Combine::Mean => (self.kernel::<MEAN>(), None),
            Combine::Max => (self.kernel::<MAX>(), None),
        };
        let (x, outputs) = (slots.bind(&windows.x), self.results.out.shape[1]);
        let multiplier = outputs / windows.x.shape[1];
        for (tile, planes) in by_run(self.pieces.piece(task), self.pieces.items / tiles.count()) {
            let (([top, left], [rows, columns]), pixels) =
                (tiles.rectangle(tile), tiles.tile(tile).1);
            let mut count = 0;
            for run in self.runs(left..left + columns) {
                (all_runs[count], count) = (run, count + 1);
            }
            let runs = &all_runs[..count];
            let (strides, [down, across]) = (&windows.x.strides, windows.slides);
            let next = strides[1] + top * down.stride * strides[2] + left * across.stride;
            let lines = (down.stride * columns * across.stride).div_ceil(runs.len() * MAX_LANES);
            for (image, own) in by_run(planes, outputs) {
                for output in own {
                    weight.iter().for_each(|weight| _ = weight.row(output).read(isa, filter));
                    let x = x.floats_from(&[image, output / multiplier]);
                    let out = writer.out.row(&[image, output]).narrow(pixels.clone()).raw_bytes().0;
                    let ahead =
                        [(x.as_ptr().wrapping_add(next).cast(), lines), (out.cast_const(), 1)];
                    let plane = Plane { x, filter, runs, rows: top..top + rows, columns, ahead };
                    kernel(self, &plane, sums);
                    writer.store(isa, [image, output], &pixels, sums);
                }
            }
        }
    }
}
