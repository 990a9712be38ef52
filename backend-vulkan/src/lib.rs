//! The Vulkan backend of heapwise, for any device with Vulkan 1.1 and a compute queue.
//!
//! The loader is opened at run time, so building needs no SDK. Kernels are the WGSL of
//! `heapwise-shaders`, which naga translates to SPIR-V.

mod backend;
mod device;
mod download;
mod executable;
mod memory;
mod pipeline;
mod queue;
mod spirv;

use heapwise_core::backend::{Backend, BackendResult};
use heapwise_core::{DeviceInfo, DeviceOptions};
use heapwise_shaders::host;

/// Describes the Vulkan devices, best first, or says why there are none.
pub fn list() -> BackendResult<Vec<DeviceInfo>> {
    let options = DeviceOptions::default();
    let adapters = device::adapters()?.into_iter().enumerate();
    Ok(adapters.map(|(index, adapter)| adapter.describe(index, &options).0).collect())
}

/// Opens the device at `index` in [`list`].
pub fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    let adapter = host::select("vulkan", device::adapters()?, index)?;
    Ok(Box::new(backend::VulkanBackend::open(adapter, index, options)?))
}
