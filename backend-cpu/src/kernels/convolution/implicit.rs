//! A convolution as an implicit GEMM.
//!
//! Tiling: a task takes blocks of the pixels and the outputs of one image and group, as a matmul's
//! does. The windows are packed into its panels straight from the image, with no im2col in memory.

use std::ops::Range;

use heapwise_backend::{Convolution, View};

use crate::kernels::matmul::tiled::{self, DEPTH, HEIGHT};
use crate::kernels::stream::FEW_ROWS;
use crate::kernels::tile::panel_width;
use crate::kernels::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Float, Isa, with_float};

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Convolution) {
    let Convolution { weight, groups, out, .. } = step;
    let (problems, m, n) =
        (out.shape[0] * groups, out.shape[2] * out.shape[3], out.shape[1] / groups);
    let cost = weight.shape[1].saturating_mul(m.div_ceil(FEW_ROWS));
    let tasks = phases.split(problems * n, cost).pieces().div_ceil(problems);
    let [height, width] = tiled::block_shape::<S>([m, n], 1, tasks);
    let (pixels, outputs) = (Split { items: m, size: height }, Split { items: n, size: width });
    let blocks = problems * outputs.pieces() * pixels.pieces();
    let blocks = phases.split(blocks, cost.saturating_mul(n) / outputs.pieces() / pixels.pieces());
    phases.push(ImplicitPhase { isa, step: step.clone(), pixels, outputs, blocks });
}

struct ImplicitPhase<S> {
    isa: S,
    step: Convolution,
    pixels: Split,
    /// Those of one group.
    outputs: Split,
    /// By image, group, outputs and pixels.
    blocks: Split,
}

impl<S: Isa> Phase for ImplicitPhase<S> {
    fn tasks(&self) -> usize {
        self.blocks.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, Convolution { windows, weight, groups, out }) = (self.isa, &self.step);
        let (lanes, results) = (panel_width::<S>(), slots.whole(out));
        for index in self.blocks.piece(task) {
            let (pixels, index) = self.pixels.unravel(index);
            let (outputs, index) = self.outputs.unravel(index);
            let (image, group) = (index / groups, index % groups);
            let first_output = group * self.outputs.items + outputs.start;
            let outputs = first_output..first_output + outputs.len();
            let filters = slots.matrix(weight, &[]).narrow(outputs.clone(), 0..weight.shape[1]);
            let first_channel = group * (windows.shape[1] / groups);
            let start =
                windows.offset + image * windows.strides[0] + first_channel * windows.strides[1];

            let pack = |depth: &Range<usize>, packed: &mut [f32], _: Workspace<'_>| {
                with_float!(windows.dtype, T => {
                    let elements = &slots.whole(windows).as_slice::<T>()[start..];
                    pack(isa, windows, elements, &pixels, depth, packed);
                });
            };
            let mut workspace = workspace.lend();
            let (sums, size) =
                tiled::sum_products(isa, pixels.len(), [filters].into_iter(), pack, &mut workspace);
            for (index, output) in outputs.enumerate() {
                let plane = out.offset + image * out.strides[0] + output * out.strides[1];
                let row = results.strided(plane + pixels.start, pixels.len(), 1);
                row.write_pieces(isa, sums[index * lanes..].chunks(size), lanes);
            }
        }
    }
}

/// Fills a panel for each piece of `pixels`, with a row for each of the windows' terms in `depth`.
/// `elements` start at the first window of the group.
fn pack<S: Isa, T: Float>(
    isa: S,
    windows: &View,
    elements: &[T],
    pixels: &Range<usize>,
    depth: &Range<usize>,
    packed: &mut [f32],
) {
    let (lanes, strides) = (panel_width::<S>(), &windows.strides[..]);
    let [columns, height, width] = [3, 4, 5].map(|axis| windows.shape[axis]);
    let mut terms = [0; DEPTH];
    for (offset, term) in terms.iter_mut().zip(depth.clone()) {
        let (channel, y, x) = (term / width / height, term / width % height, term % width);
        *offset = channel * strides[1] + y * strides[4] + x * strides[5];
    }
    let mut offsets = [0; HEIGHT];
    for (offset, pixel) in offsets.iter_mut().zip(pixels.clone()) {
        *offset = pixel / columns * strides[2] + pixel % columns * strides[3];
    }
    let (terms, offsets) = (&terms[..depth.len()], &offsets[..pixels.len()]);
    let place = |pixel: usize| pixel / lanes * terms.len() * lanes + pixel % lanes;

    // A vector is copied from each of these pixels on. The next copy, or the next term, mends what
    // it has written past its run of neighbours.
    let (mut starts, mut count) = ([0; HEIGHT], 1);
    for pixel in 1..offsets.len() {
        let is_full = pixel % lanes == 0 || pixel - starts[count - 1] == S::LANES;
        if is_full || offsets[pixel] != offsets[pixel - 1] + 1 {
            (starts[count], count) = (pixel, count + 1);
        }
    }
    let reach = offsets.iter().fold(0, |furthest, &offset| offset.max(furthest)) + S::LANES;
    let has_runs = 2 * count <= offsets.len();
    isa.vectorize(
        #[inline(always)]
        || {
            for (row, &term) in terms.iter().enumerate() {
                let (from, to) = (&elements[term..], &mut packed[row * lanes..]);
                if has_runs && reach <= from.len() && row + 1 < terms.len() {
                    for &pixel in &starts[..count] {
                        isa.store(&mut to[place(pixel)..], T::load(isa, &from[offsets[pixel]..]));
                    }
                } else {
                    for (pixel, &offset) in offsets.iter().enumerate() {
                        to[place(pixel)] = from[offset].widen();
                    }
                }
                // Stale numbers might be subnormal, and slow.
                let unused = offsets.len().next_multiple_of(lanes) - offsets.len();
                if unused > 0 {
                    to[place(offsets.len())..][..unused].fill(0.0);
                }
            }
        },
    );
}
