//! Decides which tensors are in device memory. When that is short, some are evicted to the host,
//! and they come back once there is plenty again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use heapwise_backend::BackendError;
use heapwise_compiler::Limits;
use parking_lot::Mutex;

use super::wait::Wait;
use super::{Shards, Storage, Tenure, transfer};
use crate::error::Fault;
use crate::{Bytes, Device, DeviceInfo, DeviceKind, DeviceOptions, Residency};

/// A smaller tensor is not worth a move.
const MIN_MOVED_BYTES: u64 = 4 << 10;
/// The most that a refusal frees beyond what was asked for, since the driver needs memory too.
const DRIVER_BYTES: u64 = 256 << 20;
/// Backends cut small buffers out of blocks. About this much of those may lie unused.
const BLOCK_SLACK: u64 = 16 << 20;

/// Where a tensor is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Placement {
    /// There for good.
    In(Residency),
    /// On the device if that leaves `reserve` bytes, at the cost of tensors with a lower priority.
    Movable { priority: i32, reserve: u64 },
    /// On the device, at the cost of any movable tensor. It then has the priority 0.
    Result,
}

impl Placement {
    pub const USUAL: Self = Self::Movable { priority: 0, reserve: 0 };

    /// What a constructor asks for, given the size of its tensor.
    pub fn of_new(self, device: &Device, bytes: u64) -> Self {
        let Self::Movable { reserve, .. } = self else { return self };
        let free = || device.pool(Residency::Device).usage().available();
        if reserve > 0 && free().is_some_and(|free| free < bytes.saturating_add(reserve)) {
            return Self::In(Residency::Host);
        }
        if bytes < MIN_MOVED_BYTES { Self::Result } else { self }
    }

    fn priority(self) -> Option<i32> {
        match self {
            Self::In(_) => None,
            Self::Movable { priority, .. } => Some(priority),
            Self::Result => Some(0),
        }
    }
}

/// How one tensor has been used.
#[derive(Default)]
pub(super) struct History {
    last_use: AtomicU64,
    /// The uses with memory to spare that it waits for in host memory. 0 if it is not waiting.
    patience: AtomicU32,
    evictions: AtomicU32,
    /// Whether another device may be pinning it for good.
    pub was_lent: AtomicBool,
}

/// One device's movable tensors.
pub(crate) struct Overflow {
    is_allowed: bool,
    /// Whether the host's memory is other memory, so that a move helps with a driver's refusal.
    has_second_heap: bool,
    movable: Mutex<Vec<Weak<Storage>>>,
    clock: AtomicU64,
    /// What was in use when the driver last refused.
    refused_at: AtomicU64,
}

impl Overflow {
    pub fn new(info: &DeviceInfo, options: &DeviceOptions) -> Self {
        let [device, host] = [Residency::Device, Residency::Host].map(|own| info.heaps_for(own));
        let has_second_heap = !host.iter().any(|heap| device.contains(heap));
        let can_help =
            info.kind != DeviceKind::Cpu && (has_second_heap || options.budget.is_some());
        let (movable, clock, refused_at) =
            (Mutex::default(), AtomicU64::new(0), AtomicU64::new(u64::MAX));
        Self {
            is_allowed: can_help && !options.no_host_overflow,
            has_second_heap,
            movable,
            clock,
            refused_at,
        }
    }

    /// What is kept of a budget for [`BLOCK_SLACK`], until some work can run in no other way. A
    /// budget of a few blocks cannot be met that closely.
    pub fn held_back(&self, options: &DeviceOptions) -> u64 {
        let budget = options.budget.filter(|_| self.is_allowed).unwrap_or(0);
        BLOCK_SLACK.min(budget.saturating_sub(BLOCK_SLACK) / 2)
    }

    pub fn is_allowed(&self) -> bool {
        self.is_allowed
    }

    fn live(&self) -> Vec<Arc<Storage>> {
        self.movable.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// How many buffers of device memory the movable tensors have.
    pub(super) fn resident_shards(&self) -> usize {
        let shardings = self.live().into_iter().map(|storage| storage.shards.lock().sharding);
        shardings.filter(|own| own.residency == Residency::Device).map(|own| own.count()).sum()
    }

    pub(super) fn is_movable(&self, placement: Placement, bytes: u64) -> bool {
        self.is_allowed && bytes >= MIN_MOVED_BYTES && placement.priority().is_some()
    }

    pub(super) fn register(&self, storage: &Arc<Storage>, residency: Residency) {
        storage.history.last_use.store(self.clock.fetch_add(1, Relaxed), Relaxed);
        storage.history.patience.store((residency == Residency::Host).into(), Relaxed);
        let mut movable = self.movable.lock();
        if movable.len() == movable.capacity() {
            movable.retain(|storage| storage.strong_count() > 0);
            let live = movable.len();
            movable.reserve(live);
        }
        movable.push(Arc::downgrade(storage));
    }
}

impl Device {
    /// Calls `attempt`, which takes the memory for some work, until it has it. It is told where to
    /// put new tensors. After a failure it must hold no pin, so that its operands can move too.
    pub(crate) fn place<T>(
        &self,
        placement: Placement,
        mut attempt: impl FnMut(Limits, Residency) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut residency =
            if let Placement::In(residency) = placement { residency } else { Residency::Device };
        let mut first_fault = None;
        let mut wait = Wait::default();
        loop {
            let fault = match self.retry_smaller(|limits| attempt(limits, residency)) {
                Ok(done) => return Ok(done),
                Err(fault) => fault,
            };
            let Some(shortfall) = self.shortfall(&fault) else { return Err(fault) };
            let below = match placement {
                Placement::Movable { priority, .. } if residency == Residency::Device => {
                    priority.into()
                }
                _ => i64::MAX,
            };
            if self.evict(shortfall, below, &mut wait)? {
                continue;
            }
            if residency == Residency::Host || placement.priority().is_none() {
                let is_hopeless = matches!(fault, Fault::NeverFits { .. });
                let is_over_budget = matches!(fault, Fault::OverBudget { .. });
                if (!is_hopeless && wait.is_worth_retrying(self))
                    || (is_over_budget && self.pool(Residency::Device).hold_back(0) > 0)
                {
                    continue;
                }
                // What fits in neither memory is told of the device's.
                return Err(first_fault.filter(|_| is_hopeless).unwrap_or(fault));
            }
            (residency, first_fault) = (Residency::Host, Some(fault));
        }
    }

    /// As [`place`](Self::place), for a plan. If no memory is found for its temporaries, it is planned
    /// with half as many. `attempt` leaves their size in its last argument, if they can be fewer.
    pub(crate) fn place_plan<T>(
        &self,
        placement: Placement,
        mut attempt: impl FnMut(Limits, Residency, &mut Option<u64>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut max_workspace = u64::MAX;
        loop {
            let mut workspace = None;
            let outcome = self.place(placement, |limits, residency| {
                attempt(Limits { max_workspace, ..limits }, residency, &mut workspace)
            });
            match (&outcome, workspace.filter(|&bytes| bytes <= max_workspace)) {
                (
                    Err(
                        Fault::OverBudget { .. }
                        | Fault::Refused { residency: Residency::Device, .. },
                    ),
                    Some(bytes),
                ) => {
                    max_workspace = bytes / 2;
                }
                _ => return outcome,
            }
        }
    }

    /// The bytes that must be freed, and those that had better be. `None` if host memory is no remedy.
    fn shortfall(&self, fault: &Fault) -> Option<[u64; 2]> {
        let overflow = Some(&self.0.overflow).filter(|own| own.is_allowed)?;
        let refused = |bytes: u64, in_use: u64| {
            overflow.refused_at.store(in_use, Relaxed);
            overflow.has_second_heap.then(|| [1, bytes + DRIVER_BYTES.min(in_use / 16).max(1)])
        };
        match *fault {
            Fault::NeverFits { .. } => Some([u64::MAX; 2]),
            Fault::OverBudget { bytes, free, .. } => {
                Some([bytes.0.saturating_sub(free.0).max(1); 2])
            }
            Fault::Refused {
                bytes: Bytes(bytes), in_use, residency: Residency::Device, ..
            } => refused(bytes, in_use.0),
            Fault::Backend(BackendError::OutOfMemory) => {
                refused(0, self.pool(Residency::Device).in_use())
            }
            _ => None,
        }
    }

    /// Moves tensors with a priority under `below` to the host, and says whether any has moved.
    fn evict(&self, [least, wanted]: [u64; 2], below: i64, wait: &mut Wait) -> Result<bool, Fault> {
        let all = self.0.overflow.live();
        wait.has_met_pin = false;
        let rank = |storage: Arc<Storage>| {
            let priority = storage.placement.priority().filter(|&own| i64::from(own) < below)?;
            // A browser cannot wait for a download.
            let has_copy = !cfg!(target_family = "wasm") || storage.source.get().is_some();
            let idle = storage.shards.try_lock().filter(|own| Arc::strong_count(own) == 1);
            wait.has_met_pin |= idle.is_none() && !storage.history.was_lent.load(Relaxed);
            let is_resident = idle
                .is_some_and(|own| own.sharding.residency == Residency::Device && !own.is_lost());
            let can_move = has_copy && storage.is_private() && is_resident;
            can_move.then(|| ((priority, storage.history.last_use.load(Relaxed)), storage))
        };
        let mut candidates = Vec::from_iter(all.into_iter().filter_map(rank));
        let bytes = |storage: &Storage| storage.dtype.bytes(storage.len);
        if candidates.iter().map(|(_, storage)| bytes(storage)).sum::<u64>() < least {
            return Ok(false);
        }
        candidates.sort_by_key(|&(rank, _)| rank);
        // If none of them moves, another thread has pinned them since.
        wait.has_met_pin = true;
        let mut freed = 0;
        for (_, storage) in candidates {
            if freed < wanted && self.relocate(&storage, Residency::Host)? {
                // Each return waits longer, so that no pattern of use keeps a tensor moving.
                let evictions = storage.history.evictions.fetch_add(1, Relaxed);
                storage.history.patience.store(1 << (2 * evictions.min(10)), Relaxed);
                freed += bytes(&storage);
            }
        }
        Ok(freed > 0)
    }

    /// Notes that some tensors are about to be used, the most important last, and brings back
    /// those that have been waiting for the memory.
    pub(crate) fn touch<'a>(&self, storages: impl Iterator<Item = &'a Arc<Storage>>) {
        let overflow = &self.0.overflow;
        for storage in storages.take_while(|_| overflow.is_allowed) {
            let History { last_use, patience, .. } = &storage.history;
            last_use.store(overflow.clock.fetch_add(1, Relaxed), Relaxed);
            let left = patience.load(Relaxed);
            if left == 0 {
                continue;
            }
            let pool = self.pool(Residency::Device);
            let limit = overflow.refused_at.load(Relaxed).min(pool.capacity.unwrap_or(u64::MAX));
            let limit = limit.min(pool.limit());
            let reserve = if let Placement::Movable { reserve, .. } = storage.placement {
                reserve
            } else {
                0
            };
            if pool.in_use() + storage.dtype.bytes(storage.len)
                > limit.saturating_sub(reserve.max(limit / 4))
            {
                continue;
            }
            // After a failure it works where it is, and a lost device is noticed by the work itself.
            let next = match (left == 1).then(|| self.relocate(storage, Residency::Device)) {
                None | Some(Ok(true)) => left - 1,
                Some(Ok(false)) => left,
                Some(Err(_)) => u32::from(u16::MAX),
            };
            // Another thread may have moved it meanwhile.
            let _ = patience.compare_exchange(left, next, Relaxed, Relaxed);
        }
    }

    /// Moves a tensor unless something holds it where it is, and says whether it has.
    fn relocate(&self, storage: &Storage, residency: Residency) -> Result<bool, Fault> {
        let Some(mut held) = storage.shards.try_lock() else { return Ok(false) };
        if Arc::strong_count(&held) > 1
            || !storage.is_private()
            || held.sharding.residency == residency
        {
            return Ok(false);
        }
        let allocate = |limits| {
            let sharding = self.sharding(limits, residency, storage.dtype, &storage.shape)?;
            Shards::new(self, sharding, Tenure::Passing)
        };
        // An eviction must succeed, but a tensor that is refused the device can stay where it is.
        let new = match residency {
            Residency::Host => self.retry_smaller(allocate)?,
            Residency::Device => allocate(self.limits())?,
        };
        match storage.source.get() {
            Some(source) if cfg!(target_family = "wasm") && residency == Residency::Host => {
                transfer::upload(
                    self,
                    &new,
                    &crate::recovery::read_source(source, new.sharding.bytes())?,
                )?;
            }
            _ => transfer::copy(self, &held, &new)?,
        }
        *held = Arc::new(new);
        Ok(true)
    }
}
