//! rope: each pair (u, v) of a normalised head becomes (u cos θ - v sin θ, v cos θ + u sin θ)
//!
//! Tiling: a task takes some tokens. It computes the angles of a token once, for all the heads of
//! all the parts.
//!
//! Precondition: a head is at most `MAX_WIDTH` wide.

use heapwise_backend::{Angles, Positions, Rope, RopeLayout};

use super::rows::index_in;
use super::{Phase, Phases, Split, WORKSPACE, Workspace, norm};
use crate::operand::Slots;
use crate::simd::{Isa, math};

const MAX_WIDTH: usize = WORKSPACE / 8;

pub fn supports(rope: &Rope) -> bool {
    rope.parts[0].x.shape[3] <= MAX_WIDTH
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, rope: &Rope) {
    let shape = &rope.parts[0].x.shape;
    let heads: usize = rope.parts.iter().map(|part| part.x.shape[2]).sum();
    let tokens = phases.split(shape[0] * shape[1], heads * shape[3]);
    phases.push(RopePhase { isa, rope: rope.clone(), tokens });
}

struct RopePhase<S> {
    isa: S,
    rope: Rope,
    /// The tokens of the whole batch.
    tokens: Split,
}

impl<S: Isa> Phase for RopePhase<S> {
    fn tasks(&self) -> usize {
        self.tokens.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let (isa, Rope { layout, positions, angles, parts, .. }) = (self.isa, &self.rope);
        let (tokens, width) = (parts[0].x.shape[1], parts[0].x.shape[3]);
        let frequencies = match angles {
            Angles::Frequencies(view) => {
                &*slots.row(view, &[]).read(isa, workspace.take(width / 2))
            }
            Angles::Table { .. } => &[],
        };
        // Each holds the factors of the new u, and then those of the new v.
        let (sines, cosines) = (workspace.take(width), workspace.take(width));
        let (values, weights) = (workspace.take(width), workspace.take(width));
        for index in self.tokens.piece(task) {
            let (batch, token) = (index / tokens, index % tokens);
            let position = match positions {
                Positions::After { past, offset } => {
                    slots.row(past, &[]).integer(batch) + i64::from(*offset) + token as i64
                }
                Positions::Ids(ids) => slots.row(ids, &[batch]).integer(token),
                Positions::Tokens => token as i64,
            };
            if let Angles::Table { cos, sin } = angles {
                for (table, factors) in [(cos, &mut *cosines), (sin, &mut *sines)] {
                    for (member, factors) in factors.chunks_mut(width / 2).enumerate() {
                        slots.row(table, &[batch, token, member]).read(isa, factors);
                    }
                }
            } else {
                sines_and_cosines(isa, position as f32, frequencies, sines, cosines);
                sines.copy_within(..width / 2, width / 2);
                cosines.copy_within(..width / 2, width / 2);
            }
            let slot = self.rope.slots.as_ref().map(|own| slots.row(own, &[batch]).integer(token));
            for part in parts {
                let place = if part.cached { slot.unwrap_or(position) } else { token as i64 };
                let Some(place) = index_in(place, part.out.shape[1]) else { continue };
                let x = slots.matrix(&part.x, &[batch, token]);
                let out = slots.matrix(&part.out, &[batch, place]);
                if let Some(norm) = &part.norm {
                    slots.row(&norm.weight, &[]).read(isa, weights);
                }
                for head in 0..x.rows() {
                    x.row(head).read(isa, values);
                    if let Some(norm) = &part.norm {
                        let factor = norm::factor(isa, x.row(head), norm.eps, workspace.lend());
                        norm::apply(isa, values, factor, weights);
                    }
                    if part.rotate {
                        rotate(isa, *layout, values, sines, cosines);
                    }
                    out.row(head).write(isa, values);
                }
            }
        }
    }
}

fn sines_and_cosines<S: Isa>(
    isa: S,
    position: f32,
    frequencies: &[f32],
    sines: &mut [f32],
    cosines: &mut [f32],
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for ((sin, cos), frequency) in sines.iter_mut().zip(cosines).zip(frequencies) {
                (*sin, *cos) = math::sin_cos(isa, position * frequency);
            }
        },
    );
}

fn rotate<S: Isa>(isa: S, layout: RopeLayout, head: &mut [f32], sines: &[f32], cosines: &[f32]) {
    isa.vectorize(
        #[inline(always)]
        move || {
            let half = head.len() / 2;
            let of_member = |first: usize| sines[first..][..half].iter().zip(&cosines[first..]);
            let angles = of_member(0).zip(of_member(half));
            if layout == RopeLayout::Interleaved {
                for ([u, v], ((sin_u, cos_u), (sin_v, cos_v))) in
                    head.as_chunks_mut().0.iter_mut().zip(angles)
                {
                    (*u, *v) = (*u * cos_u - *v * sin_u, *v * cos_v + *u * sin_v);
                }
            } else {
                let (first, second) = head.split_at_mut(half);
                for ((u, v), ((sin_u, cos_u), (sin_v, cos_v))) in
                    first.iter_mut().zip(second).zip(angles)
                {
                    (*u, *v) = (*u * cos_u - *v * sin_u, *v * cos_v + *u * sin_v);
                }
            }
        },
    );
}
