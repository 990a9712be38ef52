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

use heapwise_backend::{Backend, BackendResult, DeviceInfo, DeviceOptions};
use heapwise_shaders::host;

pub use ash;
pub use device::Application;

/// Describes the Vulkan devices, best first, or says why there are none.
pub fn list() -> BackendResult<Vec<DeviceInfo>> {
    let options = DeviceOptions::default();
    let adapters = device::adapters()?.into_iter().enumerate();
    Ok(adapters.map(|(index, adapter)| adapter.describe(index, &options).0).collect())
}

/// Opens the device at `index` in [`list`].
pub fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    let adapter = host::select("vulkan", device::adapters()?, index)?;
    let (info, features) = adapter.describe(index, options);
    Ok(Box::new(backend::VulkanBackend::new(device::Context::open(adapter, features)?, info)?))
}

/// Opens a backend on an application's device.
///
/// # Safety
/// `application` must be true, and its objects must outlive the backend and all that is made on it.
/// Nothing else may use its queue during a call to any of those, or a drop.
pub unsafe fn open_on(
    application: &Application,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    // SAFETY: The caller answers for it.
    let (context, info) = unsafe { application.context(options) }?;
    Ok(Box::new(backend::VulkanBackend::new(context, info)?))
}
