//! Picks elements along lines in which neighbours come from neighbours, as in a flip, reflected padding
//! or a nearest enlargement. Then a whole vector is one shuffle of two. With several taps, transposing
//! is faster.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use crate::kernels::{Workspace, blocks};
use crate::operand::Matrix;
use crate::simd::Isa;

/// The most new elements, and the most old ones that they may span.
const HELD: usize = 1 << 14;

/// The shuffle for each vector of some new elements.
pub struct Shuffles<'a> {
    /// The old elements that they read.
    span: Range<usize>,
    /// Where in the span each pair of vectors starts.
    starts: &'a mut [u32],
    /// The bits of the indices into that pair.
    indices: &'a mut [f32],
}

impl<'a> Shuffles<'a> {
    pub fn new<'w: 'a, S: Isa>(workspace: &mut Workspace<'w>) -> Self {
        let starts = cast_slice_mut(workspace.take(HELD / S::LANES));
        Self { span: 0..0, starts, indices: workspace.take(HELD) }
    }

    /// Takes the ids for lines of this length, and says whether they are all shuffles.
    pub fn prepare<S: Isa>(&mut self, ids: &[u32], length: usize) -> bool {
        if ids.len() > HELD {
            return false;
        }
        let (mut start, mut end) = (u32::MAX, 0);
        for (vector, ids) in ids.chunks(S::LANES).enumerate() {
            let (least, most) =
                ids.iter().fold((u32::MAX, 0), |(least, most), &id| (least.min(id), most.max(id)));
            if most as usize >= length || (most - least) as usize >= 2 * S::LANES {
                return false;
            }
            (self.starts[vector], start, end) = (least, start.min(least), end.max(most + 1));
            let indices = self.indices[vector * S::LANES..].iter_mut();
            indices.zip(ids).for_each(|(to, id)| *to = f32::from_bits(id - least));
        }
        self.starts[..ids.len().div_ceil(S::LANES)].iter_mut().for_each(|own| *own -= start);
        self.span = start as usize..end as usize;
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
                        let (start, indices) = (
                            self.starts[vector] as usize,
                            isa.load(&self.indices[vector * S::LANES..]),
                        );
                        for line in 0..rows.len() {
                            let pair = &lines[line * old + start..][..2 * S::LANES];
                            let picked =
                                isa.permute([isa.load(pair), isa.load(&pair[S::LANES..])], indices);
                            isa.store(&mut results[line * new + vector * S::LANES..], picked);
                        }
                    }
                },
            );
            out.narrow(rows, 0..new).write(isa, results, new);
        }
    }
}
