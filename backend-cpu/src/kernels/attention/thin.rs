//! Attention of a few rows, past which the keys and values stream in their stored type.

use super::{Block, ScoreFunction, add_bias};
use crate::kernels::softmax::{Softmax, scale};
use crate::kernels::stream::{self, FEW_ROWS, Rows};
use crate::kernels::{Workspace, blocks};
use crate::simd::{Isa, MAX_LANES};

/// The keys whose scores are held at a time.
const KEYS: usize = 256;

pub fn attend<S: Isa>(isa: S, block: &Block<'_>, mut workspace: Workspace<'_>) {
    let (rows, width) = (block.rows.len(), block.width());
    let stride = width.next_multiple_of(MAX_LANES);
    let (queries, sums) = (workspace.take(rows * stride), workspace.take(rows * stride));
    let (scores, terms) = (workspace.take(rows * KEYS), workspace.take(KEYS));
    let mut function = block.score.map(|own| ScoreFunction::new(own, KEYS, &mut workspace));
    let mut softmaxes = [Softmax::EMPTY; FEW_ROWS];
    block.read_queries(isa, block.rows.clone(), queries, stride);
    sums.fill(0.0);

    for keys in blocks(block.keys.clone(), KEYS) {
        scores.fill(0.0);
        let (x, out) =
            (Rows { values: &*queries, stride }, Rows { values: &mut *scores, stride: KEYS });
        stream::dots(isa, x, rows, block.k.narrow(keys.clone(), 0..width), out);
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
        let (x, out) =
            (Rows { values: &*scores, stride: KEYS }, Rows { values: &mut *sums, stride });
        stream::combine(isa, x, rows, block.v.narrow(keys, 0..width), out);
    }

    for ((row, sums), softmax) in block.rows.clone().zip(sums.chunks_mut(stride)).zip(softmaxes) {
        block.finish(isa, row, sums, softmax);
    }
}
