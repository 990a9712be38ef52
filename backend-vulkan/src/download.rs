//! Copies buffers to the host, through memory that the host caches.

use std::sync::Arc;

use ash::vk;
use heapwise_backend::{BackendResult, Download, Region};

use crate::memory::DeviceBuffer;
use crate::queue::Queue;

/// A readback buffer, and the last copy to it.
pub struct VulkanDownload {
    queue: Arc<Queue>,
    target: Arc<DeviceBuffer>,
    bytes: u64,
}

impl VulkanDownload {
    pub fn new(queue: Arc<Queue>, target: Arc<DeviceBuffer>) -> Self {
        Self { queue, target, bytes: 0 }
    }
}

impl Download for VulkanDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        self.bytes = 0;
        regions.iter().try_for_each(|region| DeviceBuffer::of(&region.buffer).map(drop))?;
        let sources = regions.iter().flat_map(|region| DeviceBuffer::of(&region.buffer));
        let mut encoder = self.queue.encoder()?;
        // The copies do not overlap, so one access covers them and no barrier parts them.
        let reads = sources.clone().map(|source| (source, false));
        let commands = encoder.access(reads.chain([(&self.target, true)]))?;
        for (region, source) in regions.iter().zip(sources) {
            let (src_offset, size) = (region.offset, region.bytes);
            let range = vk::BufferCopy { src_offset, dst_offset: self.bytes, size };
            // SAFETY: The commands are recording and their batch holds both buffers. The engine
            // keeps each region inside its buffer, and their sum within the capacity.
            unsafe { commands.copy(source.raw, self.target.raw, range) };
            self.bytes += region.bytes;
        }
        encoder.submit().map(drop)
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.queue.wait_for(self.target.usage.last_batch())?;
        // SAFETY: The last copy has finished, and `&mut self` keeps another from starting.
        receive(unsafe { self.target.read(self.bytes) }?);
        Ok(())
    }
}
