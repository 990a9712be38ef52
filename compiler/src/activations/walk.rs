//! Copies the steps in order, and adds those that evict and restore temporaries.

use std::collections::BTreeMap;

use foldhash::HashMap;
use heapwise_backend::{Layout, Map, Step, View};
use heapwise_graph::steps::{Life, Slot, Steps};

use super::cost::{Search, of_transfer};
use super::timeline::Work;
use super::{Evictions, Timeline};
use crate::Context;

/// A smaller temporary is not worth its launches.
const MIN_EVICTED_BYTES: u64 = 4 << 10;
/// The most steps that run again for one temporary.
const MAX_RECIPE_STEPS: usize = 256;

/// Where the contents of one of the old slots are.
#[derive(Clone, Default)]
struct Place {
    /// The new slot that has them, on the device and in host memory.
    resident: Option<usize>,
    offloaded: Option<usize>,
    /// If it has been dropped: what it will cost to recompute, and from which temporaries.
    debt: Option<(f64, Vec<usize>)>,
    /// The debts of the dropped temporaries that are made from it.
    dependents: f64,
    /// How many steps that are about to be added use it.
    locks: usize,
}

/// The cheaper way to evict a temporary.
struct Choice {
    cost: f64,
    /// The temporaries that it is recomputed from, unless it is offloaded.
    frontier: Option<Vec<usize>>,
}

struct Walk<'a> {
    timeline: &'a Timeline<'a>,
    context: &'a Context<'a>,
    limit: u64,
    now: usize,
    places: Vec<Place>,
    /// The resident temporaries that could be evicted, each with its cost when that was last found.
    candidates: BTreeMap<usize, f64>,
    resident_bytes: u64,
    new: Steps,
    evictions: Evictions,
}

/// The same steps, with no more than `limit` bytes of temporaries live wherever that can be done.
pub(super) fn evict(
    timeline: &Timeline<'_>,
    context: &Context<'_>,
    limit: u64,
) -> (Steps, Evictions) {
    let old = timeline.steps;
    let mut new = Steps::new(old.max_buffer, old.can_wait);
    new.slots.clone_from(&old.slots);
    let (places, (candidates, evictions)) =
        (vec![Place::default(); old.slots.len()], Default::default());
    let mut walk = Walk {
        timeline,
        context,
        limit,
        now: 0,
        places,
        candidates,
        resident_bytes: 0,
        new,
        evictions,
    };
    for (now, moment) in timeline.moments.iter().enumerate() {
        walk.now = now;
        let temporaries = Vec::from_iter(
            moment.slots.iter().copied().filter(|&slot| timeline.is_temporary(slot)),
        );
        temporaries.iter().for_each(|&slot| walk.places[slot].locks += 1);
        // What is recomputed comes first, since that may take the most memory on the way.
        for &slot in &temporaries {
            walk.recompute(slot);
        }
        temporaries.iter().for_each(|&slot| walk.make_resident(slot));
        match &moment.work {
            Work::Step(step) => walk.add(step),
            Work::Blocks(blocks) => {
                for block in blocks.start..=blocks.end {
                    walk.new.start_block(old.control[block - 1]);
                    old.blocks[block]
                        .iter()
                        .take_while(|_| block < blocks.end)
                        .for_each(|step| walk.add(step));
                }
            }
        }
        walk.now = now + 1;
        for slot in temporaries {
            walk.places[slot].offloaded.take_if(|_| timeline.is_written(slot, now..now + 1));
            walk.unlock(slot);
        }
    }
    (walk.new, walk.evictions)
}

impl Walk<'_> {
    /// Adds a step on the slots that have its operands now.
    fn add(&mut self, step: &Step) {
        let mut step = step.clone();
        for view in step.operands_mut() {
            view.slot = self.places[view.slot].resident.unwrap_or(view.slot);
        }
        self.new.push(step);
    }

    fn whole(&self, slot: usize) -> View {
        let Slot { dtype, shape, .. } = &self.new.slots[slot];
        View { slot, dtype: *dtype, layout: Layout::dense(shape) }
    }

    fn another_like(&mut self, slot: usize, life: Life) -> usize {
        self.new.slots.push(Slot { life, ..self.new.slots[slot].clone() });
        self.new.slots.len() - 1
    }

    /// Gives a locked temporary memory on the device, with its contents if the host has those.
    fn make_resident(&mut self, slot: usize) {
        if self.places[slot].resident.is_some() {
            return;
        }
        self.resident_bytes += self.timeline.bytes(slot);
        while self.resident_bytes > self.limit && self.evict_one() {}
        let is_new = self.timeline.uses[slot][0] == self.now;
        let own = if is_new { slot } else { self.another_like(slot, Life::Temporary) };
        self.places[slot].resident = Some(own);
        if let Some(host) = self.places[slot].offloaded {
            self.new.push(Step::Map(Map::copy(&self.whole(host), &self.whole(own))));
        }
        self.settle_debt(slot);
    }

    fn settle_debt(&mut self, slot: usize) {
        if let Some((cost, frontier)) = self.places[slot].debt.take() {
            frontier.into_iter().for_each(|own| self.places[own].dependents -= cost);
        }
    }

    fn release(&mut self, slot: usize) {
        self.places[slot].resident = None;
        self.resident_bytes -= self.timeline.bytes(slot);
        self.candidates.remove(&slot);
    }

    fn unlock(&mut self, slot: usize) {
        self.places[slot].locks -= 1;
        let is_packed = self.new.slots[slot].dtype.is_quantized();
        if self.places[slot].locks > 0 {
            return;
        }
        if self.timeline.next_use(slot, self.now).is_none() {
            self.release(slot);
            self.places[slot].offloaded = None;
        } else if self.timeline.bytes(slot) >= MIN_EVICTED_BYTES && !is_packed {
            self.candidates.insert(slot, 0.0);
        }
    }

    fn search(&self, until: usize, max_steps: usize, max_cost: f64) -> Search<'_> {
        Search {
            timeline: self.timeline,
            context: self.context,
            now: self.now,
            until,
            max_steps,
            max_cost,
        }
    }

    /// Runs again the steps of a temporary that was dropped, and those of any that it is made from.
    fn recompute(&mut self, slot: usize) {
        if self.places[slot].debt.is_none() {
            return;
        }
        let is_kept =
            |own: usize| self.places[own].resident.or(self.places[own].offloaded).is_some();
        let recipe = self.search(self.now, usize::MAX, f64::INFINITY).recipe(slot, is_kept);
        let moments = recipe.expect("only what has a recipe is dropped").moments;
        let timeline = self.timeline;
        let temporaries = |at: usize| {
            timeline.moments[at].slots.iter().copied().filter(|&own| timeline.is_temporary(own))
        };
        moments.iter().flat_map(|&at| temporaries(at)).for_each(|own| self.places[own].locks += 1);
        for at in moments {
            let Work::Step(step) = timeline.moments[at].work else { continue };
            // A second output that is still at hand is written again, with the same bits.
            temporaries(at).for_each(|own| self.make_resident(own));
            self.add(step);
            *self.evictions.recomputed_steps.entry(step.name()).or_default() += 1;
            temporaries(at).for_each(|own| self.unlock(own));
        }
    }

    fn choose(&self, slot: usize, next: usize) -> Option<Choice> {
        let (place, bytes) = (&self.places[slot], self.timeline.bytes(slot));
        if place.offloaded.is_some() {
            return Some(Choice { cost: of_transfer(bytes), frontier: None });
        }
        let offload = self
            .context
            .target
            .can_offload
            .then(|| Choice { cost: of_transfer(2 * bytes), frontier: None });
        let most = offload.as_ref().map_or(f64::INFINITY, |offload| offload.cost);
        let is_kept = |own: usize| self.timeline.next_use(own, next).is_some();
        let recompute =
            self.search(next, MAX_RECIPE_STEPS, most).recipe(slot, is_kept).map(|recipe| {
                let debts =
                    recipe.frontier.iter().filter_map(|&own| self.places[own].debt.as_ref());
                let cost =
                    recipe.cost + place.dependents + debts.map(|(cost, _)| cost).sum::<f64>();
                Choice { cost, frontier: Some(recipe.frontier) }
            });
        recompute.filter(|recompute| recompute.cost <= most).or(offload)
    }

    /// Evicts the temporary that costs least for each byte and moment that it frees, if any can go.
    fn evict_one(&mut self) -> bool {
        let next_use = |slot| self.timeline.next_use(slot, self.now).unwrap_or(self.now);
        let worth =
            |slot| self.timeline.bytes(slot) as f64 * (next_use(slot) - self.now + 1) as f64;
        // Costs mostly grow, so only one whose old cost is the best needs to be found again.
        let idle = self.candidates.iter().filter(|&(&slot, _)| self.places[slot].locks == 0);
        let mut order = Vec::from_iter(idle.map(|(&slot, cost)| (cost / worth(slot), slot)));
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut best, mut fresh) = (None::<(f64, usize, Choice)>, HashMap::default());
        for (old_score, slot) in order {
            if old_score.is_infinite()
                || best.as_ref().is_some_and(|(score, ..)| *score <= old_score)
            {
                break;
            }
            let choice = self.choose(slot, next_use(slot));
            fresh.insert(slot, choice.as_ref().map_or(f64::INFINITY, |choice| choice.cost));
            let scored = choice.map(|choice| (choice.cost / worth(slot), slot, choice));
            best = best.into_iter().chain(scored).min_by(|a, b| a.0.total_cmp(&b.0));
        }
        self.candidates.extend(fresh);
        best.map(|(_, slot, choice)| self.evict(slot, choice)).is_some()
    }

    fn evict(&mut self, slot: usize, Choice { cost, frontier }: Choice) {
        let bytes = self.timeline.bytes(slot);
        if let Some(frontier) = frontier {
            frontier.iter().for_each(|&own| self.places[own].dependents += cost);
            self.places[slot].debt = Some((cost, frontier));
            self.evictions.recomputed.add(bytes);
        } else if let Place { resident: Some(own), offloaded: None, .. } = self.places[slot] {
            let host = self.another_like(slot, Life::Offloaded);
            self.new.push(Step::Map(Map::copy(&self.whole(own), &self.whole(host))));
            self.places[slot].offloaded = Some(host);
            self.evictions.offloaded.add(bytes);
        }
        self.release(slot);
    }
}
