//! A block of a product with a few rows of x, which stay in the cache while the weights stream by.

use super::{Block, quantized};
use crate::kernels::expr::Epilogue;
use crate::kernels::stream::{self, FEW_ROWS, Rows};
use crate::kernels::{Workspace, blocks, norm};
use crate::simd::{Isa, MAX_LANES};

/// The most columns in a block.
const WIDTH: usize = 1024;

/// The most elements of a row of x that are converted at a time.
const DEPTH: usize = 1 << 14;

/// The columns of a block, for about this many tasks.
pub fn block_width(n: usize, tasks: usize) -> usize {
    n.div_ceil(tasks).next_multiple_of(MAX_LANES).min(WIDTH)
}

pub fn multiply<S: Isa>(
    isa: S,
    block: &Block<'_>,
    epilogue: &mut Option<Epilogue<'_>>,
    mut workspace: Workspace<'_>,
) {
    let (m, n, k) = (block.x.rows(), block.out.columns(), block.x.columns());
    let stride = k.min(DEPTH).next_multiple_of(MAX_LANES);
    let (x, norm_weights) = (workspace.take(m * stride), workspace.take(stride));
    let sums = workspace.take(block.weights().count() * m * n);
    sums.fill(0.0);
    let mut factors = [1.0; FEW_ROWS];
    block.norm_factors(isa, &mut factors, workspace.lend());

    for depth in blocks(0..k, DEPTH) {
        block.x.narrow(0..m, depth.clone()).read(isa, x, stride);
        if let Some((weight, _)) = block.norm {
            let weights = weight.narrow(depth.clone()).read(isa, norm_weights);
            for (row, factor) in x.chunks_mut(stride).zip(factors) {
                norm::apply(isa, row, factor, weights);
            }
        }
        for (weight, sums) in block.weights().zip(sums.chunks_mut(m * n)) {
            let weight = weight.narrow(0..n, depth.clone());
            let (x, sums) = (Rows { values: &*x, stride }, Rows { values: sums, stride: n });
            match weight.has_contiguous_rows() {
                _ if weight.dtype().is_quantized() => {
                    quantized::dots(isa, x, m, weight, sums, workspace.lend());
                }
                true => stream::dots(isa, x, m, weight, sums),
                false => stream::combine(isa, x, m, weight.transposed(), sums),
            }
        }
    }

    let (sums, gates) = sums.split_at_mut(m * n);
    let sums = block.apply_gate(isa, epilogue, sums, gates, &mut workspace);
    for (row, sums) in sums.chunks_mut(n).enumerate() {
        block.store(isa, epilogue, row, sums, workspace.lend());
    }
}
