//! Copies buffers to the host.

use std::sync::Arc;
use std::task::{Context, Poll};

use heapwise_core::backend::{BackendError, BackendResult, Download, Region};

use crate::memory::DeviceBuffer;
use crate::platform::Readback;
use crate::queue::Queue;

/// A buffer that the host can map, and the last copy to it.
pub struct WgpuDownload {
    queue: Arc<Queue>,
    target: Arc<DeviceBuffer>,
    bytes: u64,
    readback: Readback,
}

impl WgpuDownload {
    pub fn new(queue: Arc<Queue>, target: Arc<DeviceBuffer>) -> Self {
        Self { queue, target, bytes: 0, readback: Readback::default() }
    }
}

impl Download for WgpuDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        self.readback.cancel(&self.target.raw);
        self.bytes = 0;
        let mut batch = self.queue.batch()?;
        for region in regions {
            let source = DeviceBuffer::of(&region.buffer)?;
            batch.copy(source, region.offset, &self.target, self.bytes, region.bytes);
            self.bytes += region.bytes;
        }
        self.readback.start(&self.target.raw, self.bytes, batch.submit()?);
        Ok(())
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.readback.poll_ready(&self.queue.gpu, context)
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.readback.map(&self.queue.gpu, &self.target.raw, self.bytes)?;
        let view = self.target.raw.get_mapped_range(0..self.bytes);
        receive(
            &view
                .map_err(|error| BackendError::Failed(format!("reading a copy failed: {error}")))?,
        );
        Ok(())
    }
}
