//! The path from the device to the host.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use heapwise_backend::{BackendError, BackendResult, Download, Region};
use parking_lot::Mutex;

use super::address_of;
use super::pinned::Pinned;
use crate::driver::Stream;
use crate::libraries::cu;

/// Memory is pinned a page at a time.
const PAGE_BYTES: usize = 4 << 10;
/// The most idle memory that is kept pinned.
const KEPT_BYTES: usize = 32 << 20;

/// Makes downloads, from the memory of dropped ones where it can: pinning memory takes
/// milliseconds, and unpinning it waits for the whole device.
pub struct Downloads {
    stream: Arc<Stream>,
    idle: Mutex<Vec<Pinned>>,
}

impl Downloads {
    pub fn new(stream: &Arc<Stream>) -> Arc<Self> {
        Arc::new(Self { stream: stream.clone(), idle: Mutex::default() })
    }

    pub fn make(self: &Arc<Self>, capacity: u64) -> BackendResult<Box<dyn Download>> {
        let capacity = (capacity as usize).next_multiple_of(PAGE_BYTES);
        let fits = |memory: &mut Pinned| (capacity..=2 * capacity).contains(&memory.capacity);
        let reused = self.idle.lock().extract_if(.., fits).next();
        let memory = reused.map_or_else(|| Pinned::new(&self.stream, capacity), Ok)?;
        Ok(Box::new(PinnedDownload {
            source: self.clone(),
            memory: ManuallyDrop::new(memory),
            length: 0,
        }))
    }

    /// Unpins the idle memory.
    pub fn trim(&self) {
        self.idle.lock().clear();
    }

    /// A copy to `memory` may be in flight, as its next user's copies come later in the stream.
    fn keep(&self, memory: Pinned) {
        let mut idle = self.idle.lock();
        if idle.iter().chain([&memory]).map(|memory| memory.capacity).sum::<usize>() <= KEPT_BYTES {
            idle.push(memory);
        }
    }
}

/// Copies regions to pinned memory, and waits for those copies alone.
struct PinnedDownload {
    source: Arc<Downloads>,
    memory: ManuallyDrop<Pinned>,
    length: usize,
}

impl Drop for PinnedDownload {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        self.source.keep(unsafe { ManuallyDrop::take(&mut self.memory) });
    }
}

impl Download for PinnedDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let stream = &self.source.stream;
        let _entered = stream.context.enter()?;
        self.length = 0;
        for region in regions {
            let bytes = region.bytes as usize;
            if bytes > self.memory.capacity - self.length {
                return Err(BackendError::Failed("the regions overflow their download".into()));
            }
            let from = address_of(&region.buffer)? + region.offset;
            let to = self.memory.lend(self.length);
            // SAFETY: the region lies in its buffer, which is freed in the stream's order, and it
            // fits in the pinned memory, which is not read or freed before the copy has finished.
            unsafe { cu::cuMemcpyAsync(to as u64, from, bytes, stream.raw()) }?;
            self.length += bytes;
        }
        self.memory.mark()
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        // SAFETY: `length` counts the bytes that `start` queued copies to.
        receive(unsafe { self.memory.read(self.length) }?);
        Ok(())
    }
}
