//! A wgpu buffer that is freed when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use heapwise_core::backend::{BackendResult, Buffer};

use crate::platform::Gpu;

/// A buffer. Dropping it destroys it, whatever bind groups still name it, so commands hold it until
/// they are submitted; from then on, wgpu keeps the memory for as long as they need it.
pub struct DeviceBuffer {
    pub raw: wgpu::Buffer,
    /// Never the same for two buffers.
    pub id: u64,
    /// Whether any command has named it.
    pub used: AtomicBool,
}

impl DeviceBuffer {
    pub fn new(gpu: &Gpu, size: u64, usage: wgpu::BufferUsages) -> BackendResult<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        // Mapping at creation would stage the whole buffer, and lose the device if that fails.
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let raw = gpu.make(|device| device.create_buffer(&descriptor))?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Self { raw, id, used: AtomicBool::new(false) }))
    }

    /// The buffer behind one of the engine's handles.
    pub fn of(buffer: &Buffer) -> BackendResult<&Arc<Self>> {
        buffer.native()
    }

    /// The buffer, for a command or a bind group to name.
    pub fn for_device(&self) -> &wgpu::Buffer {
        self.used.store(true, Ordering::Relaxed);
        &self.raw
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.raw.destroy();
    }
}
