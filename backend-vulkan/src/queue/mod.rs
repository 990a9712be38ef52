//! The device's one in-order queue.
//!
//! Commands gather in the open batch until it is due, or until something needs their results. A
//! batch holds all that its commands use, so nothing is freed while the device needs it.

mod commands;
mod copies;
mod encoder;
mod timeline;
mod timestamps;
mod usage;

use std::sync::Arc;

use heapwise_backend::BackendResult;
use parking_lot::Mutex;

pub use commands::{Barrier, Commands, Descriptors, QueueRole};
pub use copies::Part;
pub use encoder::Encoder;
pub use timestamps::Timestamps;
pub use usage::Usage;

use self::encoder::Batches;
use self::timeline::Timeline;
use crate::device::Context;
use crate::memory::DeviceBuffer;

/// A queue that any thread may use.
pub struct Queue {
    // Declared first, since dropping it waits for the work that the batches hold.
    timeline: Timeline,
    batches: Mutex<Batches>,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> BackendResult<Arc<Self>> {
        let batches = Mutex::new(Batches::new(context)?);
        Ok(Arc::new(Self { timeline: Timeline::new(context.clone())?, batches }))
    }

    /// Locks the open batch, to add commands to it.
    pub fn encoder(&self) -> BackendResult<Encoder<'_>> {
        let batches = self.batches.lock();
        self.timeline.check()?;
        Ok(Encoder::new(&self.timeline, batches))
    }

    /// Blocks until a submitted batch has finished, while other threads go on queueing.
    pub fn wait_for(&self, batch: u64) -> BackendResult<()> {
        self.timeline.wait(batch)
    }

    /// Blocks until all queued work has finished, and frees what only that work held.
    pub fn wait(&self) -> BackendResult<()> {
        let batch = self.encoder()?.submit()?;
        self.wait_for(batch)?;
        self.encoder()?.release_finished()
    }

    /// Whether all the work queued on a buffer has finished.
    pub fn is_done_with(&self, buffer: &DeviceBuffer) -> BackendResult<bool> {
        self.encoder()?.release_finished()?;
        Ok(buffer.usage.last_batch() <= self.timeline.finished())
    }
}
