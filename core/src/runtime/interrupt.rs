//! Asks a device's interrupt whether to stop, between pieces of work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_backend::{Backend, BackendError, BackendResult, Interrupt};

use crate::recovery::Revocable;

/// Queued work cannot be taken back, so this keeps the queue short, and asks before it adds more.
pub(crate) struct Checkpoint {
    interrupt: Interrupt,
    backend: Revocable,
    /// The estimated operations between two questions, and the most that wait in the queue.
    period: u64,
    /// All those so far, and how many of them were queued at the last question, and are known to have run.
    queued: AtomicU64,
    asked: AtomicU64,
    finished: AtomicU64,
}

impl Checkpoint {
    pub fn new(interrupt: Interrupt, backend: Revocable, period: u64) -> Arc<Self> {
        let [queued, asked, finished] = Default::default();
        Arc::new(Self { interrupt, backend, period, queued, asked, finished })
    }

    /// Comes before so many operations are queued. `may_stop` is false while a tensor is half written.
    pub fn admit(&self, flops: u64, may_stop: bool) -> BackendResult<()> {
        let before = self.queued.fetch_add(flops, Relaxed);
        // The counts wrap, and another thread's mark may be ahead of this one.
        let is_due = |mark: &AtomicU64| {
            before.wrapping_sub(mark.load(Relaxed)).cast_signed() >= self.period.cast_signed()
        };
        let is_long = is_due(&self.finished);
        if !(may_stop && (is_long || is_due(&self.asked))) {
            return Ok(());
        }
        if is_long {
            self.backend.wait()?;
            self.finished.store(before, Relaxed);
        }
        self.asked.store(before, Relaxed);
        if self.interrupt.should_stop() { Err(BackendError::Interrupted) } else { Ok(()) }
    }

    /// Gives what to call once the work that is queued now has run. A caller that waits for its results is
    /// then never made to wait in between, which would leave the device idle.
    pub fn on_finish(&self) -> impl FnOnce() + '_ {
        let mark = self.queued.load(Relaxed);
        move || self.finished.store(mark, Relaxed)
    }
}
