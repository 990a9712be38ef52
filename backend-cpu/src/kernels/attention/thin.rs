//! Attention of a few rows, past which the keys and values stream in their stored type.

use super::{Block, ScoreFunction, add_bias};
use crate::kernels::softmax::{Softmax, scale};
use crate::kernels::stream::{self, FEW_ROWS, Rows};
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Isa, MAX_LANES};

/// The quantised keys that are decoded at a time, which stay in the first cache.
const DECODED_KEYS: usize = 16;
/// The keys whose scores are held at a time.
const KEYS: usize = 256;

/// Visits runs of keys, each with its start. Quantised ones pass through `decoded`.
#[inline(always)]
fn as_floats<'a, S: Isa>(
    isa: S,
    runs: impl Iterator<Item = (usize, Matrix<'a>)>,
    decoded: &mut [f32],
    mut visit: impl FnMut(usize, Matrix<'_>),
) {
    for (start, run) in runs {
        if !run.dtype().is_quantized() {
            visit(start, run);
            continue;
        }
        let width = run.columns();
        for part in blocks(0..run.rows(), DECODED_KEYS) {
            run.narrow(part.clone(), 0..width).read(isa, decoded, width);
            visit(start + part.start, Matrix::of(decoded, [part.len(), width], width));
        }
    }
}

pub fn attend<S: Isa>(isa: S, block: &Block<'_>, mut workspace: Workspace<'_>) {
    let (rows, width) = (block.rows.len(), block.width());
    let stride = width.next_multiple_of(MAX_LANES);
    let (queries, sums) = (workspace.take(rows * stride), workspace.take(rows * stride));
    let (scores, terms) = (workspace.take(rows * KEYS), workspace.take(KEYS));
    let decoded = workspace.take(DECODED_KEYS * stride);
    let mut function = block.score.map(|own| ScoreFunction::new(own, KEYS, &mut workspace));
    let mut softmaxes = [Softmax::EMPTY; FEW_ROWS];
    block.read_queries(isa, block.rows.clone(), queries, stride);
    sums.fill(0.0);

    for keys in blocks(block.keys.clone(), KEYS) {
        scores.fill(0.0);
        as_floats(isa, block.runs(block.k, keys.clone()), decoded, |start, run| {
            let out = Rows { values: &mut scores[start..], stride: KEYS };
            stream::dots(isa, Rows { values: &*queries, stride }, rows, run, out);
        });
        for (index, row) in block.rows.clone().enumerate() {
            // Masking up to a whole vector spares the loops their scalar ends.
            let scores = &mut scores[index * KEYS..][..keys.len().next_multiple_of(MAX_LANES)];
            if let Some(function) = &mut function {
                function.apply(isa, scores);
            }
            if let Some(bias) = &block.step.bias {
                block.read_bias(isa, bias, row, keys.clone(), terms);
                add_bias(isa, scores, terms);
            }
            let shown = block.shown(row, &keys);
            scores[..shown.start].fill(f32::NEG_INFINITY);
            scores[shown.end..].fill(f32::NEG_INFINITY);
            let shrink = softmaxes[index].absorb(isa, scores);
            scale(isa, &mut sums[index * stride..][..width], shrink);
        }
        as_floats(isa, block.runs(block.v, keys), decoded, |start, run| {
            let x = Rows { values: &scores[start..], stride: KEYS };
            stream::combine(isa, x, rows, run, Rows { values: &mut *sums, stride });
        });
    }

    for ((row, sums), softmax) in block.rows.clone().zip(sums.chunks_mut(stride)).zip(softmaxes) {
        block.finish(isa, row, sums, softmax);
    }
}
