//! Resamples along lines in which neighbours come from neighbours, as in a flip, reflected padding or an
//! enlargement. Then each tap of a whole vector is a shuffle of one or two.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use heapwise_backend::DType;

use super::Taps;
use crate::kernels::{Workspace, overlapping};
use crate::operand::Matrix;
use crate::simd::{Isa, math, unroll};

/// The most taps of all the new elements, and the most old elements that they may span.
const HELD: usize = 1 << 13;

/// The old elements that a vector of new ones reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Source {
    start: u32,
    /// With more than two, its elements are read one by one.
    vectors: u32,
}

/// The shuffles for each vector of some new elements. The last vector overlaps the one before it.
pub struct Shuffles<'a> {
    /// The old elements that they read.
    span: Range<usize>,
    taps: usize,
    is_weighted: bool,
    /// Their starts count from that of the span.
    sources: &'a mut [Source],
    /// By vector and tap: the bits of the indices into the source, and their weights.
    indices: &'a mut [f32],
    weights: &'a mut [f32],
}

impl<'a> Shuffles<'a> {
    pub fn new<'w: 'a, S: Isa>(workspace: &mut Workspace<'w>) -> Self {
        let sources = cast_slice_mut(workspace.take(2 * HELD / S::LANES));
        let [indices, weights] = [(); 2].map(|()| workspace.take(HELD));
        Self { span: 0..0, taps: 0, is_weighted: false, sources, indices, weights }
    }

    /// Takes the taps for lines of this length, and says whether they suit.
    pub fn prepare<S: Isa>(
        &mut self,
        isa: S,
        Taps { ids, weights }: &Taps<'_>,
        length: usize,
    ) -> bool {
        let (taps, new) = (ids.rows(), ids.columns());
        if taps > 4 || new < S::LANES || taps * new.next_multiple_of(S::LANES) > HELD {
            return false;
        }
        (self.taps, self.is_weighted) = (taps, weights.is_some());
        isa.vectorize(
            #[inline(always)]
            || {
                let (mut start, mut end) = (usize::MAX, 0);
                for (vector, first) in overlapping(new, S::LANES).enumerate() {
                    let of_tap = |tap: usize| &ids.row(tap).as_slice::<u32>()[first..][..S::LANES];
                    let (mut least, mut most) = (u32::MAX, 0);
                    for tap in 0..taps {
                        of_tap(tap)
                            .iter()
                            .for_each(|&id| (least, most) = (least.min(id), most.max(id)));
                    }
                    let vectors = (most - least) as usize / S::LANES + 1;
                    // With several taps, transposing is faster than reading one by one.
                    if most as usize >= length || vectors > 2 && taps > 1 {
                        return false;
                    }
                    let least = (least as usize).min(length.saturating_sub(vectors * S::LANES));
                    (start, end) = (start.min(least), end.max(least + vectors * S::LANES));
                    self.sources[vector] = Source { start: least as u32, vectors: vectors as u32 };
                    for (tap, at) in (0..taps).map(|tap| (tap, (vector * taps + tap) * S::LANES)) {
                        let indices = self.indices[at..].iter_mut().zip(of_tap(tap));
                        indices.for_each(|(to, id)| *to = f32::from_bits(id - least as u32));
                        if let Some(weights) = weights {
                            isa.store(
                                &mut self.weights[at..],
                                isa.load(&weights.row(tap).as_slice()[first..]),
                            );
                        }
                    }
                }
                self.sources[..new.div_ceil(S::LANES)]
                    .iter_mut()
                    .for_each(|own| own.start -= start as u32);
                self.span = start..end;
                self.span.len() <= HELD
            },
        )
    }

    /// Each row of `out` is made of the same row of `x`.
    pub fn apply<S: Isa>(&self, isa: S, x: Matrix<'_>, out: Matrix<'_>, workspace: Workspace<'_>) {
        let x = x.narrow(0..x.rows(), self.span.start..self.span.end.min(x.columns()));
        match self.taps {
            1 => self.shuffle_rows::<S, 1>(isa, x, out, workspace),
            2 => self.shuffle_rows::<S, 2>(isa, x, out, workspace),
            3 => self.shuffle_rows::<S, 3>(isa, x, out, workspace),
            _ => self.shuffle_rows::<S, 4>(isa, x, out, workspace),
        }
    }

    fn shuffle_rows<S: Isa, const TAPS: usize>(
        &self,
        isa: S,
        x: Matrix<'_>,
        out: Matrix<'_>,
        mut workspace: Workspace<'_>,
    ) {
        let [line, results] = [self.span.len(), out.columns()].map(|len| workspace.take(len));
        isa.vectorize(
            #[inline(always)]
            move || {
                for row in 0..x.rows() {
                    let (x, out) = (x.row(row), out.row(row));
                    let values = if x.holds(DType::F32) && x.len() == line.len() {
                        x.as_slice()
                    } else {
                        x.read(isa, line);
                        &*line
                    };
                    if out.holds(DType::F32) {
                        out.with_floats(
                            #[inline(always)]
                            |to| self.shuffle::<S, TAPS>(isa, values, to),
                        );
                    } else {
                        self.shuffle::<S, TAPS>(isa, values, results);
                        out.write(isa, results);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn shuffle<S: Isa, const TAPS: usize>(&self, isa: S, line: &[f32], to: &mut [f32]) {
        let tables = self
            .indices
            .chunks_exact(TAPS * S::LANES)
            .zip(self.weights.chunks_exact(TAPS * S::LANES));
        for ((first, source), (indices, weights)) in
            overlapping(to.len(), S::LANES).zip(&*self.sources).zip(tables)
        {
            let from = &line[source.start as usize..];
            let mut picked = [isa.splat(0.0); TAPS];
            match source.vectors {
                1 => {
                    unroll!(tap in ..TAPS => {
                        picked[tap] = isa.permute([isa.load(from); 2], isa.load(&indices[tap * S::LANES..]));
                    });
                }
                2 => {
                    unroll!(tap in ..TAPS => {
                        let pair = [isa.load(from), isa.load(&from[S::LANES..])];
                        picked[tap] = isa.permute(pair, isa.load(&indices[tap * S::LANES..]));
                    });
                }
                _ => {
                    let (lanes, indices): (&mut [f32], &[u32]) =
                        (cast_slice_mut(&mut picked), cast_slice(indices));
                    unroll!(lane in ..S::LANES => { lanes[lane] = from[indices[lane] as usize] });
                }
            }
            let mut total = picked[0];
            unroll!(tap in ..TAPS => {
                total = match (self.is_weighted, tap) {
                    (true, 0) => isa.mul(total, isa.load(weights)),
                    (true, _) => isa.mul_add(picked[tap], isa.load(&weights[tap * S::LANES..]), total),
                    (false, 0) => total,
                    (false, _) => isa.lanewise(total, picked[tap], math::max),
                };
            });
            isa.store(&mut to[first..], total);
        }
    }
}
