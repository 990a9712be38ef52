//! Convolutions and pools whose outputs read one channel each.
//!
//! Tiling: a task takes one tile of many planes in turn. It treats a patch as one long row, and sums at
//! every place of that with whole vectors. The sums in the halo are dropped. Filters of the usual heights
//! that move down by one row take several rows of outputs at once, which share their loads.

use heapwise_backend::{View, Windows};

use super::patch::Patch;
use super::results::Results;
use super::tiles::{Tiles, simplified};
use crate::kernels::{Phase, Phases, Split, Workspace};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, math, unroll};

/// The pixels of a tile whose patch stays in L1, and the most floats that a patch may have.
const PIXELS: usize = 1 << 11;
const MAX_PATCH: usize = 1 << 15;

/// The most vectors that are summed at once, and how far past a patch they may read.
const VECTORS: usize = 8;
const SLACK: usize = VECTORS * MAX_LANES;

/// The fewest and the most rows of outputs that share their loads.
const FEW_ROWS: usize = 4;
const MANY_ROWS: usize = 8;

/// What becomes of the taps.
pub enum Combine {
    /// By `[outputs, taps]`.
    Weighted(View),
    Mean,
    Max,
}

fn tiling(windows: &Windows) -> Option<(Tiles, Patch)> {
    let sizes = (5..=PIXELS.ilog2()).rev().map(|power| Tiles::new(windows, 1 << power));
    sizes
        .map(|tiles| (tiles, Patch::new(windows, tiles.shape, true)))
        .find(|(_, patch)| patch.len() <= MAX_PATCH)
}

pub fn supports(windows: &Windows) -> bool {
    windows.taps() <= MAX_PATCH && tiling(&simplified(windows)).is_some()
}

pub fn add<S: Isa>(
    phases: &mut Phases,
    isa: S,
    windows: &Windows,
    combine: Combine,
    results: Results,
) {
    let windows = simplified(windows);
    let (tiles, patch) = tiling(&windows).expect("it is supported");
    let count = tiles.count() * results.out.shape[0] * results.out.shape[1];
    let pieces = phases.split(count, patch.len() + tiles.pixels() * windows.taps().div_ceil(4));
    let offsets = Vec::from_iter(patch.offsets());
    let [height, width] = windows.slides.map(|slide| slide.size);
    let shares_loads = matches!((&combine, height), (Combine::Weighted(_), 3 | 5 | 7))
        && offsets
            .iter()
            .zip(&offsets[width..])
            .all(|(above, below)| above + patch.pitch() == *below);
    phases.push(DepthwisePhase {
        isa,
        windows,
        combine,
        results,
        tiles,
        patch,
        offsets,
        shares_loads,
        pieces,
    });
}

struct DepthwisePhase<S> {
    isa: S,
    windows: Windows,
    combine: Combine,
    results: Results,
    tiles: Tiles,
    patch: Patch,
    offsets: Vec<usize>,
    shares_loads: bool,
    /// By tile, image and output.
    pieces: Split,
}

impl<S: Isa> Phase for DepthwisePhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Self { isa, ref windows, ref combine, tiles, ref patch, .. } = *self;
        let mut writer = self.results.writer(slots, &mut workspace);
        let mut packer = patch.packer(&windows.x, slots, &mut workspace);
        let [input, sums] = [(); 2].map(|()| workspace.take(patch.len() + SLACK));
        let (compact, filter) = (workspace.take(PIXELS + SLACK), workspace.take(windows.taps()));
        filter.fill(1.0);
        let weight = if let Combine::Weighted(weight) = combine {
            Some(slots.matrix(weight, &[]))
        } else {
            None
        };
        let (outputs, planes) = (self.results.out.shape[1], self.pieces.items / tiles.count());
        let multiplier = outputs / windows.x.shape[1];

        let own = self.pieces.piece(task);
        for tile in own.start / planes..own.end.div_ceil(planes) {
            let (start, pixels) = tiles.tile(tile);
            packer.move_to(start);
            input.fill(if let Combine::Max = combine { f32::NEG_INFINITY } else { 0.0 });
            let shape = [pixels.len().div_ceil(tiles.shape[1]), pixels.len().min(tiles.shape[1])];
            let places = (shape[0] - 1) * patch.pitch() + shape[1];
            for plane in
                own.start.saturating_sub(tile * planes)..planes.min(own.end - tile * planes)
            {
                let (image, output) = (plane / outputs, plane % outputs);
                let channel = output / multiplier;
                packer.pack(isa, image, channel..channel + 1, input);
                weight.iter().for_each(|weight| _ = weight.row(output).read(isa, filter));
                if self.shares_loads && shape[0] >= FEW_ROWS {
                    let out = writer.out.row(&[image, output]).narrow(pixels.clone());
                    self.sum_by_rows(
                        filter,
                        input,
                        Matrix::new(out, 0, shape, [shape[1], 1]),
                        compact,
                    );
                } else if places == pixels.len() {
                    self.combine_taps(filter, input, places, compact);
                } else {
                    self.combine_taps(filter, input, places, sums);
                    Matrix::of(sums, shape, patch.pitch()).read_exactly(isa, compact, shape[1]);
                }
                writer.store(isa, [image, output], &pixels, compact);
            }
        }
    }
}

impl<S: Isa> DepthwisePhase<S> {
    /// Writes the sums of a tile to `to`, with no gaps between its rows. Meanwhile it prefetches `out`.
    fn sum_by_rows(&self, filter: &[f32], input: &[f32], out: Matrix<'_>, to: &mut [f32]) {
        let sum = match (self.windows.slides[0].size, out.rows() >= MANY_ROWS) {
            (3, true) => Self::sum_rows::<3, MANY_ROWS>,
            (5, true) => Self::sum_rows::<5, MANY_ROWS>,
            (_, true) => Self::sum_rows::<7, MANY_ROWS>,
            (3, false) => Self::sum_rows::<3, FEW_ROWS>,
            (5, false) => Self::sum_rows::<5, FEW_ROWS>,
            (_, false) => Self::sum_rows::<7, FEW_ROWS>,
        };
        sum(self, filter, input, out, to);
    }

    fn sum_rows<const HEIGHT: usize, const ROWS: usize>(
        &self,
        filter: &[f32],
        input: &[f32],
        out: Matrix<'_>,
        to: &mut [f32],
    ) {
        let (isa, pitch, width) = (self.isa, self.patch.pitch(), filter.len() / HEIGHT);
        let (rows, columns) = (out.rows(), out.columns());
        isa.vectorize(
            #[inline(always)]
            || {
                // The last rows overlap those before them.
                for top in (0..rows).step_by(ROWS).map(|top| top.min(rows - ROWS)) {
                    // A row's last vector spills into the next row, so it is stored first.
                    for left in (0..columns.div_ceil(S::LANES)).rev().map(|vector| vector * S::LANES) {
                        out.narrow(top..top + ROWS, 0..columns).prefetch_column(left);
                        let mut sums = [isa.splat(0.0); ROWS];
                        for (x, offset) in self.offsets[..width].iter().enumerate() {
                            let mut taps = [isa.splat(0.0); HEIGHT];
                            unroll!(y in ..HEIGHT => { taps[y] = isa.splat(filter[y * width + x]) });
                            let from = &input[offset + top * pitch + left..][..(ROWS + HEIGHT - 2) * pitch + S::LANES];
                            unroll!(row in ..ROWS + HEIGHT - 1 => {
                                // SAFETY: `from` ends with the vector of the last row.
                                let values = isa.load(unsafe { from.get_unchecked(row * pitch..row * pitch + S::LANES) });
                                unroll!(y in ..HEIGHT => {
                                    if let Some(sum) = sums.get_mut(row.wrapping_sub(y)) {
                                        *sum = isa.mul_add(values, taps[y], *sum);
                                    }
                                });
                            });
                        }
                        unroll!(row in ..ROWS => { isa.store(&mut to[(top + row) * columns + left..], sums[row]) });
                    }
                }
            },
        );
    }

    /// Combines the taps of the window that would start at each of the first places of `input`.
    fn combine_taps(&self, filter: &[f32], input: &[f32], places: usize, sums: &mut [f32]) {
        let isa = self.isa;
        isa.vectorize(
            #[inline(always)]
            || {
                let mut done = 0;
                while done < places {
                    let (input, sums) = (&input[done..], &mut sums[done..]);
                    done += match (places - done).div_ceil(S::LANES) {
                        ..=2 => self.combine_vectors::<2>(filter, input, sums),
                        3..=4 => self.combine_vectors::<4>(filter, input, sums),
                        5..=6 => self.combine_vectors::<6>(filter, input, sums),
                        _ => self.combine_vectors::<VECTORS>(filter, input, sums),
                    };
                }
            },
        );
    }

    /// Says how many places it has done.
    #[inline(always)]
    fn combine_vectors<const N: usize>(
        &self,
        filter: &[f32],
        input: &[f32],
        to: &mut [f32],
    ) -> usize {
        let (isa, size) = (self.isa, N * S::LANES);
        let mut sums = [isa.splat(0.0); N];
        if let Combine::Max = self.combine {
            sums = [isa.splat(f32::NEG_INFINITY); N];
            for &offset in &self.offsets {
                let from = &input[offset..][..size];
                unroll!(i in ..N => {
                    sums[i] = isa.lanewise(sums[i], isa.load(&from[i * S::LANES..]), math::max);
                });
            }
        } else {
            for (&offset, &tap) in self.offsets.iter().zip(filter) {
                let from = &input[offset..][..size];
                unroll!(i in ..N => {
                    sums[i] = isa.mul_add(isa.load(&from[i * S::LANES..]), isa.splat(tap), sums[i]);
                });
            }
        }
        if let Combine::Mean = self.combine {
            let share = isa.splat((filter.len() as f32).recip());
            unroll!(i in ..N => { sums[i] = isa.mul(sums[i], share) });
        }
        unroll!(i in ..N => { isa.store(&mut to[i * S::LANES..], sums[i]) });
        size
    }
}
