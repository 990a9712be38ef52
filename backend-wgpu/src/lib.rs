//! The WebGPU backend of heapwise: wgpu on Vulkan, Metal or Direct3D 12, or a browser's own.
//!
//! Kernels are the WGSL of `heapwise-shaders`.

mod adapter;
mod backend;
mod download;
mod executable;
mod health;
mod memory;
mod pipeline;
mod platform;
mod queue;
mod timestamps;

use heapwise_core::backend::{Backend, BackendResult};
use heapwise_core::{DeviceInfo, DeviceOptions};
use heapwise_shaders::host;

/// Describes the adapters, best first, or says why there are none.
pub async fn list() -> BackendResult<Vec<DeviceInfo>> {
    let options = DeviceOptions::default();
    let adapters = adapter::adapters().await?.into_iter().enumerate();
    Ok(adapters.map(|(index, adapter)| adapter::offer(&adapter, index, &options).info).collect())
}

/// Opens the adapter at `index` in [`list`].
pub async fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    let adapter = host::select("wgpu", adapter::adapters().await?, index)?;
    let offer = adapter::offer(&adapter, index, options);
    Ok(Box::new(backend::WgpuBackend::open(&adapter, offer).await?))
}
