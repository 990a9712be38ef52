//! The microkernel that multiplies in f32.

use super::tiled::{Microkernel, Rows};
use crate::kernels::Workspace;
use crate::kernels::tile::{self, Shape, for_shape, panel_width, tile_rows};
use crate::operand::Matrix;
use crate::simd::{Isa, MAX_LANES};

const DEPTH: usize = 256;

/// The floats from one row of a strip to the next, padded to spread them over the cache's sets.
const STRIDE: usize = DEPTH + MAX_LANES;

#[derive(Clone, Copy)]
pub struct Floats<S>(pub S);

impl<S: Isa> Microkernel for Floats<S> {
    const DEPTH: usize = DEPTH;
    const ROWS: usize = tile_rows::<S>();
    const STRIP: usize = Self::ROWS * STRIDE;

    fn panel_len(depth: usize) -> usize {
        depth * panel_width::<S>()
    }

    fn pack(self, x: Rows<'_>, panel: &mut [f32], _: Workspace<'_>) {
        x.transpose(self.0, panel);
    }

    fn read_strip(self, weights: Matrix<'_>, strip: &mut [f32], _: Workspace<'_>) {
        weights.read(self.0, strip, STRIDE);
        strip[weights.rows() * STRIDE..].fill(0.0);
    }

    fn multiply<'p>(
        self,
        strip: &[f32],
        panels: impl ExactSizeIterator<Item = (&'p [f32], &'p mut [f32])>,
        [rows, lanes]: [usize; 2],
        mut ahead: Option<Matrix<'_>>,
        accumulate: bool,
    ) {
        for (index, (panel, sums)) in panels.enumerate() {
            let kernel = for_shape!(multiply_strip::<S>, rows, lanes - index * panel_width::<S>());
            kernel(self.0, strip, panel, ahead.take(), accumulate, sums);
        }
    }
}

#[inline(never)]
fn multiply_strip<S: Isa, T: Shape<S>>(
    isa: S,
    strip: &[f32],
    panel: &[f32],
    ahead: Option<Matrix<'_>>,
    accumulate: bool,
    sums: &mut [f32],
) {
    isa.vectorize(
        #[inline(always)]
        || tile::multiply::<S, T>(isa, (strip, [STRIDE, 1]), panel, ahead, accumulate, sums),
    );
}
