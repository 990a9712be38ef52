//! Convolutions and pools whose outputs read one channel each.
//!
//! Tiling: a task takes one tile of many planes in turn. It treats a patch as one long row, and sums at
//! every place of that with whole vectors. The sums in the halo are dropped. Filters of the usual heights
//! that move down by one row take several rows of outputs at once, which share their loads. A large pool
//! is summed down and then across.

use heapwise_backend::{DType, Slide, View, Windows};

use super::lines::{Combine, Lines, SLACK};
use super::patch::Patch;
use super::results::Results;
use super::tiles::{Tiles, simplified};
use crate::kernels::{Phase, Phases, Split, Workspace, by_run};
use crate::operand::{Bound, Matrix, Row, Slots};
use crate::simd::{Isa, MAX_LANES, unroll};

/// The pixels of a tile whose patch stays in L1, and the most floats that a patch may have.
const PIXELS: usize = 1 << 12;
const MAX_PATCH: usize = 1 << 15;

/// The fewest and the most rows of outputs that share their loads.
const FEW_ROWS: usize = 4;
const MANY_ROWS: usize = 8;

/// The places of a patch from one output to the next. A narrow window with a stride of 2 is summed at
/// every place, since dropping half the sums costs less than parting the even inputs from the odd. So is a
/// narrow pool's with a longer stride and no gaps, since a place costs only its height plus its width.
fn step(windows: &Windows, is_pool: bool) -> usize {
    let Slide { size, stride, dilation, .. } = windows.slides[1];
    let is_dense = match stride {
        2 => (2..=3).contains(&size),
        _ => is_pool && (2..=MAX_LANES).contains(&size) && stride <= size,
    };
    if is_dense && dilation == 1 { stride } else { 1 }
}

fn tiling(windows: &Windows, is_pool: bool) -> Option<(Tiles, Patch)> {
    let (mut dense, step) = (windows.clone(), step(windows, is_pool));
    dense.slides[1].stride /= step;
    let most = if step > 2 { PIXELS / step } else { PIXELS };
    let sizes = (5..=most.ilog2()).rev().map(|power| Tiles::new(windows, 1 << power));
    sizes
        .map(|tiles| {
            let [rows, columns] = tiles.shape;
            (tiles, Patch::new(&dense, [rows, (columns - 1) * step + 1], true))
        })
        .find(|(_, patch)| patch.len() <= MAX_PATCH)
}

pub fn supports(windows: &Windows, is_pool: bool) -> bool {
    windows.taps() <= MAX_PATCH && tiling(&simplified(windows), is_pool).is_some()
}

pub fn add<S: Isa>(
    phases: &mut Phases,
    isa: S,
    windows: &Windows,
    combine: Combine<View>,
    results: Results,
) {
    let windows = simplified(windows);
    let is_pool = !matches!(combine, Combine::Weighted(_));
    let (step, (tiles, patch)) =
        (step(&windows, is_pool), tiling(&windows, is_pool).expect("it is supported"));
    let count = tiles.count() * results.out.shape[0] * results.out.shape[1];
    let pieces = phases.split(count, patch.len() + tiles.pixels() * windows.taps().div_ceil(4));
    let offsets = Vec::from_iter(patch.offsets());
    let [height, width] = windows.slides.map(|slide| slide.size);
    let shares_loads = matches!((&combine, height), (Combine::Weighted(_), 3 | 5 | 7))
        && step == 1
        && offsets
            .iter()
            .zip(&offsets[width..])
            .all(|(above, below)| above + patch.pitch() == *below);
    let is_separable =
        is_pool && height * width > height + width + 3 && (0..width).all(|tap| offsets[tap] == tap);
    let first_column = is_separable.then(|| offsets.iter().step_by(width).copied().collect());
    let (x, down) = (&windows.x, windows.slides[0]);
    let has_padding = windows.slides.iter().any(|slide| slide.padding > 0);
    let offsets_in_x = (step == 2
        && !has_padding
        && x.dtype == DType::F32
        && x.has_contiguous_rows())
    .then(|| {
        Vec::from_iter(
            (0..height * width).map(|tap| tap / width * down.dilation * x.strides[2] + tap % width),
        )
    });
    phases.push(DepthwisePhase {
        isa,
        windows,
        combine,
        results,
        tiles,
        patch,
        offsets,
        offsets_in_x,
        first_column,
        step,
        shares_loads,
        pieces,
    });
}

struct DepthwisePhase<S> {
    isa: S,
    windows: Windows,
    combine: Combine<View>,
    results: Results,
    tiles: Tiles,
    patch: Patch,
    /// Where each tap is in a patch.
    offsets: Vec<usize>,
    /// The same in the input, if that can take the place of a patch.
    offsets_in_x: Option<Vec<usize>>,
    /// Those of a pool's first column, if it is summed down and then across.
    first_column: Option<Vec<usize>>,
    step: usize,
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
        let columns = workspace.take(self.first_column.as_ref().map_or(0, |_| sums.len()));
        let (compact, filter) = (workspace.take(PIXELS + SLACK), workspace.take(windows.taps()));
        let weight = if let Combine::Weighted(weight) = combine {
            Some(slots.matrix(weight, &[]))
        } else {
            None
        };
        let (outputs, planes) = (self.results.out.shape[1], self.pieces.items / tiles.count());
        let (x, step) = (slots.bind(&windows.x), self.step);
        let multiplier = outputs / windows.x.shape[1];

        for (tile, own) in by_run(self.pieces.piece(task), planes) {
            let ((start, shape), pixels) = (tiles.rectangle(tile), tiles.tile(tile).1);
            packer.move_to([start[0], start[1] * step]);
            input.fill(if let Combine::Max = combine { f32::NEG_INFINITY } else { 0.0 });
            let places = (shape[0] - 1) * patch.pitch() + (shape[1] - 1) * step + 1;
            for plane in own {
                let (image, output) = (plane / outputs, plane % outputs);
                let channel = output / multiplier;
                weight.iter().for_each(|weight| _ = weight.row(output).read(isa, filter));
                let how = match combine {
                    Combine::Weighted(_) => Combine::Weighted(&*filter),
                    Combine::Mean => Combine::Mean,
                    Combine::Max => Combine::Max,
                };
                let lent = self.lend(x, [image, channel], start, shape);
                if lent.is_none() {
                    packer.pack(isa, image, channel..channel + 1, input);
                }
                if self.shares_loads && shape[0] >= FEW_ROWS {
                    let out = writer.out.row(&[image, output]).narrow(pixels.clone());
                    self.sum_by_rows(
                        filter,
                        input,
                        Matrix::new(out, 0, shape, [shape[1], 1]),
                        compact,
                    );
                } else if places == pixels.len() && lent.is_none() && self.first_column.is_none() {
                    Lines::one(input, &self.offsets, places).combine(isa, how, compact, 0);
                } else {
                    let lines = match (lent, &self.first_column) {
                        (Some(lent), _) => lent,
                        (None, None) => Lines::one(input, &self.offsets, places),
                        (None, Some(down)) => {
                            let across = &self.offsets[..windows.slides[1].size];
                            Lines::one(input, down, places + across.len() - 1)
                                .combine(isa, how, columns, 0);
                            Lines::one(columns, across, places)
                        }
                    };
                    lines.combine(isa, how, sums, patch.pitch());
                    Matrix::new(Row::of(sums), 0, shape, [patch.pitch(), step])
                        .read_exactly(isa, compact, shape[1]);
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

    /// The rows under a tile where they lie, if they need no padding and no conversion.
    fn lend<'a>(
        &'a self,
        x: Bound<'a, '_>,
        plane: [usize; 2],
        start: [usize; 2],
        shape: [usize; 2],
    ) -> Option<Lines<'a>> {
        let (offsets, [down, across]) = (self.offsets_in_x.as_deref()?, self.windows.slides);
        let first =
            x.offset(&[plane[0], plane[1], start[0] * down.stride, start[1] * across.stride]);
        let (pitch, places) = (x.view.strides[2] * down.stride, (shape[1] - 1) * across.stride + 1);
        let span = (shape[0] - 1) * pitch + places + offsets[offsets.len() - 1] + SLACK;
        let values = x.whole.as_slice().get(first..first + span)?;
        Some(Lines { values, offsets, places, count: shape[0], pitch })
    }
}
