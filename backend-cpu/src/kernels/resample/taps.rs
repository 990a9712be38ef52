//! Applies taps with vectors along each of three axes.

use bytemuck::cast_slice_mut;
use heapwise_backend::DType;

use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Float, Isa, MAX_LANES, math, unroll};

/// The floats of output that a task holds at a time.
const MADE: usize = 1 << 13;

/// The most rows that are joined in one pass.
const TAPS: usize = 12;

/// `[taps, new]`.
pub struct Taps<'a> {
    pub ids: Matrix<'a>,
    pub weights: Option<Matrix<'a>>,
}

impl Taps<'_> {
    /// The ids, if each new element is a copy of one old one.
    fn picks(&self) -> Option<&[u32]> {
        (self.ids.rows() == 1 && self.weights.is_none()).then(|| self.ids.row(0).as_slice())
    }

    /// What comes before the first tap.
    fn identity(&self) -> f32 {
        if self.weights.is_some() { -0.0 } else { f32::NEG_INFINITY }
    }

    /// Each row of `out` is made of rows of `x`.
    pub fn along_rows<S: Isa, T: Float>(
        &self,
        isa: S,
        x: Matrix<'_>,
        out: Matrix<'_>,
        mut workspace: Workspace<'_>,
    ) {
        if let Some(ids) = self.picks().filter(|_| x.dtype() == out.dtype()) {
            for (element, &id) in ids.iter().enumerate() {
                out.row(element).assign(((id as usize) < x.rows()).then(|| x.row(id as usize)));
            }
            return;
        }
        let (width, taps) = (out.columns(), self.ids.rows());
        let (totals, zeros) = (workspace.take(width), workspace.take(width));
        zeros.fill(0.0);
        if let Some(weights) = self.weights
            && width >= S::LANES
            && [x, out].iter().all(|own| own.row(0).holds(DType::F32))
        {
            let blend = match width.div_ceil(S::LANES) {
                1 => blend_rows::<S, 1>,
                2 => blend_rows::<S, 2>,
                3 | 5 | 6 => blend_rows::<S, 3>,
                _ => blend_rows::<S, 4>,
            };
            return blend(isa, [self.ids, weights], (x, zeros), out);
        }
        let spares = workspace.take(TAPS * width);
        isa.vectorize(
            #[inline(always)]
            || {
                for element in 0..out.rows() {
                    for some in blocks(0..taps, TAPS) {
                        let mut rows = [(&*zeros, 0.0); TAPS];
                        for ((row, spare), tap) in
                            rows.iter_mut().zip(spares.chunks_mut(width)).zip(some.clone())
                        {
                            let id = self.ids.row(tap).get::<u32>(element) as usize;
                            if id < x.rows() {
                                row.0 = x.row(id).floats::<S, T>(isa, spare);
                            }
                            row.1 = self.weights.map_or(0.0, |own| own.row(tap).get(element));
                        }
                        let (rows, out) = (&rows[..some.len()], out.row(element));
                        if some.len() == taps && out.holds(DType::F32) {
                            out.with_floats(
                                #[inline(always)]
                                |to| self.join_rows(isa, rows, false, to),
                            );
                            continue;
                        }
                        self.join_rows(isa, rows, some.start > 0, totals);
                        if some.end == taps {
                            out.write(isa, totals);
                        }
                    }
                }
            },
        );
    }

    /// Joins some rows, each with its weight, to the totals so far or to none.
    #[inline(always)]
    fn join_rows<S: Isa>(
        &self,
        isa: S,
        rows: &[(&[f32], f32)],
        accumulate: bool,
        totals: &mut [f32],
    ) {
        let (identity, is_weighted) = (self.identity(), self.weights.is_some());
        let mut done = 0;
        macro_rules! vectors {
            ($count:literal) => {
                while done + $count * S::LANES <= totals.len() {
                    let to = &mut totals[done..done + $count * S::LANES];
                    let mut sums = [isa.splat(identity); $count];
                    if accumulate {
                        unroll!(i in ..$count => { sums[i] = isa.load(&to[i * S::LANES..]) });
                    }
                    for &(row, weight) in rows {
                        let row = &row[done..done + $count * S::LANES];
                        unroll!(i in ..$count => {
                            let values = isa.load(&row[i * S::LANES..]);
                            sums[i] = match is_weighted {
                                true => isa.mul_add(values, isa.splat(weight), sums[i]),
                                false => isa.lanewise(sums[i], values, math::max),
                            };
                        });
                    }
                    unroll!(i in ..$count => { isa.store(&mut to[i * S::LANES..], sums[i]) });
                    done += $count * S::LANES;
                }
            };
        }
        vectors!(7);
        vectors!(2);
        vectors!(1);
        for (at, total) in totals.iter_mut().enumerate().skip(done) {
            *total = if accumulate { *total } else { identity };
            for &(row, weight) in rows {
                *total = if is_weighted {
                    isa.fma(row[at], weight, *total)
                } else {
                    math::max(*total, row[at])
                };
            }
        }
    }

    /// Each row of `out` is made of the same row of `x`, and all rows go together.
    pub fn across_lines<S: Isa>(
        &self,
        isa: S,
        x: Matrix<'_>,
        out: Matrix<'_>,
        mut workspace: Workspace<'_>,
    ) {
        let (columns, totals) =
            (workspace.take((x.columns() + 1) * MAX_LANES), workspace.take(MADE));
        // The column past the last holds the zeros.
        let unused = if x.rows() < MAX_LANES { 0 } else { x.columns() * MAX_LANES };
        columns[unused..].fill(0.0);
        x.transposed().read(isa, columns, MAX_LANES);
        let columns = columns.as_chunks::<MAX_LANES>().0;
        for elements in blocks(0..out.columns(), MADE / MAX_LANES) {
            let made = &mut totals.as_chunks_mut::<MAX_LANES>().0[..elements.len()];
            isa.vectorize(
                #[inline(always)]
                || {
                    for tap in 0..self.ids.rows() {
                        let ids = &self.ids.row(tap).as_slice::<u32>()[elements.clone()];
                        let weights = self
                            .weights
                            .map(|own| &own.row(tap).as_slice::<f32>()[elements.clone()]);
                        for (index, (totals, &id)) in made.iter_mut().zip(ids).enumerate() {
                            let column = &columns[(id as usize).min(columns.len() - 1)];
                            for start in (0..MAX_LANES).step_by(S::LANES) {
                                let total = if tap == 0 {
                                    isa.splat(self.identity())
                                } else {
                                    isa.load(&totals[start..])
                                };
                                let values = isa.load(&column[start..]);
                                let total = match weights {
                                    Some(weights) => {
                                        isa.mul_add(values, isa.splat(weights[index]), total)
                                    }
                                    None => isa.lanewise(total, values, math::max),
                                };
                                isa.store(&mut totals[start..], total);
                            }
                        }
                    }
                },
            );
            out.narrow(0..out.rows(), elements).transposed().write(isa, totals, MAX_LANES);
        }
    }

    /// The same, one row at a time.
    pub fn along_lines<S: Isa, T: Float>(
        &self,
        isa: S,
        x: Matrix<'_>,
        out: Matrix<'_>,
        mut workspace: Workspace<'_>,
    ) {
        if let Some(weights) = self.weights
            && [x, out].iter().all(|own| own.row(0).holds(DType::F32))
        {
            for rows in blocks(0..x.rows(), 4) {
                let blend = [
                    blend_lines::<S, 1>,
                    blend_lines::<S, 2>,
                    blend_lines::<S, 3>,
                    blend_lines::<S, 4>,
                ][rows.len() - 1];
                let [x, out] = [x, out].map(|own| own.narrow(rows.clone(), 0..own.columns()));
                blend(isa, [self.ids, weights], x, out);
            }
            return;
        }
        // The taps of so many elements are near one another, so their cache lines are still in L1.
        const ELEMENTS: usize = 128;
        let [totals, values, stored] = [(); 3].map(|()| workspace.take(out.columns()));
        isa.vectorize(
            #[inline(always)]
            || {
                for line in 0..x.rows() {
                    totals.fill(self.identity());
                    for some in blocks(0..out.columns(), ELEMENTS) {
                        let stored = &mut cast_slice_mut::<_, T>(stored)[..some.len()];
                        for tap in 0..self.ids.rows() {
                            x.row(line).gather(&self.ids.row(tap).as_slice()[some.clone()], stored);
                            T::widen_all(isa, stored, values);
                            let pairs = totals[some.clone()].iter_mut().zip(&*values);
                            match self.weights {
                                Some(weights) => pairs
                                    .zip(&weights.row(tap).as_slice::<f32>()[some.clone()])
                                    .for_each(|((total, &value), &weight)| {
                                        *total = isa.fma(value, weight, *total);
                                    }),
                                None => pairs
                                    .for_each(|(total, &value)| *total = math::max(*total, value)),
                            }
                        }
                    }
                    out.row(line).write(isa, totals);
                }
            },
        );
    }
}

/// Weighs rows of f32, so many vectors at a time. The last vectors of a row overlap those before them.
fn blend_rows<S: Isa, const VECTORS: usize>(
    isa: S,
    [ids, weights]: [Matrix<'_>; 2],
    (x, zeros): (Matrix<'_>, &[f32]),
    out: Matrix<'_>,
) {
    let (taps, width) = (ids.rows(), out.columns());
    let ((ids, by_id), (weights, by_weight)) = (ids.span::<u32>(), weights.span::<f32>());
    let (values, pitch) = x.span::<f32>();
    isa.vectorize(
        #[inline(always)]
        move || {
            for element in 0..out.rows() {
                out.row(element).with_floats(
                    #[inline(always)]
                    |to| {
                        let to = &mut to[..width];
                        for first in (0..width).step_by(VECTORS * S::LANES) {
                            let start = |at: usize| (first + at * S::LANES).min(width - S::LANES);
                            let mut totals = [isa.splat(-0.0); VECTORS];
                            for tap in 0..taps {
                                let id = ids[tap * by_id + element] as usize;
                                let row = if id < x.rows() { &values[id * pitch..] } else { zeros };
                                let (row, weight) = (&row[..width], isa.splat(weights[tap * by_weight + element]));
                                unroll!(at in ..VECTORS => {
                                    totals[at] = isa.mul_add(isa.load(&row[start(at)..]), weight, totals[at]);
                                });
                            }
                            unroll!(at in ..VECTORS => { isa.store(&mut to[start(at)..], totals[at]) });
                        }
                    },
                );
            }
        },
    );
}

/// Weighs single elements of so many lines of f32, which share the loads of the taps.
fn blend_lines<S: Isa, const LINES: usize>(
    isa: S,
    [ids, weights]: [Matrix<'_>; 2],
    x: Matrix<'_>,
    out: Matrix<'_>,
) {
    const ELEMENTS: usize = 64;
    let length = x.columns();
    let lines: [&[f32]; LINES] = std::array::from_fn(|line| &x.row(line).as_slice()[..length]);
    isa.vectorize(
        #[inline(always)]
        move || {
            for some in blocks(0..out.columns(), ELEMENTS) {
                let (mut totals, mut found) = ([[-0.0; ELEMENTS]; LINES], [[0.0; ELEMENTS]; LINES]);
                for tap in 0..ids.rows() {
                    let ids = &ids.row(tap).as_slice::<u32>()[some.clone()];
                    for (at, &id) in (0..ELEMENTS).zip(ids) {
                        let place = (id as usize).min(length.saturating_sub(1));
                        unroll!(line in ..LINES => { found[line][at] = lines[line][place] });
                    }
                    let weights = &weights.row(tap).as_slice::<f32>()[some.clone()];
                    for (totals, found) in totals.iter_mut().zip(&found) {
                        for ((total, &found), (&id, &weight)) in
                            totals.iter_mut().zip(found).zip(ids.iter().zip(weights))
                        {
                            *total = isa.fma(
                                if id < length as u32 { found } else { 0.0 },
                                weight,
                                *total,
                            );
                        }
                    }
                }
                for (line, totals) in totals.iter().enumerate() {
                    out.row(line).narrow(some.clone()).write_bits(&totals[..some.len()]);
                }
            }
        },
    );
}
