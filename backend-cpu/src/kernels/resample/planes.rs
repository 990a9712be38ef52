//! resample_planes: out[p, r, c] = Σ down[t, r] * across[u, c] * x[p, rows[t, r], columns[u, c]]
//!
//! Tiling: a task takes some strips of rows. A run of new columns reads a window of two vectors from each of
//! its rows. Those are weighed first, and then each tap along the row is a shuffle, which stays in a register
//! down the strip.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use heapwise_backend::{DType, ResamplePlanes};

use crate::kernels::{Phase, Phases, Split, Workspace, blocks, by_run};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, unroll};

/// The new columns whose runs are held at a time, and the rows of a strip.
const COLUMNS: usize = 1024;
const STRIP: usize = 16;

pub fn supports(ResamplePlanes { x, out, .. }: &ResamplePlanes) -> bool {
    [x, out].iter().all(|own| own.dtype == DType::F32 && own.has_contiguous_rows())
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &ResamplePlanes) {
    let shape = &step.out.shape;
    let rows = phases.split(shape[0] * shape[1], (step.x.shape[2] + shape[2]).max(2 * MAX_LANES));
    phases.push(PlanesPhase { isa, step: step.clone(), rows });
}

struct PlanesPhase<S> {
    isa: S,
    step: ResamplePlanes,
    /// Those of all the new planes.
    rows: Split,
}

/// Up to a vector of new columns, whose taps lie in the window from `start`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first: u32,
    len: u32,
    start: u32,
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
            let start = least.min((width as u32).saturating_sub(size));
            for (tap, [indices, own]) in self.taps[count * taps..][..taps].iter_mut().enumerate() {
                let ids = &ids[tap * pitch + first..][..len];
                indices.iter_mut().zip(ids).for_each(|(to, id)| *to = f32::from_bits(id - start));
                if let Some(weights) = weights {
                    // Stale numbers in the unused lanes might be subnormal, and slow.
                    own.fill(0.0);
                    own[..len].copy_from_slice(&weights.row(tap).as_slice()[first..][..len]);
                }
            }
            self.runs[count] = Run { first: first as u32, len: len as u32, start };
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
            runs: cast_slice_mut(workspace.take(3 * COLUMNS)),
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
        let (height, window) = (out.shape[1], x.shape[2].min(2 * S::LANES));
        let (pitch, last_row) = (x.strides[1], x.shape[1] - 1);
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
                for (plane, rows) in by_run(rows, height) {
                    let (x, out) = (x.floats_from(&[plane]), out.matrix(&[plane]));
                    for strip in blocks(rows, STRIP) {
                        for (run, own) in runs.iter().zip(shuffles.as_chunks::<TAPS>().0) {
                            let x = &x[run.start as usize..][..last_row * pitch + window];
                            let out = out.narrow(strip.clone(), run.first as usize..(run.first + run.len) as usize);
                            let mut across = [[isa.splat(0.0); 2]; TAPS];
                            unroll!(tap in ..TAPS => { across[tap] = [isa.load(&own[tap][0]), isa.load(&own[tap][1])] });
                            for (place, row) in strip.clone().enumerate() {
                                let mut sums = [isa.splat(-0.0); 2];
                                unroll!(tap in ..TAPS => {
                                    let start = (ids[tap][row] as usize).min(last_row) * pitch;
                                    // SAFETY: `x` ends with the window of the last row.
                                    let (low, high) = unsafe { x.get_unchecked(start..start + window) }.split_at(window.min(S::LANES));
                                    let (halves, weight) = ([isa.load_first(low), isa.load_first(high)], isa.splat(down[tap][row]));
                                    unroll!(half in ..2 => {
                                        sums[half] = if TAPS == 1 { halves[half] } else { isa.mul_add(halves[half], weight, sums[half]) };
                                    });
                                });
                                let mut total = isa.splat(-0.0);
                                unroll!(tap in ..TAPS => {
                                    let picked = isa.permute(sums, across[tap][0]);
                                    total = if TAPS == 1 { picked } else { isa.mul_add(picked, across[tap][1], total) };
                                });
                                out.row(place).with_floats(
                                    #[inline(always)]
                                    |to| isa.store_first(to, total),
                                );
                            }
                        }
                    }
                }
            },
        );
    }
}
