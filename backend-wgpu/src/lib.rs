//! The WebGPU backend of heapwise: wgpu on Vulkan, Metal or Direct3D 12, or a browser's own.
//!
//! Kernels are the WGSL of `heapwise-shaders`.

mod adapter;
mod backend;
mod download;
mod executable;
mod health;
mod heap;
mod memory;
mod pipeline;
mod platform;
mod queue;
mod tally;
mod timestamps;

use heapwise_backend::{Backend, BackendError, BackendResult, DeviceInfo, DeviceOptions};
use heapwise_shaders::host;

pub use wgpu;

/// Describes the adapters, best first, or says why there are none.
pub async fn list() -> BackendResult<Vec<DeviceInfo>> {
    let options = DeviceOptions::default();
    let adapters = adapter::adapters().await?.into_iter().enumerate();
    Ok(adapters
        .map(|(index, adapter)| adapter::offer(&adapter, None, index, &options).info)
        .collect())
}

/// Opens the adapter at `index` in [`list`].
pub async fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    let adapter = host::select("wgpu", adapter::adapters().await?, index)?;
    let offer = adapter::offer(&adapter, None, index, options);
    Ok(Box::new(backend::WgpuBackend::open(&adapter, offer).await?))
}

/// Opens a backend on an application's device. Its handlers of errors and of a loss stay in place.
pub fn open_on(
    adapter: &wgpu::Adapter,
    (device, queue): (&wgpu::Device, &wgpu::Queue),
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    let offer = adapter::offer(adapter, Some(device), 0, options);
    if !host::has_minimum_limits(&offer.capabilities) {
        return Err(BackendError::Unavailable("it needs WebGPU's default limits".into()));
    }
    let gpu = platform::Gpu::new(device.clone(), queue.clone(), health::Health::default())?;
    Ok(Box::new(backend::WgpuBackend::new(adapter, gpu, offer)?))
}
