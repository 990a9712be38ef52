//! The path from the device to the host.

use std::sync::Arc;

use cudarc::driver::sys;
use heapwise_core::backend::{BackendError, BackendResult, Download, Region};

use super::address_of;
use super::pinned::Pinned;
use crate::driver::{Check, Stream};

/// Copies regions to pinned memory, and waits for those copies alone.
pub struct PinnedDownload {
    memory: Pinned,
    length: usize,
}

impl PinnedDownload {
    pub fn new(stream: &Arc<Stream>, capacity: u64) -> BackendResult<Self> {
        Ok(Self { memory: Pinned::new(stream, capacity as usize)?, length: 0 })
    }
}

impl Download for PinnedDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let stream = self.memory.stream.clone();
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
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream.raw()) }
                .check("cuMemcpyDtoHAsync")?;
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
