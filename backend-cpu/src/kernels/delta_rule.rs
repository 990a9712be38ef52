//! delta_rule: S = exp(decay) S; S += beta (v - S k) kᵀ; out = scale S q, token by token
//!
//! Tiling: the rows of a state do not depend on each other. A task takes some of one head's, and keeps
//! them in its workspace through all the tokens.

use heapwise_backend::DeltaRule;

use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES};

const MAX_KEY_WIDTH: usize = 4096;
/// The rows of a task, which at the usual widths stay in L1.
const ROWS: usize = 32;

pub fn supports(step: &DeltaRule) -> bool {
    step.q.shape[3] <= MAX_KEY_WIDTH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &DeltaRule) {
    let rows = Split { items: step.state.shape[3], size: ROWS };
    let heads: usize = step.state.shape[..3].iter().product();
    let elements = (ROWS * step.q.shape[3]).saturating_mul(step.q.shape[1]);
    let strips = phases.split(heads * rows.pieces(), elements);
    phases.push(DeltaPhase { isa, step: step.clone(), rows, strips });
}

struct DeltaPhase<S> {
    isa: S,
    step: DeltaRule,
    rows: Split,
    /// Over the heads of the whole batch, and the pieces of `rows`.
    strips: Split,
}

impl<S: Isa> Phase for DeltaPhase<S> {
    fn tasks(&self) -> usize {
        self.strips.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        self.strips.piece(task).for_each(|strip| self.advance(strip, slots, workspace.lend()));
    }
}

impl<S: Isa> DeltaPhase<S> {
    fn advance(&self, strip: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, step, (rows, head)) = (self.isa, &self.step, self.rows.unravel(strip));
        let [_, key_heads, group, _, width] = [0, 1, 2, 3, 4].map(|axis| step.state.shape[axis]);
        let (batch, key_head, member) =
            (head / group / key_heads, head / group % key_heads, head % group);
        let stride = width.next_multiple_of(MAX_LANES);
        let [state, q, k, values] =
            [rows.len() * stride, stride, stride, rows.len()].map(|len| workspace.take(len));
        [&mut *state, q, k].into_iter().for_each(|padded| padded.fill(0.0));
        let stored =
            slots.matrix(&step.state, &[batch, key_head, member]).narrow(rows.clone(), 0..width);
        stored.read_exactly(isa, state, stride);

        let first = slots.row(&step.past, &[]).integer(batch) + i64::from(step.offset);
        for token in 0..step.q.shape[1] {
            let [v, out] = [&step.v, &step.out].map(|view| {
                slots.row(view, &[batch, token, key_head, member]).narrow(rows.clone())
            });
            match first + token as i64 {
                ..0 => {
                    out.assign(None);
                    continue;
                }
                0 => state.fill(0.0),
                _ => {}
            }
            let row = |view| slots.row(view, &[batch, token, key_head]);
            let [decay, beta] = [&step.decay, &step.beta]
                .map(|view| row(view).narrow(member..member + 1).read(isa, &mut [0.0])[0]);
            row(&step.q).read(isa, q);
            row(&step.k).read(isa, k);
            v.read(isa, values);
            let kept = decay.exp();
            isa.vectorize(
                #[inline(always)]
                || {
                    for (row, value) in state.chunks_exact_mut(stride).zip(&mut *values) {
                        let delta = beta * (*value - kept * dot(isa, row, k));
                        for (own, &k) in row.iter_mut().zip(&*k) {
                            *own = isa.fma(delta, k, kept * *own);
                        }
                        *value = step.scale * dot(isa, row, q);
                    }
                },
            );
            out.write(isa, values);
        }
        stored.write(isa, state, stride);
    }
}

#[inline(always)]
fn dot<S: Isa>(isa: S, left: &[f32], right: &[f32]) -> f32 {
    let mut sum = isa.splat(0.0);
    for (left, right) in left.chunks_exact(S::LANES).zip(right.chunks_exact(S::LANES)) {
        sum = isa.mul_add(isa.load(left), isa.load(right), sum);
    }
    isa.sums([sum; 4])[0]
}
