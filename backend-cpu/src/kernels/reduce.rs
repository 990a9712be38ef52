//! reduce: out[r] = the sum, product or maximum of an expression over row r
//!
//! Tiling: a task takes some rows and a chunk of their columns. It evaluates the expression along a
//! long row or several short ones, and else across many rows for one column after another. When a few rows would leave
//! threads idle there are several chunks, and a second phase reduces their results.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use heapwise_backend::{BackendResult, DType, Dims, Op, Reduce, ReduceOp, Scalar, View};

use super::expr::{self, Evaluator, Terms};
use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, math, unroll};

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
    let plain = width.zip(plain_input(step)).and_then(|(width, x)| {
        let layout = x.permute(&order).reshape(&[columns.items, rows.items / width, width])?;
        layout.has_contiguous_rows().then(|| x.with_layout(layout))
    });
    phases.push(ReducePhase { isa, op: step.op, terms, is_across, plain, out, rows, columns });
    Ok(())
}

/// The input, if the terms are its f32 elements as they are, and may be joined a few at a time.
fn plain_input(Reduce { op, terms }: &Reduce) -> Option<&View> {
    let is_copy =
        terms.expr.nodes.iter().all(|node| {
            node.scalar == Scalar::F32 && matches!(node.op, Op::Input(0) | Op::Cast(_))
        });
    terms.inputs.first().filter(|x| is_copy && x.dtype == DType::F32 && *op != ReduceOp::Product)
}

/// Joins some rows of a matrix to a total for each of its columns.
#[inline(always)]
fn join_rows(op: ReduceOp, x: Matrix<'_>, totals: &mut [f64]) {
    const TOGETHER: usize = 8;
    let join = |a: f32, b: f32| if op == ReduceOp::Sum { a + b } else { math::max(a, b) };
    let (whole, len) = (x.rows() - x.rows() % TOGETHER, totals.len());
    for first in (0..whole).step_by(TOGETHER) {
        let mut rows: [&[f32]; TOGETHER] = [&[]; TOGETHER];
        unroll!(row in ..TOGETHER => { rows[row] = &x.row(first + row).as_slice()[..len] });
        let [a, b, c, d, e, f, g, h] = rows;
        for at in 0..len {
            let part = join(
                join(join(a[at], b[at]), join(c[at], d[at])),
                join(join(e[at], f[at]), join(g[at], h[at])),
            );
            totals[at] = f32::join(op, totals[at], part.into());
        }
    }
    for row in whole..x.rows() {
        for (total, &value) in totals.iter_mut().zip(x.row(row).as_slice::<f32>()) {
            *total = f32::join(op, *total, value.into());
        }
    }
}

struct ReducePhase<S> {
    isa: S,
    op: ReduceOp,
    /// With the reduced axes first, if it `is_across`.
    terms: Terms,
    is_across: bool,
    /// An input that is read across where it lies, as `[columns, runs of rows, rows]`.
    plain: Option<View>,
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
            if let Some(x) = self.plain.as_ref().map(|own| slots.bind(own)) {
                let (columns, width) = (self.columns.piece(chunk), x.view.shape[2]);
                for run in rows.start / width..rows.end.div_ceil(width) {
                    let own = rows.start.max(run * width)..rows.end.min((run + 1) * width);
                    let first = x.offset(&[columns.start, run, own.start - run * width]);
                    let x = Matrix::new(
                        x.whole,
                        first,
                        [columns.len(), own.len()],
                        [x.view.strides[0], 1],
                    );
                    let totals =
                        cast_slice_mut(&mut totals[own.start - rows.start..own.end - rows.start]);
                    isa.vectorize(
                        #[inline(always)]
                        || with_op!(op, join => join_rows(join, x, totals)),
                    );
                }
            } else if self.is_across {
                for column in self.columns.piece(chunk) {
                    let values =
                        cast_slice(evaluator.at(&shifted(&rows, column * self.rows.items)));
                    isa.vectorize(
                        #[inline(always)]
                        || with_op!(op, join => for (total, &value) in totals.iter_mut().zip(values) {
                            *total = T::join(join, *total, T::widen(value));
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

/// A scalar, and the type in which its running results are kept.
trait Reducible: Pod {
    type Total: Pod;

    fn widen(self) -> Self::Total;

    fn narrow(total: Self::Total) -> Self;

    fn join(op: ReduceOp, a: Self::Total, b: Self::Total) -> Self::Total;

    #[inline(always)]
    fn fold(op: ReduceOp, total: Self::Total, values: &[Self]) -> Self::Total {
        values.iter().fold(total, |total, value| Self::join(op, total, value.widen()))
    }

    /// Folds a row of `width` values into each total. `spare` is twice as long as the rows.
    #[inline(always)]
    fn fold_rows(
        op: ReduceOp,
        totals: &mut [Self::Total],
        values: &[Self],
        width: usize,
        _spare: &mut [f32],
    ) {
        for (total, values) in totals.iter_mut().zip(values.chunks(width)) {
            *total = Self::fold(op, *total, values);
        }
    }
}

impl Reducible for f32 {
    type Total = f64;

    #[inline(always)]
    fn widen(self) -> f64 {
        self.into()
    }

    fn narrow(total: f64) -> Self {
        total as f32
    }

    #[inline(always)]
    fn join(op: ReduceOp, a: f64, b: f64) -> f64 {
        match op {
            ReduceOp::Sum => a + b,
            ReduceOp::Product => a * b,
            // A choice of `a` would become a masked store, which AMD's cores run slowly. All ones are a NaN.
            ReduceOp::Max => f64::from_bits(
                if a > b { a } else { b }.to_bits() | u64::from(a.is_nan()).wrapping_neg(),
            ),
        }
    }

    #[inline(always)]
    fn fold(op: ReduceOp, total: f64, values: &[f32]) -> f64 {
        let part = match op {
            ReduceOp::Sum => math::sum(values),
            ReduceOp::Product => math::product(values),
            ReduceOp::Max => math::largest(values),
        };
        Self::join(op, total, part.into())
    }

    /// Each row is folded into one vector. Then neighbours are joined, for all the rows at once.
    #[inline(always)]
    fn fold_rows(
        op: ReduceOp,
        totals: &mut [f64],
        values: &[f32],
        width: usize,
        spare: &mut [f32],
    ) {
        let join = |a: f32, b: f32| match op {
            ReduceOp::Sum => a + b,
            ReduceOp::Product => a * b,
            ReduceOp::Max => math::max(a, b),
        };
        let rows = values.chunks(width).take(totals.len());
        if width < MAX_LANES {
            return totals
                .iter_mut()
                .zip(rows)
                .for_each(|(total, row)| *total = Self::fold(op, *total, row));
        }
        let (mut from, mut to) = spare.split_at_mut(totals.len() * MAX_LANES);
        for (partial, row) in from.as_chunks_mut::<MAX_LANES>().0.iter_mut().zip(rows) {
            let (vectors, rest) = row.as_chunks::<MAX_LANES>();
            let mut lanes = vectors[0];
            for vector in &vectors[1..] {
                unroll!(lane in ..MAX_LANES => { lanes[lane] = join(lanes[lane], vector[lane]) });
            }
            *partial = lanes;
            partial.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = join(*lane, value));
        }
        for round in 1..=MAX_LANES.ilog2() {
            let halves = &mut to[..totals.len() * (MAX_LANES >> round)];
            for (half, &[a, b]) in halves.iter_mut().zip(from.as_chunks().0) {
                *half = join(a, b);
            }
            std::mem::swap(&mut from, &mut to);
        }
        totals
            .iter_mut()
            .zip(from)
            .for_each(|(total, part)| *total = Self::join(op, *total, (*part).into()));
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Reducible for $integer {
            type Total = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            fn narrow(total: Self) -> Self {
                total
            }

            #[inline(always)]
            fn join(op: ReduceOp, a: Self, b: Self) -> Self {
                match op {
                    ReduceOp::Sum => a.wrapping_add(b),
                    ReduceOp::Product => a.wrapping_mul(b),
                    ReduceOp::Max => a.max(b),
                }
            }
        }
    )*};
}

integers!(i32, u32, i64);
