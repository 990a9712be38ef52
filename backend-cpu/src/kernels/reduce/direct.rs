//! Sums and maxima of the usual terms, along rows of f32 that are read where they lie.

use std::ops::Range;

use bytemuck::cast_slice;
use heapwise_backend::{Reduce, ReduceOp, View};

use super::term::Term;
use super::totals::Reducible;
use crate::kernels::{BLOCK, blocks, by_run};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES, unroll};

pub struct Direct {
    term: Term,
    /// `[rows, runs, width]`, where a run is contiguous.
    x: View,
    /// `[rows, columns]`, with one number for each row.
    numbers: [Option<View>; 3],
    is_max: bool,
}

impl Direct {
    pub fn new<S: Isa>(step @ Reduce { op, terms }: &Reduce, term: Term) -> Option<Self> {
        let ((rows, columns), width) = (step.rows_and_columns(), *terms.out.shape.last()?);
        let input = |input: usize, shape: &[usize], stride: usize| {
            let own = &terms.inputs[input];
            let layout = own.reshape(shape).filter(|own| own.strides.last() == Some(&stride))?;
            Some(own.with_layout(layout))
        };
        let x =
            input(term.input, &[rows, columns / width, width], 1).filter(|_| width >= S::LANES)?;
        let mut numbers = [None, None, None];
        for (view, own) in numbers.iter_mut().zip(term.numbers) {
            if let Some(own) = own {
                *view = Some(input(own, &[rows, columns], 0)?);
            }
        }
        Some(Self { term, x, numbers, is_max: *op == ReduceOp::Max })
    }

    /// Joins some columns of some rows to their totals.
    pub fn join<S: Isa>(
        &self,
        isa: S,
        slots: Slots<'_>,
        part: [Range<usize>; 2],
        totals: &mut [f64],
    ) {
        let join = match (self.is_max, self.term.is_squared) {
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
        let (x, [pitch, spacing], width) = (
            slots.bind(&self.x).floats_from(&[]),
            [0, 1].map(|at| self.x.strides[at]),
            self.x.shape[2],
        );
        // A number that the term lacks is one that changes nothing.
        let [first, second, factors] = [(0, &[0.0]), (1, &[0.0]), (2, &[1.0])].map(|(at, none)| {
            let own = self.numbers[at].as_ref();
            own.map_or((&none[..], 0), |own| (slots.bind(own).floats_from(&[]), own.strides[0]))
        });
        let (op, Term { sign, kept, .. }) =
            (if IS_MAX { ReduceOp::Max } else { ReduceOp::Sum }, self.term);
        let of_row = move |(all, step): (&[f32], usize), row: usize| all[row * step];
        let pieces = by_run(columns, width).flat_map(|(run, own)| {
            blocks(own, 2 * BLOCK).map(move |own| (&x[run * spacing..], own))
        });
        isa.vectorize(
            #[inline(always)]
            move || {
                for (x, columns) in pieces {
                    let mut fold = Fold::<S, IS_MAX, IS_SQUARED>::new(isa, self, &columns);
                    let groups = blocks(rows.clone(), S::LANES).zip(totals.chunks_mut(S::LANES));
                    for (some, totals) in groups {
                        let mut partial = [fold.identity(); MAX_LANES];
                        for (partial, row) in partial.iter_mut().zip(some) {
                            let numbers = [
                                isa.splat(-of_row(first, row)),
                                isa.splat(-of_row(second, row)),
                                isa.splat(sign * of_row(factors, row)),
                            ];
                            *partial = fold.row(&x[row * pitch..], numbers);
                        }
                        let parts = [fold.across(partial)];
                        for (total, &part) in totals.iter_mut().zip(cast_slice::<_, f32>(&parts)) {
                            *total = f32::join(op, *total, part.into());
                        }
                    }
                    if !fold.may_have_dropped_nan() {
                        continue;
                    }
                    for (total, row) in totals.iter_mut().zip(rows.clone()) {
                        let [a, b, factor] = [first, second, factors].map(|own| of_row(own, row));
                        let term = |x: &f32| (f32::from_bits(x.to_bits() & kept) - a - b) * factor;
                        let values = x[row * pitch..][columns.clone()].iter();
                        if values.fold(false, |any, x| any | term(x).is_nan()) {
                            *total = f64::NAN;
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
        let start = rest.start.min(direct.x.shape[2] - S::LANES);
        // Other columns of its row change no maximum.
        let mask =
            |lane: usize| if IS_MAX || rest.contains(&(start + lane)) { u32::MAX } else { 0 };
        let mask: [u32; MAX_LANES] = std::array::from_fn(mask);
        Self {
            isa,
            kept: isa.splat(f32::from_bits(direct.term.kept)),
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
    fn term(&self, values: &[f32], [first, second, factor]: [S::Vector; 3]) -> S::Vector {
        let (isa, element) = (self.isa, self.masked(self.isa.load(values), self.kept));
        let term = isa.mul(isa.add(isa.add(element, first), second), factor);
        if IS_SQUARED { self.isa.mul(term, term) } else { term }
    }

    #[inline(always)]
    fn row(&mut self, row: &[f32], numbers: [S::Vector; 3]) -> S::Vector {
        let (isa, mut total, mut sum) = (self.isa, self.identity(), self.isa.splat(0.0));
        // One vector at a time would wait for each total.
        let mut runs = row[self.whole.clone()].chunks_exact(4 * S::LANES);
        for run in &mut runs {
            let mut terms = [total; 4];
            unroll!(at in ..4 => { terms[at] = self.term(&run[at * S::LANES..], numbers) });
            let [a, b, c, d] = terms;
            total = self.join(total, self.join(self.join(a, b), self.join(c, d)));
            sum = isa.add(sum, isa.add(isa.add(a, b), isa.add(c, d)));
        }
        for vector in runs.remainder().chunks_exact(S::LANES) {
            let term = self.term(vector, numbers);
            (total, sum) = (self.join(total, term), isa.add(sum, term));
        }
        if let Some((start, mask)) = self.rest {
            let term = self.masked(self.term(&row[start..], numbers), mask);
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
