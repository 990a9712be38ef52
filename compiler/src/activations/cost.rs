//! What it takes to have a temporary again.

use foldhash::HashSet;
use heapwise_backend::{Residency, Step};

use super::timeline::{Timeline, Work};
use crate::{Context, Pace};

/// A byte over PCIe takes about as long as so many from the device's memory.
const PCIE_SLOWDOWN: u64 = 32;

/// The operations that moving so many bytes to or from the host counts as.
pub(super) fn of_transfer(bytes: u64) -> f64 {
    Pace::flops_of_bytes(bytes.saturating_mul(PCIE_SLOWDOWN)) as f64
}

/// The steps that make a temporary again.
#[derive(Default)]
pub(super) struct Recipe {
    /// In their order.
    pub moments: Vec<usize>,
    /// The temporaries that they read, and do not make.
    pub frontier: Vec<usize>,
    pub cost: f64,
}

/// A search for a [`Recipe`].
pub(super) struct Search<'a> {
    pub timeline: &'a Timeline<'a>,
    pub context: &'a Context<'a>,
    /// The steps before this moment may run again, at any time until the next.
    pub now: usize,
    pub until: usize,
    pub max_steps: usize,
    pub max_cost: f64,
}

impl Search<'_> {
    /// Goes back from a slot to those that `is_kept`. `None` if a step would not give the same again.
    pub fn recipe(&self, slot: usize, is_kept: impl Fn(usize) -> bool) -> Option<Recipe> {
        let (timeline, mut recipe) = (self.timeline, Recipe::default());
        let (mut pending, mut seen, mut moments) =
            (vec![slot], HashSet::from_iter([slot]), HashSet::default());
        while let Some(slot) = pending.pop() {
            for &at in
                timeline.writes[slot].iter().filter(|&&at| at < self.now && moments.insert(at))
            {
                let Work::Step(step) = timeline.moments[at].work else { return None };
                let outputs = step.outputs();
                let is_its_own = |other: usize| {
                    timeline.is_temporary(other) && timeline.writes[other].len() == 1
                };
                if matches!(step, Step::Custom(_))
                    || outputs.len() > 1 && !outputs.iter().all(|out| is_its_own(out.slot))
                {
                    return None;
                }
                recipe.moments.push(at);
                recipe.cost += self.context.target.pace.cost(step);
                for input in step.inputs() {
                    if timeline.is_written(input.slot, at..self.until) {
                        return None;
                    }
                    if !timeline.is_temporary(input.slot) {
                        let is_far =
                            self.context.sharding(&timeline.steps.slots, input.slot).residency
                                == Residency::Host;
                        recipe.cost +=
                            if is_far { of_transfer(input.dtype.bytes(input.span())) } else { 0.0 };
                    } else if seen.insert(input.slot) {
                        if is_kept(input.slot) { &mut recipe.frontier } else { &mut pending }
                            .push(input.slot);
                    }
                }
                if recipe.moments.len() > self.max_steps || recipe.cost > self.max_cost {
                    return None;
                }
            }
        }
        recipe.moments.sort_unstable();
        Some(recipe)
    }
}
