//! Recycles buffers, and holds a device to its budget.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_backend::{Backend, BackendError, Buffer};
use parking_lot::{Mutex, MutexGuard};

use super::ReplayCaches;
use super::transfer::HostBytes;
use super::usage::{Change, Ledger};
use crate::error::Fault;
use crate::recovery::{Revocable, is_revoked};
use crate::{Bytes, MemoryUse, Residency};

/// The cache may always grow to this size, however little has been in use.
const CACHE_FLOOR: u64 = 64 << 20;

/// The address space that a new buffer must leave. Rust aborts when a small allocation fails.
const HEADROOM: usize = 48 << 20;

/// The source of every buffer in one kind of memory of one device.
pub(crate) struct Pool {
    state: Mutex<State>,
    residency: Residency,
    heaps: Vec<usize>,
    ledger: Arc<Ledger>,
    budget: Option<u64>,
    /// The part of the budget that it leaves unused.
    held_back: AtomicU64,
    /// The size of the heaps, or the budget if that is less.
    pub capacity: Option<u64>,
    backend: Revocable,
    replay_caches: Arc<ReplayCaches>,
}

type Locked<'a> = MutexGuard<'a, State>;

/// Whether work that finds no memory may wait for a lease to come back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tenure {
    /// It ends with the work that holds it, or when what it holds is evicted.
    Passing,
    /// Only its user can end it.
    Lasting,
}

/// What tells whether other threads are using a pool.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Traffic {
    pub passing_leases: usize,
    /// How often a change was made by another thread than the one before.
    handovers: u64,
}

#[derive(Default)]
struct State {
    /// Idle buffers by size. No list is empty.
    idle: BTreeMap<u64, Vec<Buffer>>,
    usage: MemoryUse,
    peak_in_use: u64,
    allocations: u64,
    traffic: Traffic,
    last_thread: usize,
}

impl State {
    /// Takes the smallest idle buffer that is at most an eighth too large.
    fn reuse(&mut self, bytes: u64) -> Option<Buffer> {
        let (&size, buffers) = self.idle.range_mut(bytes..=bytes + bytes / 8).next()?;
        let buffer = buffers.pop()?;
        if buffers.is_empty() {
            self.idle.remove(&size);
        }
        Some(buffer)
    }
}

impl Pool {
    pub fn new(
        backend: Revocable,
        ledger: Arc<Ledger>,
        replay_caches: Arc<ReplayCaches>,
        residency: Residency,
        budget: Option<u64>,
    ) -> Arc<Self> {
        let info = backend.describe();
        let is_unreachable = residency == Residency::Host && !info.reads_host_memory;
        let heaps = if is_unreachable { Vec::new() } else { info.heaps_for(residency) };
        let size = match info.capacity(residency).filter(|_| !is_unreachable) {
            None if residency == Residency::Host => {
                heapwise_backend::SYSTEM_MEMORY.map(|own| own.ram)
            }
            size => size,
        };
        let capacity = size.into_iter().chain(budget).min();
        let (state, held_back) = Default::default();
        Arc::new(Self {
            state,
            residency,
            heaps,
            ledger,
            budget,
            held_back,
            capacity,
            backend,
            replay_caches,
        })
    }

    /// Leaves so much of the budget unused, and gives what it left before.
    pub fn hold_back(&self, bytes: u64) -> u64 {
        self.held_back.swap(bytes, Relaxed)
    }

    /// The most that it may hold under its budget.
    pub fn limit(&self) -> u64 {
        self.budget.map_or(u64::MAX, |budget| budget.saturating_sub(self.held_back.load(Relaxed)))
    }

    /// Refuses a size that would not fit even if nothing else were held.
    pub fn check_fits(&self, bytes: u64) -> Result<(), Fault> {
        let Some(capacity) = self.capacity.filter(|&capacity| bytes > capacity) else {
            return Ok(());
        };
        let [needed, capacity, free] =
            [bytes, capacity, self.usage().available().unwrap_or(0)].map(Bytes);
        Err(Fault::NeverFits { needed, capacity, free })
    }

    /// Lends a buffer of at least `bytes`, with undefined contents.
    pub fn lease(self: &Arc<Self>, bytes: u64, tenure: Tenure) -> Result<Lease, Fault> {
        match self.try_to_lease(bytes, tenure) {
            Err(Fault::OverBudget { .. } | Fault::Refused { .. }) if self.replay_caches.evict() => {
                self.try_to_lease(bytes, tenure)
            }
            outcome => outcome,
        }
    }

    /// Lends all of some buffers, or none. A budget's refusal counts those that were still to come.
    pub fn lease_all<C: FromIterator<Lease>>(
        self: &Arc<Self>,
        mut sizes: impl Iterator<Item = u64>,
        tenure: Tenure,
    ) -> Result<C, Fault> {
        let mut leases = sizes.by_ref().map(|bytes| self.lease(bytes, tenure)).collect();
        if let Err(Fault::OverBudget { bytes, .. }) = &mut leases {
            bytes.0 += sizes.sum::<u64>();
        }
        leases
    }

    fn try_to_lease(self: &Arc<Self>, bytes: u64, tenure: Tenure) -> Result<Lease, Fault> {
        let mut state = self.state.lock();
        let (buffer, change) = loop {
            match state.reuse(bytes) {
                Some(lost) if is_revoked(&lost) => self.count(&mut state, &lost, Change::Released),
                Some(buffer) => break (buffer, Change::Reused),
                None => break (self.allocate(&mut state, bytes)?, Change::Allocated),
            }
        };
        self.count(&mut state, &buffer, change);
        state.peak_in_use = state.peak_in_use.max(state.usage.in_use);
        state.traffic.passing_leases += usize::from(tenure == Tenure::Passing);
        Ok(Lease { buffer, tenure, pool: self.clone() })
    }

    fn count(&self, state: &mut State, buffer: &Buffer, change: Change) {
        thread_local!(static THREAD: u8 = const { 0 });
        let thread = THREAD.with(|own| std::ptr::from_ref(own).addr());
        state.traffic.handovers +=
            u64::from(std::mem::replace(&mut state.last_thread, thread) != thread);
        state.usage.apply(change, buffer.bytes());
        if let Some(heap) = buffer.heap().or(self.heaps.first().copied()) {
            self.ledger.apply(heap, change, buffer.bytes());
        }
    }

    fn allocate(&self, state: &mut Locked<'_>, bytes: u64) -> Result<Buffer, Fault> {
        let budget = self.limit();
        if state.usage.cached > state.peak_in_use.max(CACHE_FLOOR) {
            // Shapes that keep changing would otherwise grow the cache without end.
            self.release_idle(state);
        }
        let allocate = |state: &mut Locked<'_>| {
            // Other threads use the pool while it gives memory back.
            while state.usage.held() + bytes > budget {
                if state.usage.in_use + bytes > budget {
                    let free = budget.saturating_sub(state.usage.in_use);
                    let [bytes, free, budget] = [bytes, free, budget].map(Bytes);
                    return Err(Fault::OverBudget { bytes, free, budget });
                }
                self.give_back(state)?;
            }
            let buffer = match self.residency {
                Residency::Device => self.backend.allocate(bytes),
                Residency::Host if self.backend.describe().reads_host_memory => {
                    self.backend.allocate_host(bytes)
                }
                Residency::Host => usize::try_from(bytes)
                    .ok()
                    .and_then(|length| bytemuck::try_zeroed_vec(length).ok())
                    .map(|host| Buffer::new(bytes, HostBytes(Mutex::new(host))))
                    .ok_or(BackendError::OutOfMemory),
            }?;
            if has_headroom() { Ok(buffer) } else { Err(BackendError::OutOfMemory.into()) }
        };
        let mut outcome = allocate(state);
        if matches!(outcome, Err(Fault::Backend(BackendError::OutOfMemory))) {
            self.give_back(state)?;
            outcome = allocate(state);
        }
        state.allocations += u64::from(outcome.is_ok());
        outcome.map_err(|fault| match fault {
            Fault::Backend(BackendError::OutOfMemory) => Fault::Refused {
                bytes: Bytes(bytes),
                in_use: Bytes(state.usage.in_use),
                free: self.with_limits(state.usage).available().map(Bytes),
                residency: self.residency,
            },
            other => other,
        })
    }

    /// Returns every idle buffer to the driver.
    pub fn trim(&self) -> Result<(), Fault> {
        self.give_back(&mut self.state.lock())
    }

    /// It lets go of the lock for a while.
    fn release_idle(&self, state: &mut Locked<'_>) {
        let idle = Vec::from_iter(std::mem::take(&mut state.idle).into_values().flatten());
        MutexGuard::unlocked(state, || self.replay_caches.forget(&idle));
        idle.iter().for_each(|buffer| self.count(state, buffer, Change::Released));
    }

    fn give_back(&self, state: &mut Locked<'_>) -> Result<(), Fault> {
        self.release_idle(state);
        // A buffer's memory outlives the work queued on it.
        #[cfg(not(target_family = "wasm"))]
        self.backend.wait()?;
        Ok(self.backend.trim()?)
    }

    pub fn in_use(&self) -> u64 {
        self.state.lock().usage.in_use
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    pub fn usage(&self) -> MemoryUse {
        let usage = self.state.lock().usage;
        self.with_limits(usage)
    }

    fn with_limits(&self, usage: MemoryUse) -> MemoryUse {
        let free = self.heaps.iter().map(|&heap| self.backend.free_bytes(heap));
        let driver_free = free.reduce(|first, second| Some(first? + second?)).flatten();
        MemoryUse { capacity: self.capacity, driver_free, ..usage }
    }

    /// How many buffers the driver has given.
    pub fn allocations(&self) -> u64 {
        self.state.lock().allocations
    }
}

/// Whether the process could still grow, under a limit such as `ulimit -v`. Unlike `malloc`, a map touches
/// no page, so dropping it interrupts no other thread.
fn has_headroom() -> bool {
    cfg!(target_family = "wasm") || memmap2::MmapMut::map_anon(HEADROOM).is_ok()
}

/// A buffer that goes back to its pool when dropped. Work may still be queued on it then: the next
/// holder's work is queued behind.
pub(crate) struct Lease {
    pub buffer: Buffer,
    tenure: Tenure,
    pool: Arc<Pool>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let bytes = self.buffer.bytes();
        let mut state = self.pool.state.lock();
        self.pool.count(&mut state, &self.buffer, Change::Idled);
        state.traffic.passing_leases -= usize::from(self.tenure == Tenure::Passing);
        state.idle.entry(bytes).or_default().push(self.buffer.clone());
    }
}
