//! A wgpu buffer that is freed when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use heapwise_backend::{BackendResult, Buffer};
use wgpu::BufferUsages as Uses;

use super::import::Imported;
use crate::platform::Gpu;

/// What a tensor's buffer is used for.
pub const TENSOR_USES: Uses =
    Uses::STORAGE.union(Uses::INDIRECT).union(Uses::COPY_SRC).union(Uses::COPY_DST);

pub fn descriptor(size: u64, usage: Uses) -> wgpu::BufferDescriptor<'static> {
    // Mapping at creation would stage the whole buffer, and lose the device if that fails.
    wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false }
}

/// A buffer. Dropping it destroys it, whatever bind groups still name it, so commands hold it until
/// they are submitted; from then on, wgpu keeps the memory for as long as they need it.
pub struct DeviceBuffer {
    // Declared before `raw`, which keeps the device open while the memory is freed.
    #[cfg_attr(target_arch = "wasm32", expect(dead_code))]
    pub imported: Option<Imported>,
    pub raw: wgpu::Buffer,
    /// Never the same for two buffers.
    pub id: u64,
    /// Whether any command has named it.
    pub used: AtomicBool,
    /// Whether an application owns it.
    is_foreign: bool,
}

impl DeviceBuffer {
    /// Makes one in memory of wgpu's choice.
    pub fn new(gpu: &Gpu, size: u64, usage: Uses) -> BackendResult<Arc<Self>> {
        Ok(Self::wrap(gpu.make(|device| device.create_buffer(&descriptor(size, usage)))?, None))
    }

    pub(super) fn wrap(raw: wgpu::Buffer, imported: Option<Imported>) -> Arc<Self> {
        Self::numbered(raw, imported, false)
    }

    /// An application's buffer, which is not destroyed.
    pub fn foreign(raw: wgpu::Buffer) -> Arc<Self> {
        Self::numbered(raw, None, true)
    }

    fn numbered(raw: wgpu::Buffer, imported: Option<Imported>, is_foreign: bool) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { imported, raw, id, used: is_foreign.into(), is_foreign })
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
        if !self.is_foreign {
            self.raw.destroy();
        }
    }
}
