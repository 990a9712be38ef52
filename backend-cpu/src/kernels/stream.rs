//! Products of a few rows of f32 with a matrix that streams from memory once, in its stored type.

use super::blocks;
use crate::operand::Matrix;
use crate::simd::{Float, Isa, LINE, MAX_LANES, prefetch, unroll, with_float};

/// The most rows for which streaming a matrix is faster than tiles.
pub const FEW_ROWS: usize = 8;

/// The rows or vectors of a streamed matrix that are in registers at a time.
const STREAMS: usize = 4;

/// How many rows [`combine`] adds before it moves along them.
const COMBINED_ROWS: usize = 16;

/// How far ahead of its use [`dots`] asks for a row.
const PREFETCH_BYTES: usize = 2048;

/// The elements of a matrix that stay in L2 while several groups of rows use them.
const STRIP_ELEMENTS: usize = 1 << 16;

/// Rows of f32 in a task's workspace.
pub struct Rows<T> {
    pub values: T,
    pub stride: usize,
}

/// How many rows of f32 have their sums in registers at a time.
const fn group_rows<S: Isa>() -> usize {
    S::REGISTERS / (2 * STREAMS)
}

/// Calls `$function::<S, T, M>` on groups of `M` rows out of `$rows`, for the dtype of `$matrix`.
macro_rules! for_row_groups {
    ($function:ident($isa:ident, $x:ident, $rows:ident, $matrix:ident, $out:ident)) => {
        for group in blocks(0..$rows, group_rows::<S>()) {
            let x = Rows { values: &$x.values[group.start * $x.stride..], stride: $x.stride };
            let out = &mut $out.values[group.start * $out.stride..];
            let out = Rows { values: out, stride: $out.stride };
            with_float!($matrix.dtype(), T => match group.len() {
                1 => $function::<S, T, 1>($isa, x, 1, $matrix, out),
                rows @ 3.. if const { group_rows::<S>() > 2 } => {
                    $function::<S, T, 4>($isa, x, rows, $matrix, out)
                }
                _ => $function::<S, T, 2>($isa, x, 2, $matrix, out),
            })
        }
    };
}

/// `out[i, j] += Σ x[i, k] * matrix[j, k]` for `i` below `rows`. The matrix has contiguous rows.
pub fn dots<S: Isa>(
    isa: S,
    x: Rows<&[f32]>,
    rows: usize,
    matrix: Matrix<'_>,
    out: Rows<&mut [f32]>,
) {
    let strip = match rows > group_rows::<S>() {
        true => STRIP_ELEMENTS.div_ceil(matrix.columns()).next_multiple_of(STREAMS),
        false => matrix.rows(),
    };
    for strip in blocks(0..matrix.rows(), strip) {
        let out = Rows { values: &mut out.values[strip.start..], stride: out.stride };
        let matrix = matrix.narrow(strip, 0..matrix.columns());
        for_row_groups!(dots_of(isa, x, rows, matrix, out));
    }
}

#[inline(never)]
fn dots_of<S: Isa, T: Float, const M: usize>(
    isa: S,
    x: Rows<&[f32]>,
    rows: usize,
    matrix: Matrix<'_>,
    out: Rows<&mut [f32]>,
) {
    let (height, depth) = (matrix.rows(), matrix.columns());
    let whole = depth - depth % S::LANES;
    let ahead = match depth * size_of::<T>() {
        row_bytes @ ..PREFETCH_BYTES => (PREFETCH_BYTES / row_bytes).wrapping_mul(matrix.pitch()),
        _ => PREFETCH_BYTES,
    };
    // Rows past the end, of `x` or of the matrix, repeat the last one, and their sums are dropped.
    let xs: [&[f32]; M] = std::array::from_fn(|i| &x.values[i.min(rows - 1) * x.stride..][..depth]);
    // Each stream reads its own quarter of the rows in order, which the hardware follows best.
    let quarter = height.div_ceil(STREAMS);
    isa.vectorize(
        #[inline(always)]
        move || {
            for step in 0..quarter {
                let mut streams: [&[T]; STREAMS] = [&[]; STREAMS];
                unroll!(j in ..STREAMS => {
                    streams[j] = matrix.row((j * quarter + step).min(height - 1)).as_slice();
                });
                let mut sums = [[isa.splat(0.0); STREAMS]; M];
                for k in (0..whole).step_by(S::LANES) {
                    unroll!(j in ..STREAMS => {
                        // SAFETY: `k + LANES <= whole`, and every row is at least that long.
                        let lanes = unsafe { streams[j].get_unchecked(k..k + S::LANES) };
                        if (k * size_of::<T>()).is_multiple_of(LINE) {
                            prefetch(lanes.as_ptr().cast::<u8>().wrapping_add(ahead));
                        }
                        let lanes = T::load(isa, lanes);
                        unroll!(i in ..M => {
                            // SAFETY: as above.
                            let x = isa.load(unsafe { xs[i].get_unchecked(k..k + S::LANES) });
                            sums[i][j] = isa.mul_add(x, lanes, sums[i][j]);
                        });
                    });
                }
                let mut totals = [[0.0; STREAMS]; M];
                unroll!(i in ..M => { totals[i] = isa.sums(sums[i]) });
                for (i, totals) in totals.iter().enumerate().take(rows) {
                    let out = &mut out.values[i * out.stride..][..height];
                    unroll!(j in ..STREAMS => {
                        if let Some(out) = out.get_mut(j * quarter + step) {
                            let rest = xs[i][whole..].iter().zip(&streams[j][whole..]);
                            *out += rest.fold(totals[j], |sum, (x, value)| sum + x * value.widen());
                        }
                    });
                }
            }
        },
    );
}

/// `out[i, j] += Σ x[i, k] * matrix[k, j]` for `i` below `rows`. The matrix has contiguous rows.
pub fn combine<S: Isa>(
    isa: S,
    x: Rows<&[f32]>,
    rows: usize,
    matrix: Matrix<'_>,
    out: Rows<&mut [f32]>,
) {
    // Short rows are one stream anyway.
    let together =
        if matrix.columns() < STREAMS * S::LANES { 16 * COMBINED_ROWS } else { COMBINED_ROWS };
    for strip in blocks(0..matrix.rows(), together) {
        let x = Rows { values: &x.values[strip.start..], stride: x.stride };
        let matrix = matrix.narrow(strip, 0..matrix.columns());
        for_row_groups!(combine_of(isa, x, rows, matrix, out));
    }
}

#[inline(never)]
fn combine_of<S: Isa, T: Float, const M: usize>(
    isa: S,
    x: Rows<&[f32]>,
    rows: usize,
    matrix: Matrix<'_>,
    mut out: Rows<&mut [f32]>,
) {
    let (depth, columns) = (matrix.rows(), matrix.columns());
    let xs: [&[f32]; M] = std::array::from_fn(|i| &x.values[i.min(rows - 1) * x.stride..][..depth]);
    isa.vectorize(
        #[inline(always)]
        || {
            let mut left = 0;
            while left + STREAMS * S::LANES <= columns {
                combine_vectors::<S, T, M, STREAMS>(isa, xs, rows, matrix, left, &mut out);
                left += STREAMS * S::LANES;
            }
            while left + S::LANES <= columns {
                combine_vectors::<S, T, M, 1>(isa, xs, rows, matrix, left, &mut out);
                left += S::LANES;
            }
            if left < columns {
                combine_rest::<S, T, M>(isa, xs, rows, matrix, left, &mut out);
            }
        },
    );
}

/// [`combine`] for the columns from `left`, which are fewer than a vector. Its other lanes hold what follows them.
#[inline(always)]
fn combine_rest<S: Isa, T: Float, const M: usize>(
    isa: S,
    xs: [&[f32]; M],
    rows: usize,
    matrix: Matrix<'_>,
    left: usize,
    out: &mut Rows<&mut [f32]>,
) {
    let ((values, pitch), len) = (matrix.span::<T>(), matrix.columns() - left);
    let mut sums = [isa.splat(0.0); M];
    for k in 0..matrix.rows() {
        let (row, mut last) = (&values[k * pitch + left..], [0.0; MAX_LANES]);
        let lanes = if row.len() >= S::LANES {
            T::load(isa, row)
        } else {
            last.iter_mut().zip(row).for_each(|(to, value)| *to = value.widen());
            isa.load(&last)
        };
        unroll!(i in ..M => { sums[i] = isa.mul_add(isa.splat(xs[i][k]), lanes, sums[i]) });
    }
    for (i, sums) in sums.iter().enumerate().take(rows) {
        let sums: &[f32] = bytemuck::cast_slice(std::slice::from_ref(sums));
        let out = out.values[i * out.stride + left..][..len].iter_mut();
        out.zip(sums).for_each(|(out, sum)| *out += sum);
    }
}

/// [`combine`] for the `VECTORS` vectors of columns from `left`.
#[inline(always)]
fn combine_vectors<S: Isa, T: Float, const M: usize, const VECTORS: usize>(
    isa: S,
    xs: [&[f32]; M],
    rows: usize,
    matrix: Matrix<'_>,
    left: usize,
    out: &mut Rows<&mut [f32]>,
) {
    let ahead = COMBINED_ROWS.wrapping_mul(matrix.pitch());
    let mut sums = [[isa.splat(0.0); VECTORS]; M];
    let matrix = matrix.narrow(0..matrix.rows(), left..left + VECTORS * S::LANES);
    for (k, row) in (0..matrix.rows()).map(|k| matrix.row(k).as_slice::<T>()).enumerate() {
        unroll!(j in ..VECTORS => {
            let lanes = &row[j * S::LANES..];
            if (j * S::LANES * size_of::<T>()).is_multiple_of(LINE) {
                prefetch(lanes.as_ptr().cast::<u8>().wrapping_add(ahead));
            }
            let lanes = T::load(isa, lanes);
            unroll!(i in ..M => {
                sums[i][j] = isa.mul_add(isa.splat(xs[i][k]), lanes, sums[i][j]);
            });
        });
    }
    unroll!(i in ..M => {
        if i < rows {
            let out = &mut out.values[i * out.stride + left..][..VECTORS * S::LANES];
            unroll!(j in ..VECTORS => {
                let out = &mut out[j * S::LANES..];
                isa.store(out, isa.add(isa.load(out), sums[i][j]));
            });
        }
    });
}
