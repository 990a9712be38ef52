//! A convolution whose outputs read one channel each.
//!
//! Tiling: a task takes some tiles of the planes. It treats the input under a tile as one long row, in
//! which each tap is a fixed distance away, and sums at every place of that with whole vectors. The
//! sums at places where no window starts are dropped.

use heapwise_backend::{Convolution, View};

use crate::kernels::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};

/// The most places in a tile, and the vectors that are summed at once.
const PLACES: usize = 1 << 12;
const VECTORS: usize = 8;
const PADDING: usize = VECTORS * MAX_LANES;
/// The most elements from a window's first to its last.
const MAX_REACH: usize = 1 << 16;
/// The most places from one window to the next that are worth summing at.
const MAX_STRIDE: usize = 4;

/// The stride of an axis, or 0 if it has no second index.
fn stride(windows: &View, axis: usize) -> usize {
    if windows.shape[axis] > 1 { windows.strides[axis] } else { 0 }
}

fn reach(windows: &View) -> usize {
    [4, 5].iter().map(|&axis| (windows.shape[axis] - 1) * windows.strides[axis]).sum()
}

pub fn supports(Convolution { windows, weight, .. }: &Convolution) -> bool {
    stride(windows, 3) <= MAX_STRIDE && reach(windows).max(weight.shape[1]) <= MAX_REACH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Convolution) {
    let Convolution { windows, weight, out, .. } = step;
    let columns = Split { items: out.shape[3], size: PLACES / stride(windows, 3).max(1) };
    let pitch = stride(windows, 2).max(1);
    let is_compact = pitch <= MAX_STRIDE * (columns.items * stride(windows, 3) + MAX_LANES);
    let rows =
        Split { items: out.shape[2], size: if is_compact { (PLACES / pitch).max(1) } else { 1 } };
    let count = out.shape[0] * out.shape[1] * rows.pieces() * columns.pieces();
    let tiles = phases.split(count, out.len().div_ceil(count) * weight.shape[1].div_ceil(4));
    phases.push(DepthwisePhase { isa, step: step.clone(), rows, columns, tiles });
}

struct DepthwisePhase<S> {
    isa: S,
    step: Convolution,
    rows: Split,
    columns: Split,
    /// By image, output, rows and columns.
    tiles: Split,
}

impl<S: Isa> Phase for DepthwisePhase<S> {
    fn tasks(&self) -> usize {
        self.tiles.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, Convolution { windows, weight, groups, out }) = (self.isa, &self.step);
        let [pitch, step] = [2, 3].map(|axis| stride(windows, axis));
        let (reach, filter) = (reach(windows), workspace.take(weight.shape[1]));
        let (input, sums) =
            (workspace.take(2 * PLACES + reach + PADDING), workspace.take(2 * PLACES + PADDING));
        let gathered = workspace.take(PLACES);
        for index in self.tiles.piece(task) {
            let (columns, index) = self.columns.unravel(index);
            let (rows, index) = self.rows.unravel(index);
            let (image, output) = (index / out.shape[1], index % out.shape[1]);
            let channel = output / (out.shape[1] / groups);
            let start = windows.offset + image * windows.strides[0] + channel * windows.strides[1];
            let start = start + rows.start * pitch + columns.start * step;
            let places = (rows.len() - 1) * pitch + (columns.len() - 1) * step + 1;
            slots.whole(windows).strided(start, places + reach, 1).read(isa, input);
            // Stale numbers might be subnormal, and slow.
            input[places + reach..][..PADDING].fill(0.0);
            let filter = slots.row(weight, &[output]).read(isa, filter);
            correlate(
                isa,
                windows,
                filter,
                input,
                &mut sums[..places.next_multiple_of(VECTORS * S::LANES)],
            );

            let plane = slots.matrix(out, &[image, output]).narrow(rows, columns);
            for row in 0..plane.rows() {
                let mut sums = &sums[row * pitch..];
                if step != 1 {
                    let places = gathered[..plane.columns()].iter_mut().enumerate();
                    places.for_each(|(column, to)| *to = sums[column * step]);
                    sums = gathered;
                }
                plane.row(row).write(isa, sums);
            }
        }
    }
}

/// Fills `sums` with the filter's sum over the window that would start at each place of `input`.
fn correlate<S: Isa>(isa: S, windows: &View, filter: &[f32], input: &[f32], sums: &mut [f32]) {
    let (width, [down, across]) = (windows.shape[5], [4, 5].map(|axis| stride(windows, axis)));
    let size = VECTORS * S::LANES;
    isa.vectorize(
        #[inline(always)]
        move || {
            for (chunk, to) in sums.chunks_exact_mut(size).enumerate() {
                let mut sums = [isa.splat(0.0); VECTORS];
                for (y, taps) in filter.chunks_exact(width).enumerate() {
                    for (x, &tap) in taps.iter().enumerate() {
                        let from = &input[chunk * size + y * down + x * across..][..size];
                        unroll!(i in ..VECTORS => {
                            sums[i] = isa.mul_add(isa.load(&from[i * S::LANES..]), isa.splat(tap), sums[i]);
                        });
                    }
                }
                unroll!(i in ..VECTORS => { isa.store(&mut to[i * S::LANES..], sums[i]) });
            }
        },
    );
}
