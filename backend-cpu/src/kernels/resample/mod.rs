//! resample: out[b, o, n, i] = Σ weights[b, t, n] * x[b, o, ids[b, t, n], i], or the greatest such x
//!
//! Tiling: a task takes some blocks of the new elements, for a few `o` of one `b`. Vectors run along `i`
//! if that is long enough, or else along `o`, for which the block is transposed. With few of either,
//! they run along `n`, and the elements of each tap are gathered first. Where the taps allow it,
//! `shuffles` takes the place of the last two.

pub mod planes;
mod shuffles;
mod taps;

use std::ops::Range;

use heapwise_backend::Resample;

use super::{BLOCK, Phase, Phases, Split, WORKSPACE, Workspace, blocks};
use crate::operand::{Bound, Matrix, Slots};
use crate::simd::{Isa, MAX_LANES, with_float};
use shuffles::Shuffles;
use taps::Taps;

/// The floats of input that a task holds at a time.
const HELD: usize = WORKSPACE / 2 - 4 * BLOCK;

/// The axis along which vectors run.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Inner,
    Outer,
    New,
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Resample) {
    let [batch, outer, new, inner] = [0, 1, 2, 3].map(|axis| step.out.shape[axis]);
    let (length, taps) = (step.x.shape[2], step.ids.shape[1]);
    // A transposed block is read whole, which pays only if much of it is used.
    let is_dense = length <= HELD / MAX_LANES && length <= 4 * new * taps;
    let (lanes, lines, size) = match inner {
        8.. => (Lanes::Inner, 1, (8 * BLOCK).div_ceil(inner)),
        // Many lines share the making of their shuffles.
        _ if taps == 1 && new > BLOCK => {
            (Lanes::New, outer.div_ceil(2 * phases.threads).clamp(4, 64), 2 * BLOCK)
        }
        _ if is_dense && outer >= MAX_LANES => (Lanes::Outer, MAX_LANES, new),
        _ => (Lanes::New, 4, BLOCK),
    };
    let (lines, elements) = (Split { items: outer, size: lines }, Split { items: new, size });
    let cost = (taps + 1) * new.min(size) * inner * lines.size;
    let pieces = phases.split(batch * lines.pieces() * elements.pieces(), cost);
    phases.push(ResamplePhase { isa, step: step.clone(), lanes, lines, elements, pieces });
}

struct ResamplePhase<S> {
    isa: S,
    step: Resample,
    lanes: Lanes,
    /// The pieces of `o`, and those of `n`.
    lines: Split,
    elements: Split,
    /// By batch, lines and elements.
    pieces: Split,
}

impl<S: Isa> Phase for ResamplePhase<S> {
    fn tasks(&self) -> usize {
        self.pieces.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, Resample { x, ids, weights, out }) = (self.isa, &self.step);
        let ([x, ids, out], weights) = (
            [x, ids, out].map(|view| slots.bind(view)),
            weights.as_ref().map(|own| slots.bind(own)),
        );
        let (mut shuffles, mut prepared, mut is_shuffled) =
            (Shuffles::new::<S>(&mut workspace), None, false);
        for index in self.pieces.piece(task) {
            let (elements, index) = self.elements.unravel(index);
            let (lines, batch) = self.lines.unravel(index);
            let taps = Taps {
                ids: of_elements(ids, batch, &elements),
                weights: weights.map(|own| of_elements(own, batch, &elements)),
            };
            let inner = out.view.shape[3];
            if self.lanes == Lanes::Inner {
                let [x, out] = [x, out].map(|view| view.matrix(&[batch, lines.start]));
                for columns in blocks(0..inner, BLOCK) {
                    let out = out.narrow(elements.clone(), columns.clone());
                    with_float!(x.dtype(), T => taps.along_rows::<S, T>(isa, x.narrow(0..x.rows(), columns), out, workspace.lend()));
                }
                continue;
            }
            if prepared != Some((batch, elements.start)) {
                prepared = Some((batch, elements.start));
                is_shuffled = shuffles.prepare(isa, &taps, x.view.shape[2]);
            }
            for column in 0..inner {
                let x = lines_of(x, [batch, column], &lines, &(0..x.view.shape[2]));
                let out = lines_of(out, [batch, column], &lines, &elements);
                match self.lanes {
                    _ if is_shuffled => shuffles.apply(isa, x, out, workspace.lend()),
                    Lanes::Outer => taps.across_lines(isa, x, out, workspace.lend()),
                    _ => {
                        with_float!(x.dtype(), T => taps.along_lines::<S, T>(isa, x, out, workspace.lend()))
                    }
                }
            }
        }
    }
}

fn of_elements<'a>(taps: Bound<'a, '_>, batch: usize, elements: &Range<usize>) -> Matrix<'a> {
    taps.matrix(&[batch]).narrow(0..taps.view.shape[1], elements.clone())
}

/// Part of the middle two axes of a view, at an index of the first and the last.
fn lines_of<'a>(
    bound: Bound<'a, '_>,
    [batch, column]: [usize; 2],
    lines: &Range<usize>,
    elements: &Range<usize>,
) -> Matrix<'a> {
    let (first, strides) =
        (bound.offset(&[batch, lines.start, elements.start, column]), &bound.view.strides);
    Matrix::new(bound.whole, first, [lines.len(), elements.len()], [strides[1], strides[2]])
}
