//! The types of `import.rs` where wgpu does not run on Vulkan. No value of them exists.

use std::sync::Arc;

use heapwise_backend::{BackendResult, Buffer, DeviceInfo, Residency};

use super::DeviceBuffer;
use crate::platform::Gpu;

pub enum Imported {}

#[cfg(not(target_arch = "wasm32"))]
impl Imported {
    /// # Safety
    /// It cannot be called.
    pub unsafe fn write(&self, _offset: u64, _bytes: &[u8]) -> Option<BackendResult<()>> {
        match *self {}
    }
}

pub enum Importer {}

impl Importer {
    pub fn new(_gpu: &Gpu, _info: &DeviceInfo) -> BackendResult<Option<Self>> {
        Ok(None)
    }

    pub fn allocate(&self, _: &Gpu, _bytes: u64, _: Residency) -> BackendResult<Buffer> {
        match *self {}
    }

    pub fn host_buffers(&self) -> Vec<Arc<DeviceBuffer>> {
        match *self {}
    }

    pub fn free_bytes(&self, _heap: usize) -> Option<u64> {
        match *self {}
    }
}
