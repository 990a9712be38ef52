//! Asks a device's interrupt whether to stop, between pieces of work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_backend::{Backend, BackendError, BackendResult, Interrupt};

use crate::recovery::Revocable;

/// Queued work cannot be taken back, so this keeps the queue short, and asks before it adds more.
pub(crate) struct Checkpoint {
    interrupt: Interrupt,
    backend: Revocable,
    /// The estimated operations between two questions, and since the last.
    period: u64,
    queued: AtomicU64,
}

impl Checkpoint {
    pub fn new(interrupt: Interrupt, backend: Revocable, period: u64) -> Arc<Self> {
        Arc::new(Self { interrupt, backend, period, queued: AtomicU64::new(0) })
    }

    /// Comes before so many operations are queued. `may_stop` is false while a tensor is half written.
    pub fn admit(&self, flops: u64, may_stop: bool) -> BackendResult<()> {
        if self.queued.fetch_add(flops, Relaxed) < self.period || !may_stop {
            return Ok(());
        }
        self.backend.wait()?;
        self.queued.store(flops, Relaxed);
        if self.interrupt.should_stop() { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}
