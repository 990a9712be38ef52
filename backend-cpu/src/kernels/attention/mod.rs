//! attention: out = softmax(score(scale * q × kᵀ) + bias) × v, without ever holding all the scores
//!
//! Tiling: the queries of all the heads that share a key head are the rows of one problem, so keys
//! are read once for the group. A task takes a block of those rows: `thin` streams the keys past a
//! few, and `tiled` packs many. Where that leaves threads idle, the keys that the rows see are
//! split too, and a second phase merges the parts.
//!
//! Precondition: a head is at most `MAX_WIDTH` wide.

mod thin;
mod tiled;

use std::ops::Range;

use heapwise_backend::{Attention, Bias, DType, KeyLengths, Mask, View};

use super::expr::{Epilogue, Program, Source};
use super::rows::index_in;
use super::softmax::{Softmax, scale};
use super::stream::{self, FEW_ROWS, Rows};
use super::tile::panel_width;
use super::{Phase, Phases, Split, Workspace};
use crate::operand::{Matrix, Row, Slots};
use crate::simd::Isa;

const MAX_WIDTH: usize = 512;

/// The fewest keys that are worth a task.
const SPLIT_KEYS: usize = 64;

/// The most parts that the keys are split into.
const MAX_SPLITS: usize = 256;

pub fn supports(attention: &Attention) -> bool {
    attention.q.shape[3] <= MAX_WIDTH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, attention: &Attention) {
    let [batch, tokens, heads, width] = std::array::from_fn(|axis| attention.q.shape[axis]);
    let (keys, kv_heads) = (attention.keys(), attention.k.shape[2]);
    let keys = attention
        .mask
        .window()
        .map_or(keys, |window| keys.min(tokens.saturating_add(window as usize)));
    let (problems, rows) = (batch * kv_heads, tokens * heads / kv_heads);
    let thin =
        rows <= FEW_ROWS && attention.k.has_contiguous_rows() && attention.v.has_contiguous_rows();

    let cost = (2 * width).saturating_mul(problems * rows.div_ceil(FEW_ROWS));
    let tasks = phases.split(keys, cost).pieces().div_ceil(problems);
    let score = attention.score.as_ref().map(|expr| Program::new(expr, [].into_iter(), |_| false));
    // The expression's registers take the place of half the rows in the workspace.
    let most = if score.is_some() { tiled::HEIGHT / 2 } else { tiled::HEIGHT };
    let height = rows.div_ceil(tasks).next_multiple_of(panel_width::<S>()).min(most);
    let rows = Split { items: rows, size: height };
    let splits = (tasks / rows.pieces()).min(keys / SPLIT_KEYS).clamp(1, MAX_SPLITS);
    let parts = (splits > 1).then(|| phases.scratch(&[batch, tokens, heads, splits, width + 1]));

    let (mut step, keys) = (attention.clone(), attention.keys());
    for view in [&mut step.k, &mut step.v] {
        view.layout = view.transpose(1, 2);
    }
    phases.push(AttentionPhase {
        isa,
        step,
        keys,
        score,
        thin,
        rows,
        splits,
        parts: parts.clone(),
    });
    if let Some(parts) = parts {
        let queries = phases.split(batch * tokens * heads, splits * width);
        phases.push(MergePhase { isa, step: attention.clone(), parts, queries });
    }
}

struct AttentionPhase<S> {
    isa: S,
    /// With k and v as `[batch, kv_heads, keys, width]`.
    step: Attention,
    keys: usize,
    score: Option<Program>,
    thin: bool,
    /// The rows of one problem, by token and then by head.
    rows: Split,
    splits: usize,
    /// `[batch, tokens, heads, splits, width + 1]`: the result of each split, and its log-sum.
    parts: Option<View>,
}

impl<S: Isa> Phase for AttentionPhase<S> {
    fn tasks(&self) -> usize {
        self.step.k.shape[0] * self.step.k.shape[1] * self.rows.pieces() * self.splits
    }

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>) {
        let Attention { q, k, v, mask, lengths, .. } = &self.step;
        let (problems, kv_heads) = (k.shape[0] * k.shape[1], k.shape[1]);
        let (batch, kv_head) = (task % problems / kv_heads, task % kv_heads);
        let (piece, split) = (task / problems / self.splits, task / problems % self.splits);
        let length = lengths.as_ref().map_or(i64::MAX, |KeyLengths { counts, offset }| {
            slots.row(counts, &[]).integer(batch) + i64::from(*offset)
        });
        let mut block = Block {
            slots,
            step: &self.step,
            score: self.score.as_ref(),
            part: self.parts.as_ref().map(|parts| (parts, split)),
            batch,
            kv_head,
            group: q.shape[2] / kv_heads,
            // Later tokens see more keys, and the longest tasks should start first.
            rows: self.rows.piece(self.rows.pieces() - 1 - piece),
            first_sees: match mask {
                Mask::None => self.keys as i64,
                Mask::Causal { past, offset, .. } => {
                    let past = past.as_ref().map_or(0, |past| slots.row(past, &[]).integer(batch));
                    past + i64::from(*offset) + 1
                }
            },
            keys: 0..length.clamp(0, self.keys as i64) as usize,
            k: slots.matrix(k, &[batch, kv_head]),
            v: slots.matrix(v, &[batch, kv_head]),
        };
        let seen = block.seen_keys();
        let size = seen.len().div_ceil(self.splits).next_multiple_of(SPLIT_KEYS);
        let start_of = |split: usize| seen.end.min(seen.start + split * size);
        block.keys = start_of(split)..start_of(split + 1);
        match self.thin {
            true => thin::attend(self.isa, &block, workspace),
            false => tiled::attend(self.isa, &block, workspace),
        }
    }
}

/// The rows and keys of one task.
struct Block<'a> {
    slots: Slots<'a>,
    step: &'a Attention,
    score: Option<&'a Program>,
    /// Where the results go if the keys are split, and which split this is.
    part: Option<(&'a View, usize)>,
    batch: usize,
    kv_head: usize,
    /// The query heads for each key head.
    group: usize,
    rows: Range<usize>,
    /// How many keys the first token sees, before clamping.
    first_sees: i64,
    keys: Range<usize>,
    k: Matrix<'a>,
    v: Matrix<'a>,
}

impl<'a> Block<'a> {
    fn width(&self) -> usize {
        self.k.columns()
    }

    /// The runs in which some keys lie in K or V, each with its start among those keys.
    fn runs(
        &self,
        matrix: Matrix<'a>,
        keys: Range<usize>,
    ) -> impl Iterator<Item = (usize, Matrix<'a>)> {
        let table = self.step.paging.as_ref();
        let block_len = table.map_or(matrix.rows(), |own| own.block_len);
        let table = table.map(|own| self.slots.row(&own.blocks, &[self.batch]));
        let last = matrix.rows() / block_len - 1;
        (keys.start / block_len..keys.end.div_ceil(block_len)).map(move |column| {
            let block = table.map_or(0, |own| index_in(own.integer(column), last).unwrap_or(last));
            let start = keys.start.max(column * block_len);
            let count = keys.end.min((column + 1) * block_len) - start;
            let first = block * block_len + start % block_len;
            (start - keys.start, matrix.narrow(first..first + count, 0..matrix.columns()))
        })
    }

    /// Which of some keys the mask shows to a row, counted from the first of them.
    fn shown(&self, row: usize, keys: &Range<usize>) -> Range<usize> {
        let end = self.first_sees + (row / self.group) as i64;
        let start = self.step.mask.window().map_or(0, |window| end - i64::from(window));
        let [start, end] =
            [start, end].map(|key| (key - keys.start as i64).clamp(0, keys.len() as i64));
        start as usize..end as usize
    }

    /// The keys outside of which no row sees any.
    fn seen_keys(&self) -> Range<usize> {
        let start = self.shown(self.rows.start, &self.keys).start;
        let end = self.shown(self.rows.end - 1, &self.keys).end;
        let Some(Bias { bounds: Some(bounds), .. }) = &self.step.bias else { return start..end };
        let bounds = self.slots.matrix(bounds, &[self.batch]);
        let [from_end, from_start] = [0, 1].map(|side| {
            let reach = self.rows.clone().map(|row| bounds.row(row / self.group).get::<u32>(side));
            reach.max().unwrap_or(0) as usize
        });
        start.max(self.k.rows() - from_end)..end.min(from_start)
    }

    /// Reads a row's bias for some keys, as floats that are -∞ where one is hidden.
    fn read_bias<S: Isa>(
        &self,
        isa: S,
        bias: &Bias,
        row: usize,
        keys: Range<usize>,
        to: &mut [f32],
    ) {
        let terms = self.slots.row(&bias.terms, &self.index(row)).narrow(keys);
        if bias.terms.dtype != DType::Bool {
            terms.read(isa, to);
            return;
        }
        let to: &mut [i32] = bytemuck::cast_slice_mut(&mut to[..terms.len()]);
        terms.read_widened::<u8>(to);
        let hidden = f32::NEG_INFINITY.to_bits().cast_signed();
        to.iter_mut().for_each(|term| *term = if *term == 0 { hidden } else { 0 });
    }

    /// The batch, token and head of a row.
    fn index(&self, row: usize) -> [usize; 3] {
        [self.batch, row / self.group, self.kv_head * self.group + row % self.group]
    }

    /// Reads the scaled queries of `rows` to every `stride`th place of `to`.
    fn read_queries<S: Isa>(&self, isa: S, rows: Range<usize>, to: &mut [f32], stride: usize) {
        for (row, to) in rows.zip(to.chunks_mut(stride)) {
            let query = self.slots.row(&self.step.q, &self.index(row)).read(isa, to);
            scale(isa, query, self.step.scale);
        }
    }

    /// Normalises a row's weighted sum of values, and writes it.
    fn finish<S: Isa>(&self, isa: S, row: usize, sums: &mut [f32], softmax: Softmax) {
        let index @ [batch, token, head] = self.index(row);
        let (out, lse) = match self.part {
            Some((parts, split)) => {
                let part = self.slots.row(parts, &[batch, token, head, split]);
                (part.narrow(0..self.width()), Some(part.narrow(self.width()..part.len())))
            }
            None => outputs(self.step, self.slots, index),
        };
        write(isa, &mut sums[..self.width()], softmax, (out, lse));
    }
}

/// Applies a step's expression to its scores.
struct ScoreFunction<'a> {
    expression: Epilogue<'a>,
    results: &'a mut [f32],
}

impl<'a> ScoreFunction<'a> {
    /// For up to `len` scores at a time.
    fn new<'w: 'a>(program: &'a Program, len: usize, workspace: &mut Workspace<'w>) -> Self {
        Self { expression: Epilogue::new(program, workspace), results: workspace.take(len) }
    }

    fn apply<S: Isa>(&mut self, isa: S, scores: &mut [f32]) {
        let results = &mut self.results[..scores.len()];
        self.expression.store(isa, Row::of(results), |_| Source::Floats(scores));
        scores.copy_from_slice(results);
    }
}

fn add_bias<S: Isa>(isa: S, scores: &mut [f32], terms: &[f32]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for (score, &term) in scores.iter_mut().zip(terms) {
                *score = if term == f32::NEG_INFINITY { term } else { *score + term };
            }
        },
    );
}

/// The places of a query's result and of its log-sum.
fn outputs<'a>(
    step: &Attention,
    slots: Slots<'a>,
    index: [usize; 3],
) -> (Row<'a>, Option<Row<'a>>) {
    let lse = step.lse.as_ref().map(|lse| slots.row(lse, &index[..2]).strided(index[2], 1, 1));
    (slots.row(&step.out, &index), lse)
}

fn write<S: Isa>(
    isa: S,
    sums: &mut [f32],
    softmax: Softmax,
    (out, lse): (Row<'_>, Option<Row<'_>>),
) {
    scale(isa, sums, softmax.normaliser());
    out.write(isa, sums);
    if let Some(lse) = lse {
        lse.set(0, softmax.log_sum());
    }
}

/// Weighs the results of the splits by the softmax of their log-sums.
struct MergePhase<S> {
    isa: S,
    step: Attention,
    parts: View,
    /// Over batch, tokens and heads.
    queries: Split,
}

impl<S: Isa> Phase for MergePhase<S> {
    fn tasks(&self) -> usize {
        self.queries.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, shape) = (self.isa, &self.parts.shape);
        let (tokens, heads, splits, width) = (shape[1], shape[2], shape[3], shape[4] - 1);
        let (weights, sums) = (workspace.take(splits), workspace.take(width));
        for query in self.queries.piece(task) {
            let index = [query / heads / tokens, query / heads % tokens, query % heads];
            let parts = slots.matrix(&self.parts, &index);
            let mut softmax = Softmax::EMPTY;
            softmax.absorb(isa, parts.transposed().row(width).read(isa, weights));
            sums.fill(0.0);
            let (x, out) =
                (Rows { values: &*weights, stride: 0 }, Rows { values: &mut *sums, stride: 0 });
            stream::combine(isa, x, 1, parts.narrow(0..splits, 0..width), out);
            write(isa, sums, softmax, outputs(&self.step, slots, index));
        }
    }
}
