//! resample: out[b, o, n, i] = Σ weights[b, t, n] * x[b, o, ids[b, t, n], i]
//!
//! Tiling: a task takes some blocks of the new elements of one `b` and `o`. Where `i` runs far enough,
//! a tap is a row that vectors read. Otherwise the elements of each tap are gathered first.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use heapwise_backend::Resample;

use super::{BLOCK, Phase, Phases, Split, Workspace, blocks};
use crate::operand::{Matrix, Slots};
use crate::simd::{Float, Isa, with_float};

/// The shortest rows that are worth reading as such.
const MIN_ROW: usize = 8;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Resample) {
    let [batch, outer, new, inner] = [0, 1, 2, 3].map(|axis| step.out.shape[axis]);
    let elements =
        Split { items: new, size: if inner < MIN_ROW { BLOCK } else { BLOCK.div_ceil(inner) } };
    let cost = 2 * step.ids.shape[1] * new.min(elements.size) * inner;
    let pieces = phases.split(batch * outer * elements.pieces(), cost);
    phases.push(ResamplePhase { isa, step: step.clone(), elements, pieces });
}

struct ResamplePhase<S> {
    isa: S,
    step: Resample,
    elements: Split,
    /// By batch, outer index and elements.
    pieces: Split,
}

impl<S: Isa> Phase for ResamplePhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Resample { x, ids, weights, out } = &self.step;
        let mut buffers = [(); 3].map(|()| workspace.take(BLOCK));
        for index in self.pieces.piece(task) {
            let (elements, index) = self.elements.unravel(index);
            let (batch, outer) = (index / out.shape[1], index % out.shape[1]);
            let taps =
                |view| slots.matrix(view, &[batch]).narrow(0..ids.shape[1], elements.clone());
            let block = Block {
                x: slots.matrix(x, &[batch, outer]),
                ids: taps(ids),
                weights: taps(weights),
                out: slots.matrix(out, &[batch, outer]).narrow(elements, 0..out.shape[3]),
            };
            match out.shape[3] {
                ..MIN_ROW => {
                    with_float!(x.dtype, T => block.gather::<S, T>(self.isa, &mut buffers))
                }
                inner => blocks(0..inner, BLOCK)
                    .for_each(|part| block.sum_rows(self.isa, part, &mut buffers)),
            }
        }
    }
}

struct Block<'a> {
    x: Matrix<'a>,
    ids: Matrix<'a>,
    weights: Matrix<'a>,
    out: Matrix<'a>,
}

impl Block<'_> {
    fn sum_rows<S: Isa>(
        &self,
        isa: S,
        columns: Range<usize>,
        [sums, values, _]: &mut [&mut [f32]; 3],
    ) {
        let sums = &mut sums[..columns.len()];
        isa.vectorize(
            #[inline(always)]
            || {
                for element in 0..self.out.rows() {
                    sums.fill(0.0);
                    for tap in 0..self.ids.rows() {
                        let id = self.ids.row(tap).get::<u32>(element) as usize;
                        if id < self.x.rows() {
                            let weight = self.weights.row(tap).get(element);
                            let values = self.x.row(id).narrow(columns.clone()).read(isa, values);
                            for (sum, &value) in sums.iter_mut().zip(&*values) {
                                *sum = isa.fma(value, weight, *sum);
                            }
                        }
                    }
                    self.out.row(element).narrow(columns.clone()).write(isa, sums);
                }
            },
        );
    }

    fn gather<S: Isa, T: Float>(&self, isa: S, [sums, values, stored]: &mut [&mut [f32]; 3]) {
        let (lines, count) = (self.x.transposed(), self.out.rows());
        let (sums, stored) = (&mut sums[..count], &mut cast_slice_mut::<_, T>(stored)[..count]);
        isa.vectorize(
            #[inline(always)]
            || {
                for line in 0..lines.rows() {
                    sums.fill(0.0);
                    for tap in 0..self.ids.rows() {
                        lines.row(line).gather(self.ids.row(tap).as_slice(), stored);
                        T::widen_all(isa, stored, &mut values[..count]);
                        let terms = values.iter().zip(self.weights.row(tap).as_slice::<f32>());
                        for (sum, (&value, &weight)) in sums.iter_mut().zip(terms) {
                            *sum = isa.fma(value, weight, *sum);
                        }
                    }
                    self.out.transposed().row(line).write(isa, sums);
                }
            },
        );
    }
}
