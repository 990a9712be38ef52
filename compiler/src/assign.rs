//! Gives each shard a slot. Temporaries whose lives do not overlap share one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};

use heapwise_backend::Step;
use heapwise_graph::steps::{Control, Life, Steps};

use crate::legalize::Legal;
use crate::{Context, Shard};

/// A slot up to this size rests for one step before it is reused, so that a backend can run two
/// neighbouring steps as one kernel without the second overwriting an input of the first.
const MAX_RESTING_BYTES: u64 = 64 << 10;
const BRIEF_STEPS: usize = 16;
/// The most copies from host memory that are under way or in use at once.
const RING_SLOTS: usize = 4;
/// Copies up to this size, such as a norm's weights, take turns in slots of their own, and so many.
const SMALL_COPY_BYTES: u64 = 16 << 10;
const SMALL_RING_SLOTS: usize = 16;

/// Steps on numbered buffers.
pub(crate) struct Assigned {
    pub steps: Vec<Step>,
    /// Where each block ends, and what stands between it and the next.
    pub ends: Vec<usize>,
    pub control: Vec<Control>,
    pub sizes: Vec<u64>,
    /// What the first slots hold. The other slots are for temporaries.
    pub bound: Vec<Shard>,
    /// The slots that take copies of inputs from host memory, and nothing else.
    pub ring: Vec<usize>,
}

pub(crate) fn assign(lowered: &Steps, legal: Legal, context: &Context<'_>) -> Assigned {
    let lives = lives(lowered, &legal);
    let Legal { mut steps, ends, shards, streamed } = legal;
    let bytes =
        |shard: Shard| context.sharding(&lowered.slots, shard.tensor).buffer_bytes(shard.index);
    let lasts = |&id: &usize| {
        !matches!(lowered.slots[shards[id].tensor].life, Life::Temporary | Life::Carried)
    };
    let (bound, mut starting): (Vec<_>, Vec<_>) = (0..shards.len()).partition(lasts);
    let mut ending = starting.clone();
    starting.sort_by_key(|&id| lives[id].start);
    ending.sort_by_key(|&id| lives[id].end);

    // A temporary that lives for more than `brief` steps takes no slot of over twice its size.
    let share = |brief: usize| {
        let mut slots =
            Slots { ring_bytes: context.target.limits.ring_bytes(), ..Slots::default() };
        let mut slot_of = vec![0; shards.len()];
        bound.iter().for_each(|&id| slot_of[id] = slots.grow(None, bytes(shards[id])));
        let [mut starting, mut ending] =
            [&starting, &ending].map(|ids| ids.iter().copied().peekable());
        let mut resting = Vec::new();
        for at in 0..steps.len() {
            while let Some(id) = starting.next_if(|&id| lives[id].start <= at) {
                let own = bytes(shards[id]);
                slot_of[id] = match streamed.contains(&shards[id].tensor) {
                    true => slots.take_from_ring(own),
                    false if lives[id].len() > brief => slots.take(own..=own.saturating_mul(2)),
                    false => slots.take(own..=u64::MAX),
                };
            }
            resting.drain(..).for_each(|slot| slots.release(slot));
            while let Some(id) = ending.next_if(|&id| lives[id].end <= at + 1) {
                match slots.sizes[slot_of[id]] <= MAX_RESTING_BYTES {
                    true => resting.push(slot_of[id]),
                    false => slots.release(slot_of[id]),
                }
            }
        }
        (slots.sizes[bound.len()..].iter().sum::<u64>(), slots, slot_of)
    };
    // Small gradients that wait for their update would each hold on to a large activation's slot.
    let fewest = share(usize::MAX);
    let has_long_lives = starting.iter().any(|&id| lives[id].len() > BRIEF_STEPS);
    let snug = has_long_lives.then(|| share(BRIEF_STEPS));
    let (_, slots, slot_of) =
        snug.filter(|snug| snug.0 < fewest.0 - fewest.0 / 16).unwrap_or(fewest);
    for view in steps.iter_mut().flat_map(Step::operands_mut) {
        view.slot = slot_of[view.slot];
    }

    let mut control = lowered.control.clone();
    if !control.is_empty() {
        let by_tensor =
            foldhash::HashMap::from_iter(shards.iter().map(|own| own.tensor).zip(&slot_of));
        for own in &mut control {
            if let Control::If(condition) = own {
                *condition = *by_tensor[&*condition];
            }
        }
    }
    let bound = bound.into_iter().map(|id| shards[id]).collect();
    Assigned { steps, ends, control, sizes: slots.sizes, bound, ring: slots.ring }
}

/// For each shard, the steps during which its contents matter.
fn lives(lowered: &Steps, legal: &Legal) -> Vec<Range<usize>> {
    // For each block, the steps of the loops around it, the outermost first.
    let (mut loops, mut around, mut open) = (Vec::new(), vec![Vec::new()], Vec::new());
    let mut conditions = foldhash::HashMap::default();
    for (control, &at) in lowered.control.iter().zip(&legal.ends) {
        match *control {
            Control::Repeat(_) => {
                open.push(Some(loops.len()));
                loops.push(at..at);
            }
            Control::If(condition) => {
                open.push(None);
                conditions.insert(condition, at);
            }
            Control::Else => {}
            Control::End => open.pop().flatten().into_iter().for_each(|own| loops[own].end = at),
        }
        around.push(open.iter().flatten().copied().collect());
    }

    let mut lives: Vec<Option<Range<usize>>> = vec![None; legal.shards.len()];
    for (at, step) in legal.steps.iter().enumerate() {
        let around =
            around[legal.ends.partition_point(|&end| end <= at)].iter().map(|&own| &loops[own]);
        for view in step.operands() {
            let tensor = legal.shards[view.slot].tensor;
            let life = lives[view.slot].get_or_insert_with(|| {
                let is_carried = lowered.slots[tensor].life == Life::Carried;
                around.clone().next_back().filter(|_| is_carried).map_or(at..at, Range::clone)
            });
            // Every turn of a loop reads what was made before it.
            let later_loop = around.clone().find(|own| own.start > life.start).map(|own| own.end);
            let ends = later_loop.into_iter().chain(conditions.get(&tensor).copied());
            life.end = ends.fold(life.end.max(at + 1), usize::max);
        }
    }
    lives.into_iter().flatten().collect()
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
    fn take(&mut self, sizes: RangeInclusive<u64>) -> usize {
        let bytes = *sizes.start();
        let best = self.free.range(sizes).next().or(self.free.range(..bytes).next_back());
        let slot = best.map(|(&size, _)| size).and_then(|size| {
            let slots = self.free.get_mut(&size)?;
            let slot = slots.pop_front();
            if slots.is_empty() {
                self.free.remove(&size);
            }
            slot
        });
        self.grow(slot, bytes)
    }

    /// Takes the slot that has been free longest, so that its copy can start the soonest.
    fn take_from_ring(&mut self, bytes: u64) -> usize {
        // One step may read many small operands, and all their slots would grow to a weight's size.
        let is_small = bytes <= SMALL_COPY_BYTES;
        let is_alike = |slot: &usize| (self.sizes[*slot] <= SMALL_COPY_BYTES) == is_small;
        let sizes = self.ring.iter().copied().filter(is_alike).map(|slot| self.sizes[slot]);
        let (count, largest) = (sizes.clone().count() + 1, sizes.fold(bytes, u64::max));
        let most = if is_small { SMALL_RING_SLOTS } else { RING_SLOTS };
        let can_add = count <= most && largest * count as u64 <= self.ring_bytes;
        // Once the ring is at its limit, only the largest slot grows.
        let spare =
            self.ring_bytes.saturating_sub(self.ring.iter().map(|&slot| self.sizes[slot]).sum());
        let free = self.free_in_ring.iter().copied().filter(|slot| !can_add && is_alike(slot));
        let oldest = free.clone().find(|&slot| bytes <= self.sizes[slot] + spare);
        let reused = oldest.or_else(|| free.max_by_key(|&slot| self.sizes[slot]));
        self.free_in_ring.retain(|&slot| Some(slot) != reused);
        let slot = self.grow(reused, bytes);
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
