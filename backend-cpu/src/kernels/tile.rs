//! Products of blocks that were converted to f32 beforehand, and are used many times.
//!
//! One side is a panel, whose rows are two vectors wide. The elements of the other are broadcast.

use std::ops::Range;

use crate::operand::Matrix;
use crate::simd::{Isa, LINE, unroll};

const MAX_ROWS: usize = 12;

/// The floats in one row of a panel.
pub const fn panel_width<S: Isa>() -> usize {
    2 * S::LANES
}

/// The most rows of a tile whose sums and operands all fit in registers.
pub const fn tile_rows<S: Isa>() -> usize {
    MAX_ROWS * S::REGISTERS / 32
}

/// The size of a tile.
pub trait Shape<S: Isa> {
    const ROWS: usize = tile_rows::<S>();
    /// How many of the panel's two vectors are used.
    const VECTORS: usize = 2;
}

/// So many thirds of the most rows, by so many vectors.
pub struct Part<const THIRDS: usize, const VECTORS: usize>;

impl<S: Isa, const THIRDS: usize, const VECTORS: usize> Shape<S> for Part<THIRDS, VECTORS> {
    const ROWS: usize = tile_rows::<S>() / 3 * THIRDS;
    const VECTORS: usize = VECTORS;
}

/// As many sums as the registers hold.
pub type Full = Part<3, 2>;

/// The instance of a kernel for the least [`Part`] that has so many rows and lanes.
macro_rules! for_shape {
    ($kernel:ident::<$S:ident>, $rows:expr, $lanes:expr) => {{
        use $crate::kernels::tile::{Part, tile_rows};
        match ((3 * $rows).div_ceil(tile_rows::<$S>()), $lanes > $S::LANES) {
            (1, false) => $kernel::<$S, Part<1, 1>>,
            (1, true) => $kernel::<$S, Part<1, 2>>,
            (2, false) => $kernel::<$S, Part<2, 1>>,
            (2, true) => $kernel::<$S, Part<2, 2>>,
            (_, false) => $kernel::<$S, Part<3, 1>>,
            (_, true) => $kernel::<$S, Part<3, 2>>,
        }
    }};
}
pub(super) use for_shape;

/// `0..lanes` as the panels that use both their vectors, and a last one that does not.
pub fn by_vectors<S: Isa>(lanes: usize) -> impl Iterator<Item = Range<usize>> {
    let wide = (lanes + S::LANES - 1) / panel_width::<S>() * panel_width::<S>();
    [0..wide.min(lanes), wide..lanes].into_iter().filter(|part| !part.is_empty())
}

/// A power of two of rows, for a side that is short and likely a multiple of that.
pub struct Short;

impl<S: Isa> Shape<S> for Short {
    const ROWS: usize = 1 << tile_rows::<S>().ilog2();
}

/// Writes `Σ scalars[j, k] * panel[k, i]` to `out[j, i]`, a panel, or adds it if `accumulate`.
/// `scalars` has these strides along `j` and `k`. Meanwhile it prefetches `ahead`, a block with as
/// many columns as there are values of `k`.
#[inline(always)]
pub fn multiply<S: Isa, T: Shape<S>>(
    isa: S,
    scalars: (&[f32], [usize; 2]),
    panel: &[f32],
    ahead: Option<Matrix<'_>>,
    accumulate: bool,
    out: &mut [f32],
) {
    let width = panel_width::<S>();
    multiply_rows::<S, T>(isa, scalars, panel.chunks_exact(width), ahead, accumulate, (out, width));
}

/// The same, where the rows of the panel lie anywhere, and those of `out` are `stride` apart.
#[inline(always)]
pub fn multiply_rows<'p, S: Isa, T: Shape<S>>(
    isa: S,
    (scalars, strides): (&[f32], [usize; 2]),
    panel: impl ExactSizeIterator<Item = &'p [f32]>,
    ahead: Option<Matrix<'_>>,
    accumulate: bool,
    (out, stride): (&mut [f32], usize),
) {
    let depth = panel.len();
    assert!(depth > 0 && (T::ROWS - 1) * strides[0] + (depth - 1) * strides[1] < scalars.len());
    let mut sums = [[isa.splat(0.0); 2]; MAX_ROWS];
    let mut column = scalars.as_ptr();
    for (k, lanes) in (0..depth).zip(panel) {
        if let Some(ahead) = ahead.filter(|_| k.is_multiple_of(LINE / size_of::<f32>())) {
            ahead.prefetch_column(k);
        }
        let lanes = [isa.load(lanes), isa.load(&lanes[S::LANES..])];
        unroll!(j in ..T::ROWS => {
            // SAFETY: the assertion above covers the last row and the last column.
            let scalar = isa.splat(unsafe { *column.wrapping_add(j * strides[0]) });
            unroll!(i in ..T::VECTORS => {
                sums[j][i] = isa.mul_add(scalar, lanes[i], sums[j][i]);
            });
        });
        column = column.wrapping_add(strides[1]);
    }
    let out = &mut out[..(T::ROWS - 1) * stride + T::VECTORS * S::LANES];
    unroll!(j in ..T::ROWS => {
        unroll!(i in ..T::VECTORS => {
            // SAFETY: `out` ends with the last vector of the last row.
            let out = unsafe { out.get_unchecked_mut(j * stride + i * S::LANES..).get_unchecked_mut(..S::LANES) };
            let sum = if accumulate { isa.add(isa.load(out), sums[j][i]) } else { sums[j][i] };
            isa.store(out, sum);
        });
    });
}
