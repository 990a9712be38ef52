//! Recycles a device's buffers, and holds it to its budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Backend, BackendError, BackendResult, Buffer};
use crate::error::Fault;
use crate::{Bytes, Counters};

/// The cache may always grow to this size, however little has been in use.
const CACHE_FLOOR: u64 = 64 << 20;

/// The source of every buffer on one device.
pub(crate) struct Pool {
    state: Mutex<State>,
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
    pub fn new(backend: Arc<dyn Backend>, budget: Option<u64>) -> Self {
        Self { state: Mutex::default(), budget, backend }
    }

    /// Refuses a size that would not fit even if nothing else were held.
    pub fn check_fits(&self, bytes: u64) -> Result<(), Fault> {
        let info = self.backend.describe();
        let heaps = info.tensor_heaps().filter_map(|index| info.heaps.get(index));
        let memory = heaps.map(|heap| heap.bytes).reduce(u64::saturating_add);
        match memory.into_iter().chain(self.budget).min() {
            Some(capacity) if bytes > capacity => {
                Err(Fault::NeverFits { needed: Bytes(bytes), capacity: Bytes(capacity) })
            }
            _ => Ok(()),
        }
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
        let mut outcome = self.backend.allocate(bytes);
        if matches!(outcome, Err(BackendError::OutOfMemory)) {
            self.give_back(state)?;
            outcome = self.backend.allocate(bytes);
        }
        state.allocations += u64::from(outcome.is_ok());
        outcome.map_err(|error| match error {
            BackendError::OutOfMemory => {
                Fault::Refused { bytes: Bytes(bytes), in_use: Bytes(in_use) }
            }
            other => other.into(),
        })
    }

    /// Makes a backend call that needs memory of its own and is safe to repeat. If the driver has
    /// none, gives back the idle buffers and calls again.
    pub fn with_room<T>(&self, mut call: impl FnMut() -> BackendResult<T>) -> Result<T, Fault> {
        match call() {
            Err(BackendError::OutOfMemory) => self.trim().and_then(|()| Ok(call()?)),
            outcome => Ok(outcome?),
        }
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

    /// The counters that concern memory.
    pub fn counters(&self) -> Counters {
        let state = self.state.lock();
        Counters {
            allocations: state.allocations,
            bytes_held: state.in_use + state.idle_bytes,
            peak_bytes_held: state.peak_held,
            ..Counters::default()
        }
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
