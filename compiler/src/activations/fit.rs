//! Tries lower and lower limits on the live temporaries, until their buffers fit.

use heapwise_graph::steps::{Life, Slot, Steps};

use super::{Evictions, Tally, Timeline, walk};
use crate::assign::{Assigned, assign};
use crate::legalize::legalize;
use crate::{Context, Error};

/// What a budget keeps for allocators' blocks, at most.
const SLACK: u64 = 16 << 20;

/// Steps with their memory. Only the slots are left in `steps`.
pub(crate) struct Fitted {
    pub steps: Steps,
    pub assigned: Assigned,
    pub evictions: Evictions,
    pub can_shrink: bool,
}

impl Fitted {
    fn new(
        mut steps: Steps,
        evictions: Evictions,
        can_shrink: bool,
        context: &Context<'_>,
    ) -> Result<Self, Error> {
        let legal = legalize(&mut steps, context)?;
        Ok(Self { assigned: assign(&steps, legal, context), steps, evictions, can_shrink })
    }

    fn workspace(&self) -> u64 {
        self.assigned.sizes[self.assigned.bound.len()..].iter().sum()
    }
}

/// How often the temporaries are fitted to a lower limit, since their buffers take more than their bytes.
const MAX_ROUNDS: usize = 10;
/// So many temporaries that are not streamed always fit the device.
const MAX_OPERANDS: u64 = 8;

/// Legalises the steps and assigns their memory, with as few evictions as keep it within the limit.
pub(crate) fn fit(steps: Steps, context: &Context<'_>) -> Result<Fitted, Error> {
    let usable = usable(context).unwrap_or(u64::MAX);
    let is_large =
        |slot: &Slot| slot.life == Life::Temporary && bytes_of(slot) > usable / MAX_OPERANDS;
    let spare =
        (context.target.can_offload && steps.slots.iter().any(is_large)).then(|| steps.clone());
    let best = by_evicting(steps, context)?;
    let Some(mut steps) = spare.filter(|_| best.workspace() > usable) else { return Ok(best) };
    // The operands of one step do not fit, so large temporaries stay in host memory, and are streamed.
    let mut streamed = Tally::default();
    for slot in steps.slots.iter_mut().filter(|slot| is_large(slot)) {
        slot.life = Life::Offloaded;
        streamed.add(bytes_of(slot));
    }
    Ok(match by_evicting(steps, context) {
        Ok(mut fitted) if fitted.workspace() < best.workspace() => {
            fitted.evictions.offloaded.count += streamed.count;
            fitted.evictions.offloaded.bytes += streamed.bytes;
            fitted
        }
        _ => best,
    })
}

fn by_evicting(steps: Steps, context: &Context<'_>) -> Result<Fitted, Error> {
    let (limit, timeline) = (limit(&steps, context), Timeline::new(&steps));
    let [floor, peak] = timeline.floor_and_peak();
    if peak <= floor.max(limit / 4) {
        drop(timeline);
        return Fitted::new(steps, Evictions::default(), floor < peak, context);
    }
    let mut best = Fitted::new(steps.clone(), Evictions::default(), true, context)?;
    // Under some limit, recomputing takes more memory than it frees. So the best lies between these.
    let (mut too_low, mut enough, mut workspace) = (None, peak, best.workspace());
    for _ in 0..MAX_ROUNDS {
        if best.workspace() <= limit || enough == floor {
            break;
        }
        let aim = enough as f64 * (limit as f64 / workspace as f64) * 0.97;
        let live = too_low.map_or(floor, |low: u64| low.midpoint(enough)).max(aim as u64);
        let (fewer, evictions) = walk::evict(&timeline, context, live);
        let [_, reached] = Timeline::new(&fewer).floor_and_peak();
        let fitted = Fitted::new(fewer, evictions, true, context)?;
        match reached <= live + live / 8 {
            true => (enough, workspace) = (live, fitted.workspace()),
            false => too_low = Some(live),
        }
        if fitted.workspace() < best.workspace() {
            best = fitted;
        }
    }
    best.can_shrink = best.workspace() <= limit && enough > floor;
    Ok(best)
}

fn bytes_of(slot: &Slot) -> u64 {
    slot.dtype.bytes(slot.elements())
}

fn usable(context: &Context<'_>) -> Option<u64> {
    context.target.limits.capacity.map(|capacity| capacity - SLACK.min(capacity / 4))
}

/// The bytes that the temporaries should keep to. They leave the other tensors their place, unless
/// those can wait in host memory, and would take over half of the device.
fn limit(steps: &Steps, context: &Context<'_>) -> u64 {
    let most = context.target.limits.max_workspace;
    let Some(usable) = usable(context) else { return most };
    let lasting = steps.slots.iter().filter(|slot| matches!(slot.life, Life::Given | Life::Result));
    let left = usable.saturating_sub(lasting.map(bytes_of).sum());
    left.max(if context.target.can_offload { usable / 2 } else { 0 }).min(most)
}
