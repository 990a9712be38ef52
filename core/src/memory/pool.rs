//! Recycles buffers, and holds a device to its budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Backend, BackendError, Buffer};
use crate::error::Fault;
use crate::{Bytes, MemoryUse, Residency};

/// The cache may always grow to this size, however little has been in use.
const CACHE_FLOOR: u64 = 64 << 20;

/// The source of every buffer in one kind of memory of one device.
pub(crate) struct Pool {
    state: Mutex<State>,
    residency: Residency,
    budget: Option<u64>,
    backend: Arc<dyn Backend>,
}

#[derive(Default)]
struct State {
    /// Idle buffers by size. No list is empty.
    idle: BTreeMap<u64, Vec<Buffer>>,
    idle_bytes: u64,
    in_use: u64,
    peak_in_use: u64,
    peak_held: u64,
    allocations: u64,
}

impl State {
    /// Takes the smallest idle buffer that is at most an eighth too large.
    fn reuse(&mut self, bytes: u64) -> Option<Buffer> {
        let (&size, buffers) = self.idle.range_mut(bytes..=bytes + bytes / 8).next()?;
        let buffer = buffers.pop()?;
        if buffers.is_empty() {
            self.idle.remove(&size);
        }
        self.idle_bytes -= size;
        Some(buffer)
    }

    fn release_idle(&mut self) {
        self.idle.clear();
        self.idle_bytes = 0;
    }
}

impl Pool {
    pub fn new(backend: Arc<dyn Backend>, residency: Residency, budget: Option<u64>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), residency, budget, backend })
    }

    fn capacity(&self) -> Option<u64> {
        self.backend.describe().capacity(self.residency).into_iter().chain(self.budget).min()
    }

    /// Refuses a size that would not fit even if nothing else were held.
    pub fn check_fits(&self, bytes: u64) -> Result<(), Fault> {
        let Some(capacity) = self.capacity().filter(|&capacity| bytes > capacity) else {
            return Ok(());
        };
        let free = capacity.saturating_sub(self.state.lock().in_use);
        let [needed, capacity, free] = [bytes, capacity, free].map(Bytes);
        Err(Fault::NeverFits { needed, capacity, free })
    }

    /// Lends a buffer of at least `bytes`, with undefined contents.
    pub fn lease(self: &Arc<Self>, bytes: u64) -> Result<Lease, Fault> {
        let mut state = self.state.lock();
        let buffer = match state.reuse(bytes) {
            Some(buffer) => buffer,
            None => self.allocate(&mut state, bytes)?,
        };
        state.in_use += buffer.bytes();
        state.peak_in_use = state.peak_in_use.max(state.in_use);
        state.peak_held = state.peak_held.max(state.in_use + state.idle_bytes);
        Ok(Lease { buffer, pool: self.clone() })
    }

    fn allocate(&self, state: &mut State, bytes: u64) -> Result<Buffer, Fault> {
        let (in_use, budget) = (state.in_use, self.budget.unwrap_or(u64::MAX));
        if in_use + bytes > budget {
            let [bytes, in_use, budget] = [bytes, in_use, budget].map(Bytes);
            return Err(Fault::OverBudget { bytes, in_use, budget });
        }
        if in_use + state.idle_bytes + bytes > budget {
            self.give_back(state)?;
        } else if state.idle_bytes > state.peak_in_use.max(CACHE_FLOOR) {
            // Shapes that keep changing would otherwise grow the cache without end.
            state.release_idle();
        }
        let allocate = || match self.residency {
            Residency::Device => self.backend.allocate(bytes),
            Residency::Host => self.backend.allocate_host(bytes),
        };
        let mut outcome = allocate();
        if matches!(outcome, Err(BackendError::OutOfMemory)) {
            self.give_back(state)?;
            outcome = allocate();
        }
        state.allocations += u64::from(outcome.is_ok());
        outcome.map_err(|error| match error {
            BackendError::OutOfMemory => Fault::Refused {
                bytes: Bytes(bytes),
                in_use: Bytes(in_use),
                residency: self.residency,
            },
            other => other.into(),
        })
    }

    /// Returns every idle buffer to the driver.
    pub fn trim(&self) -> Result<(), Fault> {
        self.give_back(&mut self.state.lock())
    }

    fn give_back(&self, state: &mut State) -> Result<(), Fault> {
        state.release_idle();
        // A buffer's memory outlives the work queued on it.
        #[cfg(not(target_family = "wasm"))]
        self.backend.wait()?;
        Ok(self.backend.trim()?)
    }

    pub fn usage(&self) -> MemoryUse {
        let State { in_use, idle_bytes: cached, peak_held: peak, .. } = *self.state.lock();
        MemoryUse { in_use, cached, peak, capacity: self.capacity() }
    }

    /// How many buffers the driver has given.
    pub fn allocations(&self) -> u64 {
        self.state.lock().allocations
    }
}

/// A buffer that goes back to its pool when dropped. Work may still be queued on it then: the next
/// holder's work is queued behind.
pub(crate) struct Lease {
    pub buffer: Buffer,
    pool: Arc<Pool>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let bytes = self.buffer.bytes();
        let mut state = self.pool.state.lock();
        state.in_use -= bytes;
        state.idle_bytes += bytes;
        state.idle.entry(bytes).or_default().push(self.buffer.clone());
    }
}
