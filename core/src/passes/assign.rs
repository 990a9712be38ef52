//! Gives each shard a slot. Temporaries whose lives do not overlap share one.

use std::collections::{BTreeMap, VecDeque};

use heapwise_backend::Plan;

use super::shard::Sharded;
use super::{Schedule, Shard, Target, transfers};
use crate::graph::Value;

/// A slot up to this size rests for one step before it is reused, so that a backend can run two
/// neighbouring steps as one kernel without the second overwriting an input of the first.
const MAX_RESTING_BYTES: u64 = 64 << 10;

/// The most copies from host memory that are under way or in use at once.
const RING_SLOTS: usize = 4;

pub(super) fn assign(values: &[Value], sharded: Sharded, target: Target<'_>) -> Schedule {
    let Sharded { mut steps, shards, streamed } = sharded;
    let bytes =
        |shard: &Shard| values[shard.value].sharding(target.max_buffer).buffer_bytes(shard.index);
    let is_streamed = |shard: &Shard| streamed.contains(&shard.value);
    let mut slots = Slots { ring_bytes: target.ring_bytes, ..Slots::default() };
    let mut bound = Vec::new();
    let mut slot_of: Vec<Option<usize>> = vec![None; shards.len()];
    for (shard, slot) in shards.iter().zip(&mut slot_of) {
        if !values[shard.value].is_temporary() {
            *slot = Some(slots.take(bytes(shard)));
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
            let take = || match is_streamed(&shards[shard]) {
                true => slots.take_from_ring(bytes(&shards[shard])),
                false => slots.take(bytes(&shards[shard])),
            };
            view.slot = *slot_of[shard].get_or_insert_with(take);
            if last_use[shard] == at && view.slot >= bound.len() && !ended.contains(&view.slot) {
                ended.push(view.slot);
            }
        }
        let (small, large): (Vec<_>, _) =
            ended.into_iter().partition(|&slot| slots.sizes[slot] <= MAX_RESTING_BYTES);
        let freed = std::mem::replace(&mut resting, small).into_iter().chain(large);
        freed.for_each(|slot| slots.release(slot));
    }
    let transfers = transfers::find(&steps, &slots.ring, slots.sizes.len());
    Schedule { plan: Plan { slots: slots.sizes, steps, transfers, ..Plan::default() }, bound }
}

#[derive(Default)]
struct Slots {
    sizes: Vec<u64>,
    /// Copies from host memory keep to slots of their own, or every slot would grow to their size.
    ring: Vec<usize>,
    ring_bytes: u64,
    /// The free slots of the ring, and the others by size, each in the order of their release.
    free_in_ring: VecDeque<usize>,
    free: BTreeMap<u64, VecDeque<usize>>,
}

impl Slots {
    fn release(&mut self, slot: usize) {
        match self.ring.contains(&slot) {
            true => self.free_in_ring.push_back(slot),
            false => self.free.entry(self.sizes[slot]).or_default().push_back(slot),
        }
    }

    /// Takes the free slot that needs to grow least, and then the smallest, or else a new one.
    fn take(&mut self, bytes: u64) -> usize {
        let best = self.free.range(bytes..).next().or(self.free.last_key_value());
        let slot = best.map(|(&size, _)| size).and_then(|size| {
            let mut slots = self.free.remove(&size)?;
            let slot = slots.pop_front();
            self.free.extend((!slots.is_empty()).then_some((size, slots)));
            slot
        });
        self.grow(slot, bytes)
    }

    /// Takes the slot that has been free longest, so that its copy can start the soonest.
    fn take_from_ring(&mut self, bytes: u64) -> usize {
        let largest = self.ring.iter().map(|&slot| self.sizes[slot]).fold(bytes, u64::max);
        let count = self.ring.len() + 1;
        let has_room = count <= RING_SLOTS && largest * count as u64 <= self.ring_bytes;
        let oldest = if has_room { None } else { self.free_in_ring.pop_front() };
        let slot = self.grow(oldest, bytes);
        if !self.ring.contains(&slot) {
            self.ring.push(slot);
        }
        slot
    }

    /// Makes a slot, or a new one, large enough.
    fn grow(&mut self, slot: Option<usize>, bytes: u64) -> usize {
        let slot = slot.unwrap_or(self.sizes.len());
        self.sizes.resize(self.sizes.len().max(slot + 1), 0);
        self.sizes[slot] = self.sizes[slot].max(bytes);
        slot
    }
}
