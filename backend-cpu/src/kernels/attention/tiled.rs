//! Flash attention of many rows.
//!
//! Vectors run along the rows, so queries, scores and sums are all transposed panels. The softmax
//! then needs no sum across lanes, and its weights are already packed for the second product.

use std::ops::Range;

use super::{Block, MAX_WIDTH, ScoreFunction, add_bias};
use crate::kernels::softmax::Softmax;
use crate::kernels::tile::{self, Full, Shape, Short, panel_width, tile_rows};
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Isa, MAX_LANES, math};

/// The most rows in a block.
pub const HEIGHT: usize = 128;

/// The keys that are converted at a time: a whole number of tiles.
const KEYS: usize = 96;

/// The floats from one converted key to the next: a constant, so that a tile needs one pointer.
const KEY_STRIDE: usize = MAX_WIDTH + MAX_LANES;

/// The most floats in one row of a panel.
const MAX_PANEL: usize = 2 * MAX_LANES;

/// The softmax of each row of a panel.
#[derive(Clone, Copy)]
struct Softmaxes {
    max: [f32; MAX_PANEL],
    sum: [f32; MAX_PANEL],
}

pub fn attend<S: Isa>(isa: S, block: &Block<'_>, mut workspace: Workspace<'_>) {
    let (lanes, width) = (panel_width::<S>(), block.width());
    let panels = blocks(block.rows.clone(), lanes);
    let stride = width.next_multiple_of(MAX_LANES);
    let panel_len = stride * lanes;
    let all_panels = block.rows.len().div_ceil(lanes) * panel_len;
    let (queries, sums) = (workspace.take(all_panels), workspace.take(all_panels));
    let (keys, values) =
        (workspace.take(KEYS * KEY_STRIDE), workspace.take(KEYS * (stride + MAX_LANES)));
    let (scores, plain) = (workspace.take(KEYS * lanes), workspace.take(panel_len));
    let (term_rows, terms) = (workspace.take(lanes * KEYS), workspace.take(KEYS * lanes));
    let mut function = block.score.map(|own| ScoreFunction::new(own, KEYS * lanes, &mut workspace));
    if block.step.bias.is_some() {
        term_rows.fill(0.0);
    }
    let empty = Softmaxes { max: [Softmax::EMPTY.max; _], sum: [Softmax::EMPTY.sum; _] };
    let mut softmaxes = [empty; HEIGHT / 8];

    for (rows, queries) in panels.clone().zip(queries.chunks_mut(panel_len)) {
        plain[rows.len() * stride..].fill(0.0);
        block.read_queries(isa, rows, plain, stride);
        Matrix::of(plain, [lanes, width], stride).transposed().read(isa, queries, lanes);
    }
    sums.fill(0.0);

    for range in blocks(block.keys.clone(), KEYS) {
        for (matrix, to, stride) in
            [(block.k, &mut *keys, KEY_STRIDE), (block.v, &mut *values, stride + MAX_LANES)]
        {
            for (start, run) in block.runs(matrix, range.clone()) {
                run.read(isa, &mut to[start * stride..], stride);
            }
        }
        let next = range.end..block.keys.end.min(range.end + KEYS);
        let ahead = [block.k, block.v].into_iter().filter(|_| !next.is_empty());
        let mut ahead = ahead.flat_map(|matrix| block.runs(matrix, next.clone())).map(|own| own.1);
        let shown = |row| block.shown(row, &range);
        for (index, rows) in panels.clone().enumerate() {
            let (first, last) = (shown(rows.start), shown(rows.end - 1));
            let count = last.end;
            if first.start == count {
                continue;
            }
            let queries = &queries[index * panel_len..][..width * lanes];
            score(isa, (keys, count), queries, ahead.next(), scores);
            let scores = &mut scores[..count * lanes];
            if let Some(function) = &mut function {
                function.apply(isa, scores);
            }
            if let Some(bias) = &block.step.bias {
                for (row, to) in rows.clone().zip(term_rows.chunks_mut(KEYS)) {
                    block.read_bias(isa, bias, row, range.clone(), to);
                }
                Matrix::of(term_rows, [lanes, count], KEYS).transposed().read(isa, terms, lanes);
                add_bias(isa, scores, terms);
            }
            if first.end < count || last.start > 0 {
                mask(scores, lanes, rows, shown);
            }
            let sums = &mut sums[index * panel_len..][..panel_len];
            softmaxes[index].absorb(isa, scores, sums);
            weigh(isa, values, stride + MAX_LANES, scores, sums);
        }
    }

    for ((rows, sums), softmaxes) in panels.zip(sums.chunks_mut(panel_len)).zip(&softmaxes) {
        Matrix::of(sums, [width, lanes], lanes).transposed().read(isa, plain, stride);
        for (lane, (row, sums)) in rows.zip(plain.chunks_mut(stride)).enumerate() {
            let softmax = Softmax { max: softmaxes.max[lane], sum: softmaxes.sum[lane] };
            block.finish(isa, row, sums, softmax);
        }
    }
}

/// Fills a row of `scores` for each of `count` keys, and some more up to a whole tile. Meanwhile it
/// prefetches as many rows of `ahead`.
#[inline(never)]
fn score<S: Isa>(
    isa: S,
    (keys, count): (&[f32], usize),
    queries: &[f32],
    ahead: Option<Matrix<'_>>,
    scores: &mut [f32],
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for tile in blocks(0..count, tile_rows::<S>()) {
                let keys = (&keys[tile.start * KEY_STRIDE..], [KEY_STRIDE, 1]);
                let scores = &mut scores[tile.start * panel_width::<S>()..];
                let ahead = ahead.filter(|ahead| tile.end <= ahead.rows());
                let ahead = ahead.map(|ahead| ahead.narrow(tile, 0..ahead.columns()));
                tile::multiply::<S, Full>(isa, keys, queries, ahead, false, scores);
            }
        },
    );
}

/// Hides from each row the keys outside those that it is `shown`.
fn mask(
    scores: &mut [f32],
    lanes: usize,
    rows: Range<usize>,
    shown: impl Fn(usize) -> Range<usize>,
) {
    let count = scores.len() / lanes;
    for (lane, shown) in rows.map(shown).enumerate() {
        for hidden in [0..shown.start, shown.end..count] {
            hidden.for_each(|key| scores[key * lanes + lane] = f32::NEG_INFINITY);
        }
    }
}

/// Adds the weighted values to `sums`.
#[inline(never)]
fn weigh<S: Isa>(isa: S, values: &[f32], stride: usize, weights: &[f32], sums: &mut [f32]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            let rows = <Short as Shape<S>>::ROWS;
            for (index, sums) in sums.chunks_mut(rows * panel_width::<S>()).enumerate() {
                let values = (&values[index * rows..], [1, stride]);
                tile::multiply::<S, Short>(isa, values, weights, None, true, sums);
            }
        },
    );
}

impl Softmaxes {
    /// As [`Softmax::absorb`] for each lane, and shrinks the `sums` of earlier blocks.
    #[inline(never)]
    fn absorb<S: Isa>(&mut self, isa: S, scores: &mut [f32], sums: &mut [f32]) {
        isa.vectorize(
            #[inline(always)]
            move || {
                let (lanes, halves) = (panel_width::<S>(), [0, S::LANES]);
                let mut shrink = self.max;
                for half in halves {
                    let mut max = isa.load(&self.max[half..]);
                    for scores in scores.chunks_exact(lanes) {
                        max = isa.max(max, isa.load(&scores[half..]));
                    }
                    isa.store(&mut self.max[half..], max);
                    for scores in scores.chunks_exact_mut(lanes).chain([&mut shrink[..lanes]]) {
                        let below = isa.mul_add(max, isa.splat(-1.0), isa.load(&scores[half..]));
                        isa.store(&mut scores[half..], below);
                    }
                }
                for values in [&mut *scores, &mut shrink[..lanes]] {
                    for value in values {
                        *value = math::exp(isa, *value);
                    }
                }
                for half in halves {
                    let shrink = isa.load(&shrink[half..]);
                    let mut sum = isa.mul(shrink, isa.load(&self.sum[half..]));
                    for weights in scores.chunks_exact(lanes) {
                        sum = isa.add(sum, isa.load(&weights[half..]));
                    }
                    isa.store(&mut self.sum[half..], sum);
                    for sums in sums.chunks_exact_mut(lanes) {
                        let shrunk = isa.mul(shrink, isa.load(&sums[half..]));
                        isa.store(&mut sums[half..], shrunk);
                    }
                }
            },
        );
    }
}
