//! A block of a product with many rows of x.
//!
//! Vectors run along the rows of x, which is packed into transposed panels that stay in L2. The
//! weights, which are the larger side and arrive contiguous along k, then need no transposing: a
//! strip of them is converted into L1, and its elements are broadcast against every panel.

use std::ops::Range;

use super::Block;
use crate::kernels::expr::Epilogue;
use crate::kernels::tile::{self, Shape, for_shape, panel_width, tile_rows};
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Isa, MAX_LANES};

/// The most rows of x in a block.
pub const HEIGHT: usize = 256;

/// The most rows of weights in a block, the gate's included.
const WIDTH: usize = 384;

/// The most elements along k that are packed at a time.
pub const DEPTH: usize = 256;

/// The floats from one row of a strip to the next, padded to spread them over the cache's sets.
const STRIP_STRIDE: usize = DEPTH + MAX_LANES;

/// The rows and columns of a block, for about this many tasks.
pub fn block_shape<S: Isa>([m, n]: [usize; 2], matrices: usize, tasks: usize) -> [usize; 2] {
    let mut pieces = [m.div_ceil(HEIGHT), n.div_ceil(WIDTH / matrices)];
    let shape = |[down, across]: [usize; 2]| {
        [
            m.div_ceil(down).next_multiple_of(panel_width::<S>()),
            n.div_ceil(across).next_multiple_of(tile_rows::<S>()),
        ]
    };
    // A square block packs and converts the least for its work.
    while pieces[0] * pieces[1] < tasks {
        let [height, width] = shape(pieces);
        let down = height > panel_width::<S>() && height > width * matrices;
        pieces[usize::from(!down)] += 1;
    }
    shape(pieces)
}

pub(super) fn multiply<S: Isa>(
    isa: S,
    block: &Block<'_>,
    epilogue: &mut Option<Epilogue<'_>>,
    mut workspace: Workspace<'_>,
) {
    let (m, lanes) = (block.x.rows(), panel_width::<S>());
    let factors = workspace.take(m.next_multiple_of(lanes));
    factors.fill(0.0);
    block.norm_factors(isa, factors, workspace.lend());
    let pack = |depth: &Range<usize>, packed: &mut [f32], workspace: Workspace<'_>| {
        pack(isa, block, depth, factors, packed, workspace);
    };
    let (sums, size) = sum_products(isa, m, block.weights(), pack, &mut workspace);
    for (rows, sums) in blocks(0..m, lanes).zip(sums.chunks_mut(size)) {
        let (sums, gates) = sums.split_at_mut(size / block.weights().count());
        let mut workspace = workspace.lend();
        let sums = block.apply_gate(isa, epilogue, sums, gates, &mut workspace);
        unpack(isa, block, epilogue, rows, sums, workspace.lend());
    }
}

/// Multiplies `m` rows by some weights of one shape. `pack` transposes a range of their columns into
/// panels. For each of those it gives a panel of sums, with a row for each row of each weight, and
/// it tells the size of one.
fn sum_products<'a, 'w, S: Isa>(
    isa: S,
    m: usize,
    weights: impl Iterator<Item = Matrix<'a>> + Clone,
    pack: impl Fn(&Range<usize>, &mut [f32], Workspace<'_>),
    workspace: &mut Workspace<'w>,
) -> (&'w mut [f32], usize) {
    let [n, k] = weights.clone().next().map_or([0; 2], |first| [first.rows(), first.columns()]);
    let (lanes, strip_rows) = (panel_width::<S>(), tile_rows::<S>());
    let (panels, padded) = (m.div_ceil(lanes), n.next_multiple_of(strip_rows));
    let panel_sums = weights.clone().count() * padded * lanes;
    let (sums, mut workspace) = (workspace.take(panels * panel_sums), workspace.lend());
    let packed = workspace.take(panels * DEPTH * lanes);
    let strip = workspace.take(strip_rows * STRIP_STRIDE);

    let strips = blocks(0..k, DEPTH).flat_map(|depth| {
        weights.clone().enumerate().flat_map(move |(index, weight)| {
            let depth = depth.clone();
            blocks(0..n, strip_rows).map(move |rows| {
                (index * padded + rows.start, depth.clone(), weight.narrow(rows, depth.clone()))
            })
        })
    });
    let mut strips = strips.peekable();
    while let Some((first_row, depth, weights)) = strips.next() {
        let packed = &mut packed[..panels * depth.len() * lanes];
        if first_row == 0 {
            pack(&depth, packed, workspace.lend());
        }
        weights.read(isa, strip, STRIP_STRIDE);
        strip[weights.rows() * STRIP_STRIDE..].fill(0.0);
        let mut ahead = strips.peek().map(|next| next.2).filter(|next| next.has_contiguous_rows());
        for (index, panel) in packed.chunks(depth.len() * lanes).enumerate() {
            let sums = &mut sums[index * panel_sums + first_row * lanes..];
            let kernel = for_shape!(multiply_strip::<S>, weights.rows(), m - index * lanes);
            kernel(isa, strip, panel, ahead.take(), depth.start > 0, sums);
        }
    }
    (sums, panel_sums)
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
        || {
            tile::multiply::<S, T>(isa, (strip, [STRIP_STRIDE, 1]), panel, ahead, accumulate, sums);
        },
    );
}

/// Transposes the normalised columns `depth` of x into panels.
fn pack<S: Isa>(
    isa: S,
    block: &Block<'_>,
    depth: &Range<usize>,
    factors: &[f32],
    packed: &mut [f32],
    mut workspace: Workspace<'_>,
) {
    let lanes = panel_width::<S>();
    let weights = workspace.take(depth.len());
    let weights = block.norm.map(|(weight, _)| &*weight.narrow(depth.clone()).read(isa, weights));
    for (rows, panel) in
        blocks(0..block.x.rows(), lanes).zip(packed.chunks_mut(depth.len() * lanes))
    {
        if rows.len() < lanes {
            panel.fill(0.0);
        }
        block.x.narrow(rows.clone(), depth.clone()).transposed().read(isa, panel, lanes);
        let Some(weights) = weights else { continue };
        isa.vectorize(
            #[inline(always)]
            || {
                let lanes = S::LANES;
                let factors =
                    [isa.load(&factors[rows.start..]), isa.load(&factors[rows.start + lanes..])];
                for (values, &weight) in panel.chunks_exact_mut(2 * lanes).zip(weights) {
                    for (values, factors) in values.chunks_exact_mut(lanes).zip(factors) {
                        let scaled = isa.mul(isa.load(values), factors);
                        isa.store(values, isa.mul(scaled, isa.splat(weight)));
                    }
                }
            },
        );
    }
}

/// Writes a panel of sums to these rows of the output.
fn unpack<S: Isa>(
    isa: S,
    block: &Block<'_>,
    epilogue: &mut Option<Epilogue<'_>>,
    rows: Range<usize>,
    sums: &mut [f32],
    mut workspace: Workspace<'_>,
) {
    let (n, lanes) = (block.out.columns(), panel_width::<S>());
    let is_plain = block.addend.is_none() && (epilogue.is_none() || block.gate.is_some());
    if is_plain && (!block.out.has_contiguous_rows() || rows.len().min(n) >= S::LANES) {
        return block.out.narrow(rows, 0..n).transposed().write(isa, sums, lanes);
    }
    let stride = n.next_multiple_of(MAX_LANES);
    let transposed = workspace.take(lanes * stride);
    let used = rows.len().next_multiple_of(S::LANES);
    Matrix::of(sums, [n, used], lanes).transposed().read(isa, transposed, stride);
    for (row, sums) in rows.zip(transposed.chunks_mut(stride)) {
        block.store(isa, epilogue, row, sums, workspace.lend());
    }
}
