//! resample_planes: out[p, r, c] = Σ down[t, r] * across[u, c] * x[p, rows[t, r], columns[u, c]]
//!
//! Tiling: a task takes some strips of rows. A run of new columns reads a window of one or two vectors from each of
//! its rows. Those are weighed first, and then each tap along the row is a shuffle, which stays in a register
//! down the strip. Small planes go many at a time, so that they share all that is worked out for a row.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use heapwise_backend::{DType, ResamplePlanes};

use crate::kernels::{Phase, Phases, Split, Workspace, blocks, by_run};
use crate::operand::{Bound, Matrix, Row, Slots};
use crate::simd::{Isa, MAX_LANES, unroll};

/// The new columns whose runs are held at a time, and the rows of a strip.
const COLUMNS: usize = 1024;
const STRIP: usize = 16;

/// The most floats, old and new, of the small planes that go together, and the fewest planes that gain by it.
const TOGETHER: usize = 1 << 13;
const MIN_TOGETHER: usize = 4;

pub fn supports(ResamplePlanes { x, out, .. }: &ResamplePlanes) -> bool {
    [x, out].iter().all(|own| own.dtype == DType::F32 && own.has_contiguous_rows())
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &ResamplePlanes) {
    let (old, new) = (&step.x.shape, &step.out.shape);
    let fitting = TOGETHER / (old[1] * old[2] + new[1] * new[2]);
    let together = if fitting < MIN_TOGETHER { 1 } else { fitting };
    let planes = Split { items: new[0], size: together };
    let rows =
        phases.split(planes.pieces() * new[1], together * (old[2] + new[2]).max(2 * MAX_LANES));
    phases.push(PlanesPhase { isa, step: step.clone(), planes, rows });
}

struct PlanesPhase<S> {
    isa: S,
    step: ResamplePlanes,
    planes: Split,
    /// By planes and new row.
    rows: Split,
}

/// Up to a vector of new columns, whose taps lie in the window from `start`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first: u32,
    len: u32,
    start: u32,
    window: u32,
}

/// By run and tap: the bits of the indices into the window, and their weights.
struct Shuffles<'a> {
    runs: &'a mut [Run],
    taps: &'a mut [[[f32; MAX_LANES]; 2]],
}

impl Shuffles<'_> {
    /// Covers some new columns with runs, and says how many.
    fn fill<S: Isa>(
        &mut self,
        ids: Matrix<'_>,
        weights: Option<Matrix<'_>>,
        columns: Range<usize>,
        width: usize,
    ) -> usize {
        let ((ids, pitch), taps, size) = (ids.span::<u32>(), ids.rows(), 2 * S::LANES as u32);
        let (mut first, mut count) = (columns.start, 0);
        while first < columns.end {
            let (mut least, mut most, mut len) = (u32::MAX, 0, 0);
            for column in first..columns.end.min(first + S::LANES) {
                // The taps of a column rise.
                let (low, high) =
                    (least.min(ids[column]), most.max(ids[(taps - 1) * pitch + column]));
                if len > 0 && high - low >= size {
                    break;
                }
                (least, most, len) = (low, high, len + 1);
            }
            let window = (most - least + 1).next_multiple_of(S::LANES as u32).min(width as u32);
            let start = least.min(width as u32 - window);
            for (tap, [indices, own]) in self.taps[count * taps..][..taps].iter_mut().enumerate() {
                let ids = &ids[tap * pitch + first..][..len];
                indices.iter_mut().zip(ids).for_each(|(to, id)| *to = f32::from_bits(id - start));
                if let Some(weights) = weights {
                    // Stale numbers in the unused lanes might be subnormal, and slow.
                    own.fill(0.0);
                    own[..len].copy_from_slice(&weights.row(tap).as_slice()[first..][..len]);
                }
            }
            self.runs[count] = Run { first: first as u32, len: len as u32, start, window };
            (first, count) = (first + len, count + 1);
        }
        count
    }
}

impl<S: Isa> Phase for PlanesPhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let ResamplePlanes { x, ids, weights, out } = &self.step;
        let (ids, taps) = (slots.matrix(&ids[1], &[]), ids[1].shape[0]);
        let weights = weights.as_ref().map(|own| slots.matrix(&own[1], &[]));
        let mut shuffles = Shuffles {
            runs: cast_slice_mut(workspace.take(4 * COLUMNS)),
            taps: cast_slice_mut(workspace.take(2 * MAX_LANES * taps * COLUMNS)),
        };
        let resample = match taps {
            1 => Self::resample::<1>,
            2 => Self::resample::<2>,
            _ => Self::resample::<4>,
        };
        for columns in blocks(0..out.shape[2], COLUMNS) {
            let count = shuffles.fill::<S>(ids, weights, columns, x.shape[2]);
            resample(self, slots, self.rows.piece(task), &shuffles.runs[..count], shuffles.taps);
        }
    }
}

impl<S: Isa> PlanesPhase<S> {
    fn resample<const TAPS: usize>(
        &self,
        slots: Slots<'_>,
        rows: Range<usize>,
        runs: &[Run],
        shuffles: &[[[f32; MAX_LANES]; 2]],
    ) {
        let (isa, ResamplePlanes { x, ids, weights, out }) = (self.isa, &self.step);
        let (height, pitch, last_row) = (out.shape[1], x.strides[1], x.shape[1] - 1);
        let (x, out) = (slots.bind(x), slots.bind(out));
        let ids: [&[u32]; TAPS] = std::array::from_fn(|tap| slots.row(&ids[0], &[tap]).as_slice());
        let down: [&[f32]; TAPS] = std::array::from_fn(|tap| {
            weights
                .as_ref()
                .map_or(cast_slice(ids[tap]), |own| slots.row(&own[0], &[tap]).as_slice())
        });
        isa.vectorize(
            #[inline(always)]
            move || {
                let mut table = [[(0, 0.0); TAPS]; STRIP];
                for (piece, rows) in by_run(rows, height) {
                    let planes = self.planes.piece(piece);
                    let reach = (planes.len() - 1) * x.view.strides[0] + last_row * pitch;
                    let values = x.floats_from(&[planes.start]);
                    for strip in blocks(rows, STRIP) {
                        for (own, row) in table.iter_mut().zip(strip.clone()) {
                            unroll!(tap in ..TAPS => { own[tap] = ((ids[tap][row] as usize).min(last_row) * pitch, down[tap][row]) });
                        }
                        let first = out.offset(&[planes.start, strip.start]);
                        for (run, own) in runs.iter().zip(shuffles.as_chunks::<TAPS>().0) {
                            let mut across = [[isa.splat(0.0); 2]; TAPS];
                            unroll!(tap in ..TAPS => { across[tap] = [isa.load(&own[tap][0]), isa.load(&own[tap][1])] });
                            let block = Block {
                                isa,
                                x: &values[run.start as usize..][..reach + run.window as usize],
                                window: run.window as usize,
                                rows: &table[..strip.len()],
                                across,
                                planes: planes.len(),
                                spacing: x.view.strides[0],
                                out,
                                first: first + run.first as usize,
                                len: run.len as usize,
                            };
                            if block.window <= S::LANES { block.resample::<1>() } else { block.resample::<2>() }
                        }
                    }
                }
            },
        );
    }
}

/// For each tap of a new row, where its old row starts in a plane, and its weight.
type RowTaps<const TAPS: usize> = [(usize, f32); TAPS];

/// One run of a strip, in some planes.
struct Block<'a, S: Isa, const TAPS: usize> {
    isa: S,
    /// From the window of the first row of the first plane, to that of the last row of the last.
    x: &'a [f32],
    window: usize,
    rows: &'a [RowTaps<TAPS>],
    /// By tap: the bits of the indices into the window, and their weights.
    across: [[S::Vector; 2]; TAPS],
    planes: usize,
    /// From one old plane to the next.
    spacing: usize,
    out: Bound<'a, 'a>,
    /// Its first element in the slot of `out`, and its columns.
    first: usize,
    len: usize,
}

impl<S: Isa, const TAPS: usize> Block<'_, S, TAPS> {
    /// The window has at most so many `VECTORS`.
    #[inline(always)]
    fn resample<const VECTORS: usize>(&self) {
        let (whole, strides) = (self.out.whole, &self.out.view.strides[..2]);
        if self.planes == 1 {
            let out = Matrix::new(whole, self.first, [self.rows.len(), self.len], [strides[1], 1]);
            for (place, &taps) in self.rows.iter().enumerate() {
                self.row::<VECTORS>(0, taps, out.row(place));
            }
            return;
        }
        for (place, &taps) in self.rows.iter().enumerate() {
            let first = self.first + place * strides[1];
            let out = Matrix::new(whole, first, [self.planes, self.len], [strides[0], 1]);
            for plane in 0..self.planes {
                self.row::<VECTORS>(plane, taps, out.row(plane));
            }
        }
    }

    #[inline(always)]
    fn row<const VECTORS: usize>(&self, plane: usize, taps: RowTaps<TAPS>, out: Row<'_>) {
        let (isa, mut sums) = (self.isa, [self.isa.splat(-0.0); 2]);
        unroll!(tap in ..TAPS => {
            let (start, weight) = (plane * self.spacing + taps[tap].0, isa.splat(taps[tap].1));
            // SAFETY: the plane and the row are the block's own, and `x` ends with the window of the last of each.
            let pair = isa.load_pair(unsafe { self.x.get_unchecked(start..start + self.window) });
            unroll!(half in ..VECTORS => {
                sums[half] = if TAPS == 1 { pair[half] } else { isa.mul_add(pair[half], weight, sums[half]) };
            });
        });
        let mut total = isa.splat(-0.0);
        unroll!(tap in ..TAPS => {
            let picked = isa.permute([sums[0], sums[VECTORS - 1]], self.across[tap][0]);
            total = if TAPS == 1 { picked } else { isa.mul_add(picked, self.across[tap][1], total) };
        });
        out.with_floats(
            #[inline(always)]
            |to| isa.store_first(to, total),
        );
    }
}
