//! The backends of this build. Nothing else names a backend's crate.

use heapwise_core::backend::{Backend, BackendError, BackendResult};
use heapwise_core::{DeviceInfo, DeviceOptions};

/// Every backend, built or not, the fastest first.
pub(crate) const NAMES: [&str; 4] = ["cuda", "vulkan", "wgpu", "cpu"];

pub(crate) async fn list(backend: &str) -> BackendResult<Vec<DeviceInfo>> {
    match backend {
        #[cfg(not(target_family = "wasm"))]
        "cpu" => heapwise_backend_cpu::list(),
        #[cfg(feature = "cuda")]
        "cuda" => heapwise_backend_cuda::list(),
        #[cfg(feature = "vulkan")]
        "vulkan" => heapwise_backend_vulkan::list(),
        #[cfg(feature = "wgpu")]
        "wgpu" => heapwise_backend_wgpu::list().await,
        _ => Err(absent(backend)),
    }
}

pub(crate) async fn open(
    backend: &str,
    index: usize,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    match backend {
        #[cfg(not(target_family = "wasm"))]
        "cpu" => heapwise_backend_cpu::open(index, options),
        #[cfg(feature = "cuda")]
        "cuda" => heapwise_backend_cuda::open(index, options),
        #[cfg(feature = "vulkan")]
        "vulkan" => heapwise_backend_vulkan::open(index, options),
        #[cfg(feature = "wgpu")]
        "wgpu" => heapwise_backend_wgpu::open(index, options).await,
        _ => Err(absent(backend)),
    }
}

fn absent(backend: &str) -> BackendError {
    BackendError::Unavailable(match NAMES.contains(&backend) {
        true if cfg!(target_family = "wasm") && backend != "wgpu" => {
            "a browser has only `wgpu`, and that only with WebGPU, on a secure page".into()
        }
        true => format!("this build lacks the backend; build with the Cargo feature `{backend}`"),
        false => format!("there is no such backend; use auto, {}", NAMES.join(", ")),
    })
}
