//! Sums and maxima of the usual terms, along rows of f32 that are read where they lie.

use std::ops::Range;

use bytemuck::cast_slice;
use heapwise_backend::BinaryOp::{self, And, Mul, Xor};
use heapwise_backend::{DType, NodeId, Op, Reduce, ReduceOp, Scalar, View};

use super::totals::Reducible;
use crate::kernels::expr::Matcher;
use crate::kernels::{BLOCK, blocks};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};

const SIGN: u32 = 1 << 31;

/// Each term is an element or its size, perhaps negated or times a number for its row, and then perhaps squared.
pub struct Direct {
    /// `[rows, columns]`, both.
    x: View,
    factors: Option<View>,
    /// The bits of an element that are kept.
    kept: u32,
    sign: f32,
    is_squared: bool,
    is_max: bool,
}

/// The float whose bits a node combines with some fixed ones.
fn under_bits(matcher: &Matcher<'_>, id: NodeId, op: BinaryOp, bits: u32) -> Option<NodeId> {
    let Op::Bits(word) = matcher.op(id) else { return None };
    let Op::Binary(found, word, other) = matcher.op(word) else { return None };
    let Op::Bits(x) = matcher.op(word) else { return None };
    (found == op && matcher.bits(other, Scalar::U32)? == bits).then_some(x)
}

impl Direct {
    pub fn new<S: Isa>(step @ Reduce { op, terms }: &Reduce) -> Option<Self> {
        let matcher = Matcher::new(&terms.expr, &terms.constants, terms.inputs.iter())?;
        let (mut id, (rows, columns)) = (matcher.result(), step.rows_and_columns());
        let input = |id: NodeId, stride: usize| {
            let Op::Input(input) = matcher.op(id) else { return None };
            let layout = terms.inputs[input].reshape(&[rows, columns])?;
            (layout.strides[1] == stride).then(|| terms.inputs[input].with_layout(layout))
        };
        let (mut is_squared, mut factors) = (false, None);
        if let Op::Binary(Mul, a, b) = matcher.op(id)
            && matcher.op(a) == matcher.op(b)
            && *op == ReduceOp::Sum
        {
            (id, is_squared) = (a, true);
        }
        if let Op::Binary(Mul, a, b) = matcher.op(id) {
            (id, factors) = (a, Some(input(b, 0)?));
        }
        let mut peel =
            |op: BinaryOp, bits: u32| under_bits(&matcher, id, op, bits).map(|x| id = x).is_some();
        let sign = if peel(Xor, SIGN) { -1.0 } else { 1.0 };
        let kept = if peel(And, !SIGN) { !SIGN } else { u32::MAX };
        let suits =
            *op != ReduceOp::Product && terms.out.dtype == DType::F32 && columns >= S::LANES;
        let (x, is_max) = (input(id, 1).filter(|_| suits)?, *op == ReduceOp::Max);
        Some(Self { x, factors, kept, sign, is_squared, is_max })
    }

    /// Joins some columns of some rows to their totals.
    pub fn join<S: Isa>(
        &self,
        isa: S,
        slots: Slots<'_>,
        part: [Range<usize>; 2],
        totals: &mut [f64],
    ) {
        let join = match (self.is_max, self.is_squared) {
            (true, _) => Self::join_rows::<S, true, false>,
            (false, true) => Self::join_rows::<S, false, true>,
            (false, false) => Self::join_rows::<S, false, false>,
        };
        join(self, isa, slots, part, totals);
    }

    /// Each row is folded into one vector, and then a vector of rows into one.
    fn join_rows<S: Isa, const IS_MAX: bool, const IS_SQUARED: bool>(
        &self,
        isa: S,
        slots: Slots<'_>,
        [rows, columns]: [Range<usize>; 2],
        totals: &mut [f64],
    ) {
        let (x, pitch) = (slots.bind(&self.x).floats_from(&[]), self.x.strides[0]);
        let factors =
            self.factors.as_ref().map(|own| (slots.bind(own).floats_from(&[]), own.strides[0]));
        let (op, sign) = (if IS_MAX { ReduceOp::Max } else { ReduceOp::Sum }, self.sign);
        let factor = move |row: usize| factors.map_or(sign, |(all, step)| sign * all[row * step]);
        isa.vectorize(
            #[inline(always)]
            move || {
                for columns in blocks(columns, 2 * BLOCK) {
                    let mut fold = Fold::<S, IS_MAX, IS_SQUARED>::new(isa, self, &columns);
                    let groups = blocks(rows.clone(), S::LANES).zip(totals.chunks_mut(S::LANES));
                    for (some, totals) in groups {
                        let mut partial = [fold.identity(); MAX_LANES];
                        for (partial, row) in partial.iter_mut().zip(some) {
                            *partial = fold.row(&x[row * pitch..], isa.splat(factor(row)));
                        }
                        let parts = [fold.across(partial)];
                        for (total, &part) in totals.iter_mut().zip(cast_slice::<_, f32>(&parts)) {
                            *total = f32::join(op, *total, part.into());
                        }
                    }
                    if fold.may_have_dropped_nan() {
                        for (total, row) in totals.iter_mut().zip(rows.clone()) {
                            let (values, factor) =
                                (&x[row * pitch..][columns.clone()], factor(row));
                            if values.iter().fold(false, |any, x| any | (x * factor).is_nan()) {
                                *total = f64::NAN;
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Folds the same columns of one row after another.
struct Fold<S: Isa, const IS_MAX: bool, const IS_SQUARED: bool> {
    isa: S,
    kept: S::Vector,
    /// The columns that make whole vectors.
    whole: Range<usize>,
    /// Where a vector with the rest starts, and a mask of their lanes.
    rest: Option<(usize, S::Vector)>,
    /// For a maximum, the sums of all the terms so far, which keep any NaN.
    sums: S::Vector,
}

impl<S: Isa, const IS_MAX: bool, const IS_SQUARED: bool> Fold<S, IS_MAX, IS_SQUARED> {
    #[inline(always)]
    fn new(isa: S, direct: &Direct, columns: &Range<usize>) -> Self {
        let rest = columns.end - columns.len() % S::LANES..columns.end;
        let start = rest.start.min(direct.x.shape[1] - S::LANES);
        // Other columns of its row change no maximum.
        let mask =
            |lane: usize| if IS_MAX || rest.contains(&(start + lane)) { u32::MAX } else { 0 };
        let mask: [u32; MAX_LANES] = std::array::from_fn(mask);
        Self {
            isa,
            kept: isa.splat(f32::from_bits(direct.kept)),
            whole: columns.start..rest.start,
            rest: (!rest.is_empty()).then_some((start, isa.load(cast_slice(&mask)))),
            sums: isa.splat(0.0),
        }
    }

    #[inline(always)]
    fn may_have_dropped_nan(&self) -> bool {
        IS_MAX && cast_slice::<_, f32>(&[self.sums]).iter().any(|sum| sum.is_nan())
    }

    #[inline(always)]
    fn identity(&self) -> S::Vector {
        self.isa.splat(if IS_MAX { f32::NEG_INFINITY } else { 0.0 })
    }

    #[inline(always)]
    fn join(&self, a: S::Vector, b: S::Vector) -> S::Vector {
        if IS_MAX { self.isa.max(a, b) } else { self.isa.add(a, b) }
    }

    #[inline(always)]
    fn masked(&self, values: S::Vector, mask: S::Vector) -> S::Vector {
        self.isa.lanewise(values, mask, |a, b| f32::from_bits(a.to_bits() & b.to_bits()))
    }

    #[inline(always)]
    fn term(&self, values: &[f32], factor: S::Vector) -> S::Vector {
        let term = self.isa.mul(self.masked(self.isa.load(values), self.kept), factor);
        if IS_SQUARED { self.isa.mul(term, term) } else { term }
    }

    #[inline(always)]
    fn row(&mut self, row: &[f32], factor: S::Vector) -> S::Vector {
        let (isa, mut total, mut sum) = (self.isa, self.identity(), self.isa.splat(0.0));
        // One vector at a time would wait for each total.
        let mut runs = row[self.whole.clone()].chunks_exact(4 * S::LANES);
        for run in &mut runs {
            let mut terms = [total; 4];
            unroll!(at in ..4 => { terms[at] = self.term(&run[at * S::LANES..], factor) });
            let [a, b, c, d] = terms;
            total = self.join(total, self.join(self.join(a, b), self.join(c, d)));
            sum = isa.add(sum, isa.add(isa.add(a, b), isa.add(c, d)));
        }
        for vector in runs.remainder().chunks_exact(S::LANES) {
            let term = self.term(vector, factor);
            (total, sum) = (self.join(total, term), isa.add(sum, term));
        }
        if let Some((start, mask)) = self.rest {
            let term = self.masked(self.term(&row[start..], factor), mask);
            (total, sum) = (self.join(total, term), isa.add(sum, term));
        }
        if IS_MAX {
            self.sums = isa.add(self.sums, sum);
        }
        total
    }

    /// A lane for each of the first vectors, which joins all its lanes.
    #[inline(always)]
    fn across(&self, mut vectors: [S::Vector; MAX_LANES]) -> S::Vector {
        unroll!(round in ..S::LANES.ilog2() => {
            let half = S::LANES >> (round + 1);
            unroll!(at in ..S::LANES / 2 => {
                if at < half {
                    let [low, high] = self.isa.interleave(vectors[at], vectors[at + half]);
                    vectors[at] = self.join(low, high);
                }
            });
        });
        vectors[0]
    }
}
