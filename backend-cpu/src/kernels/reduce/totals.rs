//! Joins values to running totals.

use bytemuck::Pod;
use heapwise_backend::ReduceOp;

use super::term::Term;
use crate::operand::Matrix;
use crate::simd::{MAX_LANES, math, unroll};

/// A scalar, and the type in which its running results are kept.
pub trait Reducible: Pod {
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

/// Joins the terms of some rows of a matrix to a total for each of its columns.
#[inline(always)]
pub fn join_rows(op: ReduceOp, x: Matrix<'_>, term: Term, totals: &mut [f64]) {
    let mut done = 0;
    while done < x.rows() {
        let rest = x.narrow(done..x.rows(), 0..x.columns());
        done += match rest.rows() {
            8.. => join_first::<8>(op, rest, term, totals),
            4.. => join_first::<4>(op, rest, term, totals),
            2.. => join_first::<2>(op, rest, term, totals),
            _ => join_first::<1>(op, rest, term, totals),
        };
    }
}

/// Says how many rows it has joined.
#[inline(always)]
fn join_first<const ROWS: usize>(
    op: ReduceOp,
    x: Matrix<'_>,
    term: Term,
    totals: &mut [f64],
) -> usize {
    let join = |a: f32, b: f32| if op == ReduceOp::Sum { a + b } else { math::max(a, b) };
    let (mut rows, len): ([&[f32]; ROWS], _) = ([&[]; ROWS], totals.len());
    unroll!(row in ..ROWS => { rows[row] = &x.row(row).as_slice()[..len] });
    for at in 0..len {
        let mut terms = [0.0; ROWS];
        unroll!(row in ..ROWS => { terms[row] = term.of_element(rows[row][at]) });
        unroll!(round in ..ROWS.ilog2() => {
            unroll!(pair in ..ROWS / 2 => {
                if pair < ROWS >> (round + 1) {
                    terms[pair] = join(terms[2 * pair], terms[2 * pair + 1]);
                }
            });
        });
        totals[at] = f32::join(op, totals[at], terms[0].into());
    }
    ROWS
}
