//! Products of blocks that were converted to f32 beforehand, and are used many times.
//!
//! One side is a panel, whose rows are two vectors wide. The elements of the other are broadcast.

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

/// As many sums as the registers hold.
pub struct Full;

impl<S: Isa> Shape<S> for Full {}

/// For a panel of which only the first vector matters.
pub struct Narrow;

impl<S: Isa> Shape<S> for Narrow {
    const VECTORS: usize = 1;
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
    (scalars, strides): (&[f32], [usize; 2]),
    panel: &[f32],
    ahead: Option<Matrix<'_>>,
    accumulate: bool,
    out: &mut [f32],
) {
    let width = panel_width::<S>();
    let depth = panel.len() / width;
    assert!(depth > 0 && (T::ROWS - 1) * strides[0] + (depth - 1) * strides[1] < scalars.len());
    let out = &mut out[..T::ROWS * width];
    let mut sums = [[isa.splat(0.0); 2]; MAX_ROWS];
    let mut column = scalars.as_ptr();
    for (k, lanes) in panel.chunks_exact(width).enumerate() {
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
    unroll!(j in ..T::ROWS => {
        unroll!(i in ..T::VECTORS => {
            let out = &mut out[j * width + i * S::LANES..];
            let sum = if accumulate { isa.add(isa.load(out), sums[j][i]) } else { sums[j][i] };
            isa.store(out, sum);
        });
    });
}
