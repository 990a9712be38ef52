//! Resampling along lines in which neighbouring new elements are made of neighbouring old ones, as in
//! padding or enlarging. Then a tap of a whole vector is a shuffle of two vectors.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::Taps;
use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::{Isa, math};

/// The most taps of all the new elements together, and the most old elements that they may span.
const HELD: usize = 1 << 14;

/// The taps of some new elements, by vector and then by tap.
pub struct Shuffles<'a> {
    /// The old elements that they read.
    span: Range<usize>,
    taps: usize,
    is_weighted: bool,
    /// Where in the span each pair of vectors starts.
    starts: &'a mut [u32],
    /// The bits of the indices into that pair.
    indices: &'a mut [f32],
    weights: &'a mut [f32],
}

impl<'a> Shuffles<'a> {
    pub fn new<'w: 'a, S: Isa>(workspace: &mut Workspace<'w>) -> Self {
        let starts = cast_slice_mut(workspace.take(HELD / S::LANES));
        let [indices, weights] = [(); 2].map(|()| workspace.take(HELD));
        Self { span: 0..0, taps: 0, is_weighted: false, starts, indices, weights }
    }

    /// Takes the taps for lines of this length, and says whether they are all shuffles.
    pub fn prepare<S: Isa>(&mut self, Taps { ids, weights }: &Taps<'_>, length: usize) -> bool {
        let (taps, vectors) = (ids.rows(), ids.columns().div_ceil(S::LANES));
        if taps * vectors > self.starts.len() {
            return false;
        }
        let (mut start, mut end) = (u32::MAX, 0);
        for at in 0..taps * vectors {
            let (tap, first) = (at % taps, at / taps * S::LANES);
            let own = first..ids.columns().min(first + S::LANES);
            let ids = &ids.row(tap).as_slice::<u32>()[own.clone()];
            let (least, most) =
                ids.iter().fold((u32::MAX, 0), |(least, most), &id| (least.min(id), most.max(id)));
            if most as usize >= length || (most - least) as usize >= 2 * S::LANES {
                return false;
            }
            (self.starts[at], start, end) = (least, start.min(least), end.max(most + 1));
            let [indices, factors] = [&mut self.indices, &mut self.weights]
                .map(|all| &mut all[at * S::LANES..][..S::LANES]);
            indices.fill(0.0);
            indices.iter_mut().zip(ids).for_each(|(to, id)| *to = f32::from_bits(id - least));
            if let Some(weights) = weights {
                factors.fill(0.0);
                weights.row(tap).narrow(own).read_bits(&mut factors[..ids.len()]);
            }
        }
        self.starts[..taps * vectors].iter_mut().for_each(|own| *own -= start);
        (self.span, self.taps, self.is_weighted) =
            (start as usize..end as usize, taps, weights.is_some());
        self.span.len() <= HELD
    }

    /// Each row of `out` is made of the same row of `x`.
    pub fn apply<S: Isa>(
        &self,
        isa: S,
        x: Matrix<'_>,
        out: Matrix<'_>,
        mut workspace: Workspace<'_>,
    ) {
        let (old, new) = (self.span.len(), out.columns());
        // Short lines go together, to share the cost of reading and writing them.
        let count = (HELD / 4 / old.max(new)).max(1);
        let [lines, results] = [old, new].map(|len| workspace.take(count * len + 2 * S::LANES));
        for rows in blocks(0..x.rows(), count) {
            x.narrow(rows.clone(), self.span.clone()).read_exactly(isa, lines, old);
            isa.vectorize(
                #[inline(always)]
                || {
                    // A line's last vector spills into the next line, so it is stored first.
                    for vector in (0..new.div_ceil(S::LANES)).rev() {
                        for line in 0..rows.len() {
                            let total = self.combine(isa, vector, &lines[line * old..]);
                            isa.store(&mut results[line * new + vector * S::LANES..], total);
                        }
                    }
                },
            );
            out.narrow(rows, 0..new).write(isa, results, new);
        }
    }

    /// One vector of the new elements of a line.
    #[inline(always)]
    fn combine<S: Isa>(&self, isa: S, vector: usize, line: &[f32]) -> S::Vector {
        let (first, mut total) = (vector * self.taps, isa.splat(0.0));
        for at in first..first + self.taps {
            let pair = &line[self.starts[at] as usize..][..2 * S::LANES];
            let indices = isa.load(&self.indices[at * S::LANES..]);
            let values = isa.permute([isa.load(pair), isa.load(&pair[S::LANES..])], indices);
            total = match self.is_weighted {
                true => isa.mul_add(values, isa.load(&self.weights[at * S::LANES..]), total),
                false if at == first => values,
                false => isa.lanewise(total, values, math::max),
            };
        }
        total
    }
}
