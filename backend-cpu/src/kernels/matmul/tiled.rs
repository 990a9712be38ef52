//! A block of a product with many rows of x.
//!
//! Vectors run along the rows of x, which is packed into transposed panels that stay in L2. The
//! weights, which are the larger side and arrive contiguous along k, then need no transposing: a
//! strip of them is converted into L1, and its elements are broadcast against every panel.

use std::ops::Range;

use super::Block;
use crate::kernels::expr::Epilogue;
use crate::kernels::tile::panel_width;
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Isa, MAX_LANES};

/// The most rows of x in a block.
const HEIGHT: usize = 256;

/// The most rows of weights in a block, the gate's included.
const WIDTH: usize = 384;

/// A strip of fewer rows than a vector cannot be transposed in vectors. So weights that are contiguous
/// along n are transposed so many rows at a time, which are whole strips and whole cache lines.
const STAGED: usize = 48;

/// Multiplies a strip by a panel, which it holds in a form of its own.
pub(super) trait Microkernel: Copy {
    /// The most elements along k that are packed at a time.
    const DEPTH: usize;
    /// The rows of a strip, and its floats.
    const ROWS: usize;
    const STRIP: usize;

    /// The floats of a panel of this depth.
    fn panel_len(depth: usize) -> usize;

    /// Fills a panel from [`Rows`].
    fn pack(self, x: Rows<'_>, panel: &mut [f32], workspace: Workspace<'_>);

    fn read_strip(self, weights: Matrix<'_>, strip: &mut [f32], workspace: Workspace<'_>);

    /// Writes or adds a panel of sums for each panel, at so many floats from one another. The strip has
    /// `shape[0]` rows, and the panels `shape[1]` in all. Meanwhile it prefetches `ahead`.
    fn multiply<'p>(
        self,
        strip: &[f32],
        panels: impl ExactSizeIterator<Item = (&'p [f32], &'p mut [f32])>,
        shape: [usize; 2],
        ahead: Option<Matrix<'_>>,
        accumulate: bool,
    );
}

/// The part of x that makes one panel.
pub(super) struct Rows<'a> {
    pub x: Matrix<'a>,
    /// The norm's weight for each column, and its factor for each row of a whole panel.
    pub norm: Option<[&'a [f32]; 2]>,
}

impl Rows<'_> {
    /// Transposes the normalised rows into a panel of f32.
    pub fn transpose<S: Isa>(&self, isa: S, panel: &mut [f32]) {
        if self.x.rows() < panel_width::<S>() {
            panel.fill(0.0);
        }
        self.x.transposed().read(isa, panel, panel_width::<S>());
        let Some([weights, factors]) = self.norm else { return };
        isa.vectorize(
            #[inline(always)]
            || {
                let factors = [isa.load(factors), isa.load(&factors[S::LANES..])];
                for (values, &weight) in panel.chunks_exact_mut(2 * S::LANES).zip(weights) {
                    for (values, factors) in values.chunks_exact_mut(S::LANES).zip(factors) {
                        let scaled = isa.mul(isa.load(values), factors);
                        isa.store(values, isa.mul(scaled, isa.splat(weight)));
                    }
                }
            },
        );
    }
}

/// The rows and columns of a block, for about this many tasks and strips of so many rows.
pub fn block_shape<S: Isa>(
    [m, n]: [usize; 2],
    matrices: usize,
    tasks: usize,
    strip: usize,
) -> [usize; 2] {
    let mut pieces = [m.div_ceil(HEIGHT), n.div_ceil(WIDTH / matrices)];
    let shape = |[down, across]: [usize; 2]| {
        [
            m.div_ceil(down).next_multiple_of(panel_width::<S>()),
            n.div_ceil(across).next_multiple_of(strip),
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

pub(super) fn multiply<S: Isa, K: Microkernel>(
    isa: S,
    kernel: K,
    block: &Block<'_>,
    epilogue: &mut Option<Epilogue<'_>>,
    mut workspace: Workspace<'_>,
) {
    let (m, lanes, matrices) = (block.x.rows(), panel_width::<S>(), block.weights().count());
    // Each panel has a row of sums for each row of each weight.
    let size = matrices * block.weight.rows().next_multiple_of(K::ROWS) * lanes;
    let sums = workspace.take(m.div_ceil(lanes) * size);
    sum_products(isa, kernel, block, sums, workspace.lend());
    for (rows, sums) in blocks(0..m, lanes).zip(sums.chunks_mut(size)) {
        let (sums, gates) = sums.split_at_mut(size / matrices);
        let mut workspace = workspace.lend();
        let sums = block.apply_gate(isa, epilogue, sums, gates, &mut workspace);
        unpack(isa, block, epilogue, rows, sums, workspace.lend());
    }
}

fn sum_products<S: Isa, K: Microkernel>(
    isa: S,
    kernel: K,
    block: &Block<'_>,
    sums: &mut [f32],
    mut workspace: Workspace<'_>,
) {
    let (m, n, k, lanes) =
        (block.x.rows(), block.weight.rows(), block.x.columns(), panel_width::<S>());
    let (panels, padded) = (m.div_ceil(lanes), n.next_multiple_of(K::ROWS));
    let (factors, norm_weights) = (workspace.take(panels * lanes), workspace.take(K::DEPTH));
    factors.fill(0.0);
    block.norm_factors(isa, factors, workspace.lend());
    let (packed, strip) =
        (workspace.take(panels * K::panel_len(K::DEPTH)), workspace.take(K::STRIP));
    let stride = K::DEPTH + MAX_LANES;
    let mut staged = (K::ROWS < S::LANES).then(|| workspace.take(STAGED * stride));

    let strips = blocks(0..k, K::DEPTH).flat_map(|depth| {
        block.weights().enumerate().flat_map(move |(index, weight)| {
            let depth = depth.clone();
            blocks(0..n, K::ROWS).map(move |rows| {
                (index * padded + rows.start, depth.clone(), weight.narrow(rows, depth.clone()))
            })
        })
    });
    let mut strips = strips.peekable();
    while let Some((first_row, depth, weights)) = strips.next() {
        let panel_len = K::panel_len(depth.len());
        if first_row == 0 {
            let norm = block
                .norm
                .map(|(weight, _)| &*weight.narrow(depth.clone()).read(isa, norm_weights));
            for (rows, panel) in blocks(0..m, lanes).zip(packed.chunks_mut(panel_len)) {
                let norm = norm.map(|weights| [weights, &factors[rows.start..]]);
                kernel.pack(
                    Rows { x: block.x.narrow(rows, depth.clone()), norm },
                    panel,
                    workspace.lend(),
                );
            }
        }
        let weights = match staged.as_deref_mut().filter(|_| !weights.has_contiguous_rows()) {
            Some(staged) => {
                let (weight, first) = (block.weights().nth(first_row / padded), first_row % padded);
                let skipped = first % STAGED;
                if let Some(weight) = weight.filter(|_| skipped == 0) {
                    weight
                        .narrow(first..n.min(first + STAGED), depth.clone())
                        .read(isa, staged, stride);
                }
                Matrix::of(&mut staged[skipped * stride..], [weights.rows(), depth.len()], stride)
            }
            None => weights,
        };
        kernel.read_strip(weights, strip, workspace.lend());
        let ahead = strips.peek().map(|next| next.2).filter(|next| next.has_contiguous_rows());
        let size = sums.len() / panels;
        let sums = sums.chunks_mut(size).map(|sums| &mut sums[first_row * lanes..]);
        kernel.multiply(
            strip,
            packed.chunks(panel_len).zip(sums),
            [weights.rows(), m],
            ahead,
            depth.start > 0,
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
