//! Copies buffers to the host.

use std::sync::Arc;
use std::task::{Context, Poll};

use heapwise_backend::{BackendError, BackendResult, Download, Region};
use wgpu::BufferUsages as Uses;

use crate::memory::DeviceBuffer;
use crate::platform::Readback;
use crate::queue::Queue;
use crate::tally::{self, READING_BYTES};

/// A buffer that the host can map, and the last copy to it.
pub struct WgpuDownload {
    queue: Arc<Queue>,
    target: Arc<DeviceBuffer>,
    /// The bytes before the regions, which hold a reading of the queue's tally if it keeps one.
    header: u64,
    /// What that reading must be.
    expected: Option<u32>,
    /// The bytes of the header and the regions.
    bytes: u64,
    readback: Readback,
}

impl WgpuDownload {
    /// One for regions of `capacity` bytes in all, whose buffer comes from `allocate`.
    pub fn new(
        queue: Arc<Queue>,
        capacity: u64,
        allocate: impl FnOnce(u64, Uses) -> BackendResult<Arc<DeviceBuffer>>,
    ) -> BackendResult<Self> {
        let header = if queue.batch()?.tally.is_some() { READING_BYTES } else { 0 };
        let target = allocate(header + capacity, Uses::MAP_READ | Uses::COPY_DST)?;
        Ok(Self { queue, target, header, expected: None, bytes: 0, readback: Readback::default() })
    }
}

impl Download for WgpuDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        self.readback.cancel(&self.target.raw);
        self.bytes = self.header;
        let mut batch = self.queue.batch()?;
        for region in regions {
            let source = DeviceBuffer::of(&region.buffer)?;
            batch.copy(source, region.offset, &self.target, self.bytes, region.bytes);
            self.bytes += region.bytes;
        }
        self.expected = batch.read_tally(&self.target);
        self.readback.start(&self.target.raw, self.bytes, batch.submit()?);
        Ok(())
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.readback.poll_ready(&self.queue.gpu, context)
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.readback.map(&self.queue.gpu, &self.target.raw, self.bytes)?;
        let view = self.target.raw.get_mapped_range(0..self.bytes);
        let view =
            view.map_err(|error| BackendError::Failed(format!("reading a copy failed: {error}")))?;
        let (reading, regions) = view.split_at(self.header as usize);
        if self.expected.is_some_and(|expected| tally::total(reading) != expected) {
            let reason =
                "the GPU dropped some work, as after a timeout, a fault or a lack of memory";
            return Err(self.queue.gpu.health.lose(reason));
        }
        receive(regions);
        Ok(())
    }
}
