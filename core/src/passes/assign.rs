//! Gives each shard a slot. Temporaries whose lives do not overlap share one.

use super::shard::Sharded;
use super::{Schedule, Shard, Target};
use crate::backend::Plan;
use crate::graph::Value;

/// A slot up to this size rests for one step before it is reused, so that a backend can run two
/// neighbouring steps as one kernel without the second overwriting an input of the first.
const MAX_RESTING_BYTES: u64 = 64 << 10;

pub(super) fn assign(values: &[Value], sharded: Sharded, target: Target<'_>) -> Schedule {
    let Sharded { mut steps, shards, streamed } = sharded;
    let bytes =
        |shard: &Shard| values[shard.value].sharding(target.max_buffer).buffer_bytes(shard.index);
    let is_streamed = |shard: &Shard| streamed.contains(&shard.value);
    let mut slots = Slots::default();
    let mut bound = Vec::new();
    let mut slot_of: Vec<Option<usize>> = vec![None; shards.len()];
    for (shard, slot) in shards.iter().zip(&mut slot_of) {
        if !values[shard.value].is_temporary() {
            *slot = Some(slots.take(bytes(shard), false));
            bound.push(*shard);
        }
    }

    let mut last_use = vec![0; shards.len()];
    for (at, step) in steps.iter().enumerate() {
        step.operands().iter().for_each(|view| last_use[view.slot] = at);
    }
    let mut resting = Vec::new();
    for (at, step) in steps.iter_mut().enumerate() {
        let mut ended = Vec::new();
        for view in step.operands_mut() {
            let shard = view.slot;
            let take = || slots.take(bytes(&shards[shard]), is_streamed(&shards[shard]));
            view.slot = *slot_of[shard].get_or_insert_with(take);
            if last_use[shard] == at && view.slot >= bound.len() && !ended.contains(&view.slot) {
                ended.push(view.slot);
            }
        }
        let (small, large): (Vec<_>, _) =
            ended.into_iter().partition(|&slot| slots.sizes[slot] <= MAX_RESTING_BYTES);
        slots.free.extend(std::mem::replace(&mut resting, small).into_iter().chain(large));
    }
    Schedule { plan: Plan { slots: slots.sizes, steps }, bound }
}

#[derive(Default)]
struct Slots {
    sizes: Vec<u64>,
    /// Copies from host memory keep to slots of their own, or every slot would grow to their size.
    streamed: Vec<bool>,
    free: Vec<usize>,
}

impl Slots {
    /// Takes the free slot that needs to grow least, and then the smallest, or else a new one.
    fn take(&mut self, bytes: u64, streamed: bool) -> usize {
        let alike =
            self.free.iter().enumerate().filter(|&(_, &slot)| self.streamed[slot] == streamed);
        let sizes = alike.map(|(place, &slot)| (place, self.sizes[slot]));
        let best = sizes.min_by_key(|&(_, size)| (bytes.saturating_sub(size), size));
        let Some((place, size)) = best else {
            self.sizes.push(bytes);
            self.streamed.push(streamed);
            return self.sizes.len() - 1;
        };
        let slot = self.free.swap_remove(place);
        self.sizes[slot] = size.max(bytes);
        slot
    }
}
