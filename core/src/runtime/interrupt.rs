//! Lets a caller stop a long call, as Ctrl-C does.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::backend::{Backend, BackendError, BackendResult};
use crate::recovery::Revocable;

/// A question that a device asks a few times a second while it is busy, on the thread of the call.
/// If the answer is yes, that call gives [`Error::Interrupted`](crate::Error::Interrupted).
#[derive(Clone)]
pub struct Interrupt(Arc<dyn Fn() -> bool + Send + Sync>);

impl Interrupt {
    /// `should_stop` runs with no lock of the engine held.
    pub fn new(should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(should_stop))
    }
}

impl PartialEq for Interrupt {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Interrupt {}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interrupt")
    }
}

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
        if (self.interrupt.0)() { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}
