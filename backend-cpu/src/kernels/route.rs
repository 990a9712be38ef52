//! route: the greatest logits of each token, and their softmax
//!
//! Tiling: a task takes some tokens, and goes over a token's logits once for each choice.

use std::cmp::Reverse;

use heapwise_backend::Route;

use super::{Phase, Phases, Split, Workspace};
use crate::operand::Slots;
use crate::simd::Isa;

/// Past these a sort is faster.
const MAX_EXPERTS: usize = 1 << 14;
const MAX_CHOICES: usize = 64;

pub fn supports(step: &Route) -> bool {
    step.logits.shape[1] <= MAX_EXPERTS && step.ids.shape[1] <= MAX_CHOICES
}

pub fn add<S: Isa>(phases: &mut Phases, isa: S, step: &Route) {
    let tokens = phases.split(step.ids.shape[0], 4 * step.logits.shape[1] * step.ids.shape[1]);
    phases.push(RoutePhase { isa, step: step.clone(), tokens });
}

struct RoutePhase<S> {
    isa: S,
    step: Route,
    tokens: Split,
}

/// Rises in the order of a sort, in which NaN is the greatest and the two zeros are equal.
fn sortable(value: f32) -> i32 {
    let size = value.abs().to_bits().cast_signed();
    match value {
        _ if value.is_nan() => i32::MAX,
        ..0.0 => -size,
        _ => size,
    }
}

impl<S: Isa> Phase for RoutePhase<S> {
    fn tasks(&self) -> usize {
        self.tokens.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let Route { logits, normalize, weights, ids } = &self.step;
        let (all, chosen) = (workspace.take(logits.shape[1]), workspace.take(ids.shape[1]));
        for token in self.tokens.piece(task) {
            slots.row(logits, &[token]).read(self.isa, all);
            let keys = all.iter().enumerate().map(|(id, &logit)| (sortable(logit), Reverse(id)));
            let mut last = None;
            for (choice, logit) in chosen.iter_mut().enumerate() {
                last = keys.clone().filter(|&key| last.is_none_or(|last| key < last)).max();
                let id = last.map_or(0, |(_, Reverse(id))| id);
                slots.row(ids, &[token]).set(choice, id as i32);
                *logit = all[id];
            }
            let (top, terms) = (chosen[0], if *normalize { &*chosen } else { &*all });
            let total: f32 = terms.iter().map(|logit| (logit - top).exp()).sum();
            chosen.iter_mut().for_each(|logit| *logit = (*logit - top).exp() / total);
            slots.row(weights, &[token]).write(self.isa, chosen);
        }
    }
}
