//! Products of a few rows of f32 with quantised weights, which stream from memory once.

use crate::kernels::stream::{self, Rows};
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::blocks::{Format, decode, with_format};
use crate::simd::{Isa, LINE, prefetch};

/// The rows and columns of weights that several rows of x share while they are in L1.
const STRIP: [usize; 2] = [4, 1024];

/// How far ahead of its use a block is asked for.
const PREFETCH_BYTES: usize = 2048;

/// As [`stream::dots`].
pub fn dots<S: Isa>(
    isa: S,
    x: Rows<&[f32]>,
    rows: usize,
    weights: Matrix<'_>,
    out: Rows<&mut [f32]>,
    mut workspace: Workspace<'_>,
) {
    if rows == 1 {
        return with_format!(weights.dtype(), F => dot::<S, F>(isa, x.values, weights, out.values));
    }
    let strip = workspace.take(STRIP[0] * STRIP[1]);
    for lines in blocks(0..weights.rows(), STRIP[0]) {
        for depth in blocks(0..weights.columns(), STRIP[1]) {
            weights.narrow(lines.clone(), depth.clone()).read(isa, strip, STRIP[1]);
            let decoded = Matrix::of(strip, [lines.len(), depth.len()], STRIP[1]);
            let x = Rows { values: &x.values[depth.start..], stride: x.stride };
            let out = Rows { values: &mut out.values[lines.start..], stride: out.stride };
            stream::dots(isa, x, rows, decoded, out);
        }
    }
}

/// One row of x meets each weight in a register.
#[inline(never)]
fn dot<S: Isa, F: Format>(isa: S, x: &[f32], weights: Matrix<'_>, out: &mut [f32]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for (row, out) in out[..weights.rows()].iter_mut().enumerate() {
                let mut sums = [isa.splat(0.0); 4];
                let blocks = weights.row(row).blocks().chunks_exact(F::BLOCKS.bytes);
                for (block, x) in blocks.zip(x.chunks_exact(F::BLOCKS.len)) {
                    for line in 0..F::BLOCKS.bytes.div_ceil(LINE) {
                        prefetch(block.as_ptr().wrapping_add(PREFETCH_BYTES + line * LINE));
                    }
                    decode::<S, F>(
                        isa,
                        block,
                        #[inline(always)]
                        |at, vector| {
                            sums[at % 4] =
                                isa.mul_add(isa.load(&x[at * S::LANES..]), vector, sums[at % 4]);
                        },
                    );
                }
                let [a, b, c, d] = isa.sums(sums);
                *out += (a + b) + (c + d);
            }
        },
    );
}
