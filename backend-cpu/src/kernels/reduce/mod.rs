//! reduce: out[r] = the sum, product or maximum of an expression over row r
//!
//! Tiling: a task takes some rows and a chunk of their columns. It evaluates the expression along a
//! long row or several short ones, and else across many rows for one column after another. When a few rows would leave
//! threads idle there are several chunks, and a second phase reduces their results. The usual [`Term`]s need no
//! evaluator.

mod direct;
mod term;
mod totals;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use heapwise_backend::{BackendResult, Dims, Reduce, ReduceOp, Scalar, View};

use super::expr::{self, Evaluator, Terms};
use super::{BLOCK, Phase, Phases, Split, Workspace, blocks, by_run};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES};
use direct::Direct;
use term::Term;
use totals::{Reducible, join_rows};

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Reduce) -> BackendResult<()> {
    let (rows, columns) = step.rows_and_columns();
    let work = step.terms.expr.nodes.len();
    let is_across = step.runs_across() || (columns < MAX_LANES && rows >= MAX_LANES);
    let mut split = phases.split(rows, columns * work);
    if is_across {
        split.size = split.size.max(2 * BLOCK);
    }
    let chunks = phases.split(columns, rows * work);
    if split.pieces() >= phases.threads || chunks.pieces() == 1 {
        return push(phases, isa, step, (split, is_across), None);
    }
    let scratch =
        View { dtype: step.terms.out.dtype, ..phases.scratch(&[2 * rows * chunks.pieces()]) };
    let (partial, finish) = step.in_chunks(chunks.pieces(), &scratch);
    push(phases, isa, step, (split, is_across), Some((chunks, partial)))?;
    push(phases, isa, &finish, (split, is_across), None)
}

fn push<S: Isa>(
    phases: &mut Phases,
    isa: S,
    step: &Reduce,
    (rows, is_across): (Split, bool),
    chunks: Option<(Split, View)>,
) -> BackendResult<()> {
    let (results, columns) = (step.results(), step.rows_and_columns().1);
    let (kept, rank) = (results.rank(), step.terms.out.rank());
    let whole = (
        Split { items: columns, size: columns },
        results.with_layout(results.insert_axis(kept, 1)),
    );
    let (columns, out) = chunks.unwrap_or(whole);
    // The chunks come first, so that a chunk's rows are neighbouring indices.
    let out = out.with_layout(out.permute(&Dims::from_iter([kept].into_iter().chain(0..kept))));
    let first = if is_across { kept } else { 0 };
    let order = Dims::from_iter((first..rank).chain(0..first));
    let terms = Terms::new(&step.terms.with_layouts(|layout| layout.permute(&order)))?;
    let width = results.shape.last().copied().filter(|&width| is_across && width >= S::LANES);
    let term = Term::of(step);
    let plain = width.zip(term.filter(|own| own.numbers == [None; 3])).and_then(|(width, term)| {
        let x = &step.terms.inputs[term.input];
        let layout = x.permute(&order).reshape(&[columns.items, rows.items / width, width])?;
        layout.has_contiguous_rows().then(|| (x.with_layout(layout), term))
    });
    let direct = term.filter(|_| !is_across).and_then(|term| Direct::new::<S>(step, term));
    phases.push(ReducePhase {
        isa,
        op: step.op,
        terms,
        is_across,
        plain,
        direct,
        out,
        rows,
        columns,
    });
    Ok(())
}

struct ReducePhase<S> {
    isa: S,
    op: ReduceOp,
    /// With the reduced axes first, if it `is_across`.
    terms: Terms,
    is_across: bool,
    /// An input that is read across where it lies, as `[columns, runs of rows, rows]`.
    plain: Option<(View, Term)>,
    direct: Option<Direct>,
    out: View,
    rows: Split,
    columns: Split,
}

impl<S: Isa> Phase for ReducePhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces() * self.columns.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>) {
        match Scalar::from(self.out.dtype) {
            Scalar::F32 => self.reduce::<f32>(task, slots, workspace),
            Scalar::I32 => self.reduce::<i32>(task, slots, workspace),
            Scalar::U32 => self.reduce::<u32>(task, slots, workspace),
            Scalar::I64 => self.reduce::<i64>(task, slots, workspace),
        }
    }
}

impl<S: Isa> ReducePhase<S> {
    fn reduce<T: Reducible>(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, op, block) = (self.isa, self.op, self.terms.block);
        let mut evaluator = Evaluator::new(isa, &self.terms, slots, &mut workspace);
        let totals: &mut [T::Total] = cast_slice_mut(workspace.take(2 * block));
        let register: &mut [u32] = cast_slice_mut(workspace.take(2 * block));
        let spare = workspace.take(2 * block);
        let identity = op.identity(self.out.dtype.into()).0;
        let identity = cast_slice::<_, T>(&[identity])[0].widen();
        let chunk = task % self.columns.pieces();
        let shifted = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
        let own = self.rows.piece(task / self.columns.pieces());
        let (across, along) = if self.is_across { (own, 0..0) } else { (0..0, own) };
        for rows in self.terms.blocks(across).chain(blocks(along, block)) {
            let totals = &mut totals[..rows.len()];
            totals.fill(identity);
            if let Some(direct) = &self.direct {
                let part = [rows.clone(), self.columns.piece(chunk)];
                direct.join(isa, slots, part, cast_slice_mut(totals));
            } else if let Some((x, term)) = &self.plain {
                let x = slots.bind(x);
                let (columns, width) = (self.columns.piece(chunk), x.view.shape[2]);
                for (run, own) in by_run(rows.clone(), width) {
                    let first = x.offset(&[columns.start, run, own.start]);
                    let x = Matrix::new(
                        x.whole,
                        first,
                        [columns.len(), own.len()],
                        [x.view.strides[0], 1],
                    );
                    let totals = &mut totals[run * width + own.start - rows.start..];
                    let totals = cast_slice_mut(&mut totals[..own.len()]);
                    isa.vectorize(
                        #[inline(always)]
                        || with_op!(op, join => join_rows(join, x, *term, totals)),
                    );
                }
            } else if self.is_across {
                // Where the rows are few, a block has several columns of them.
                let is_whole = rows.len() == self.rows.items && self.terms.row.is_none();
                let together = if is_whole { block / rows.len() } else { 1 };
                for columns in blocks(self.columns.piece(chunk), together) {
                    let first = rows.start + columns.start * self.rows.items;
                    let len = columns.len() * rows.len();
                    let values: &[T] = cast_slice(evaluator.at(&(first..first + len)));
                    isa.vectorize(
                        #[inline(always)]
                        || with_op!(op, join => for values in values[..len].chunks_exact(totals.len()) {
                            for (total, &value) in totals.iter_mut().zip(values) {
                                *total = T::join(join, *total, T::widen(value));
                            }
                        }),
                    );
                }
            } else if self.columns.pieces() == 1
                && self.columns.items <= block
                && self.terms.row.is_none()
            {
                let width = self.columns.items;
                for (some, totals) in
                    blocks(rows.clone(), block / width).zip(totals.chunks_mut(block / width))
                {
                    let values = cast_slice(evaluator.at(&(some.start * width..some.end * width)));
                    isa.vectorize(
                        #[inline(always)]
                        || with_op!(op, join => T::fold_rows(join, totals, values, width, spare)),
                    );
                }
            } else {
                for (row, total) in rows.clone().zip(&mut *totals) {
                    for columns in self.terms.blocks(self.columns.piece(chunk)) {
                        let values = evaluator.at(&shifted(&columns, row * self.columns.items));
                        let values = &cast_slice(values)[..columns.len()];
                        *total = isa.vectorize(
                            #[inline(always)]
                            || with_op!(op, join => T::fold(join, *total, values)),
                        );
                    }
                }
            }
            cast_slice_mut(register)
                .iter_mut()
                .zip(totals)
                .for_each(|(to, total)| *to = T::narrow(*total));
            expr::store(isa, slots, &self.out, &shifted(&rows, chunk * self.rows.items), register);
        }
    }
}

/// Evaluates `$body` with `$name` a constant, so that its loop has no branch.
macro_rules! with_op {
    ($op:expr, $name:ident => $body:expr) => {
        with_op!($op, $name => $body; Sum Product Max)
    };
    ($op:expr, $name:ident => $body:expr; $($kind:ident)*) => {
        match $op {
            $(ReduceOp::$kind => {
                let $name = ReduceOp::$kind;
                $body
            })*
        }
    };
}
use with_op;
