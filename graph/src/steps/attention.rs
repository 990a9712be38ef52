//! Attention as matmuls and reductions, over all the scores in f32, and the bounds of a mask.

use heapwise_backend::DType::{Bool, F32, I32};
use heapwise_backend::{
    Attention, Bias, BlockTable, KeyLengths, Layout, Map, Mask, MatMul, ReduceOp, Scalar, Step,
    UnaryOp, View,
};

use super::Steps;
use crate::expr::{ExprBuilder, ExprRef, map};

/// From so many tokens and keys, the tiles that a mask may hide are worth a pass over it.
const BOUNDED_TOKENS: usize = 16;
const BOUNDED_KEYS: usize = 512;

impl Steps {
    /// Finds the bounds of `[batch, tokens, heads, keys]` terms, if the heads share them.
    pub fn bias(&mut self, terms: View) -> Bias {
        let [batch, tokens, _, keys] = [0, 1, 2, 3].map(|axis| terms.shape[axis]);
        let distinct = |axis: usize| if terms.strides[axis] == 0 { 1 } else { terms.shape[axis] };
        let bounds =
            (tokens >= BOUNDED_TOKENS && keys >= BOUNDED_KEYS && distinct(2) == 1).then(|| {
                let rows =
                    (0..3).fold(terms.clone(), |rows, axis| rows.part(axis, 0, distinct(axis)));
                let shape = [distinct(0), distinct(1), 2, keys];
                let bounds = self.reduce((ReduceOp::Max, Scalar::U32), &shape, &[3], |f| {
                    let reach = (f.index(3) + 1)
                        .unless(f.index(2).equals(0), f.word(keys as u32) - f.index(3));
                    reach.unless(hides(f.load(&rows)), 0)
                });
                bounds.with_layout(bounds.select(3, 0).repeat(&[batch, tokens, 2]))
            });
        Bias { terms, bounds }
    }

    /// Gathers each row's blocks of a paged KV cache, and has the step read those.
    pub fn unpage(&mut self, step: &mut Attention) {
        let keys = step.keys();
        let Some(BlockTable { blocks, block_len }) = step.paging.take() else { return };
        let ([batch, columns], rows) = ([0, 1].map(|axis| blocks.shape[axis]), step.k.shape[1]);
        let ids = self.compute(I32, &[batch, columns, block_len], |f| {
            let block = f.load(&blocks.leading(3)).cast(Scalar::U32);
            let block = block.minimum(f.word((rows / block_len - 1) as u32));
            block * f.word(block_len as u32) + f.index(2)
        });
        let ids = ids.with_layout(Layout::dense(&[batch * keys]));
        for pool in [&mut step.k, &mut step.v] {
            let [heads, width] = [2, 3].map(|axis| pool.shape[axis]);
            let table = self.reshape(&pool.part(0, 0, 1), &[rows, heads * width]);
            *pool = self.temporary(pool.dtype, &[batch, keys, heads, width]);
            let out = pool.with_layout(Layout::dense(&[batch * keys, heads * width]));
            self.gather(table, ids.clone(), out);
        }
    }

    /// Unlike the fused step, it takes values of another width. It takes no paged cache.
    pub fn attention(&mut self, step: &Attention) {
        let Attention { q, bias, .. } = step;
        let [k, v] = [&step.k, &step.v]
            .map(|own| if own.dtype.is_quantized() { self.decode(own, F32) } else { own.clone() });
        let (batch, tokens, width) = (q.shape[0], q.shape[1], q.shape[3]);
        let [keys, kv_heads, value_width] = [1, 2, 3].map(|axis| v.shape[axis]);
        // Queries are [batch, kv_heads, group, tokens, ..], and keys [batch, kv_heads, keys, width].
        let by_group = |view: &View| {
            let view = view.leading(4);
            view.with_layout(view.split_axis(2, kv_heads).permute(&[0, 2, 3, 1, 4]))
        };
        let (q, k, v) = (by_group(q), k.transposed(1, 2), v.transposed(1, 2));
        let group = q.shape[2];
        let matrices = |view: &View, rows: usize, columns: usize| {
            view.with_layout(Layout::dense(&[batch * kv_heads, rows, columns]))
        };

        let queries = self.compute(F32, &q.shape, |f| f.load(&q));
        let dense_keys = matrices(&self.compute(F32, &k.shape, |f| f.load(&k)), keys, width);
        let mut scores = self.temporary(F32, &[batch, kv_heads, group, tokens, keys]);
        self.push(Step::MatMul(MatMul {
            a: matrices(&queries, group * tokens, width),
            b: dense_keys.transposed(1, 2),
            out: matrices(&scores, group * tokens, keys),
        }));
        let mut scale = step.scale;
        if let Some(expr) = step.score.clone() {
            let inputs =
                vec![self.compute(F32, &scores.shape, |f| f.load(&scores) * f.float(scale))];
            (scores, scale) = (self.temporary(F32, &scores.shape), 1.0);
            self.push(Step::Map(Map { expr, inputs, ..Map::empty(scores.clone()) }));
        }
        self.push(map(&scores, |f| {
            let mut score = f.output() * f.float(scale);
            if let Some(Bias { terms, .. }) = bias {
                let term = f.load(&by_group(terms));
                score = if terms.dtype == Bool { score } else { score + term };
                score = score.unless(hides(term), f32::NEG_INFINITY);
            }
            let hidden = hidden(f, step, 5, [&|| f.index(3); 2], &|| f.index(4));
            hidden.map_or(score, |hidden| score.unless(hidden, f32::NEG_INFINITY))
        }));
        let top = self.reduce_rows(ReduceOp::Max, &scores);
        self.push(map(&scores, |f| {
            let top = f.load(&top);
            let weight = (f.output() - top).unary(UnaryOp::Exp);
            top.equals(f.float(f32::NEG_INFINITY)).select(f.float(0.0), weight)
        }));
        let sum = self.reduce_rows(ReduceOp::Sum, &scores);

        // A weight of 0 would not cancel a NaN in a row that no query sees.
        let values = self.compute(F32, &v.shape, |f| {
            let hidden =
                hidden(f, step, 4, [&|| f.word(0), &|| f.word(tokens as u32 - 1)], &|| f.index(2));
            hidden.map_or_else(|| f.load(&v), |hidden| f.load(&v).unless(hidden, 0.0))
        });
        let weighted = self.temporary(F32, &[batch, kv_heads, group, tokens, value_width]);
        self.push(Step::MatMul(MatMul {
            a: matrices(&scores, group * tokens, keys),
            b: matrices(&values, keys, value_width),
            out: matrices(&weighted, group * tokens, value_width),
        }));
        self.push(map(&by_group(&step.out), |f| {
            let (sum, zero) = (f.load(&sum), f.float(0.0));
            sum.equals(zero).select(zero, f.load(&weighted) / sum)
        }));
        if let Some(lse) = &step.lse {
            self.push(map(&by_group(lse), |f| f.load(&top) + f.load(&sum).unary(UnaryOp::Log)));
        }
    }
}

fn hides(term: ExprRef<'_>) -> ExprRef<'_> {
    if term.scalar == Scalar::F32 { term.equals(f32::NEG_INFINITY) } else { !term }
}

/// An index, which becomes part of an expression only if it is asked for.
type Index<'a, 'f> = &'f dyn Fn() -> ExprRef<'a>;

/// Whether the mask or the lengths hide a key from all the tokens from `first` to `last`, in a map of
/// `rank` axes with the batch first. `None` if they hide nothing.
fn hidden<'a>(
    f: &'a ExprBuilder,
    step: &Attention,
    rank: usize,
    [first, last]: [Index<'a, '_>; 2],
    key: Index<'a, '_>,
) -> Option<ExprRef<'a>> {
    // In 64 bits, because a count may be any `i32`.
    let shifted = |counts: Option<&View>, offset: i32| {
        let key = key().cast(Scalar::I64) - f.long(offset.into());
        counts.map_or(key, |counts| key - f.load(&counts.leading(rank)).cast(Scalar::I64))
    };
    let padding = step.lengths.as_ref();
    let padding =
        padding.map(|KeyLengths { counts, offset }| shifted(Some(counts), *offset).greater(-1));
    let Mask::Causal { past, offset, window } = &step.mask else { return padding };
    let ahead_of =
        |token: Index<'a, '_>| shifted(past.as_ref(), *offset) - token().cast(Scalar::I64);
    let behind = window.map(|window| ahead_of(first).less(f.long(1 - i64::from(window))));
    Some(padding.into_iter().chain(behind).fold(ahead_of(last).greater(0), |a, b| a | b))
}
