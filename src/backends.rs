//! The backends of this build. Nothing else names a backend's crate.

use std::sync::OnceLock;

use heapwise_backend::{Backend, BackendError, BackendResult, Process};
use heapwise_core::{DeviceInfo, DeviceKind, DeviceOptions};

/// Every backend, built or not, the fastest first.
pub(crate) const NAMES: [&str; 4] = ["cuda", "vulkan", "wgpu", "cpu"];

/// The process that first loaded a driver with devices, and the first that found a real GPU.
static DRIVER: OnceLock<Process> = OnceLock::new();
static REAL_GPU: OnceLock<Process> = OnceLock::new();

fn note_driver(info: &DeviceInfo) {
    if info.kind != DeviceKind::Cpu {
        DRIVER.get_or_init(Process::current);
    }
    if !matches!(info.kind, DeviceKind::Cpu | DeviceKind::Software) {
        REAL_GPU.get_or_init(Process::current);
    }
}

/// Refuses a backend, or `auto`, whose driver would hang since it was loaded before a fork.
pub(crate) fn refuse_after_fork(backend: &str) -> BackendResult<()> {
    let loader = match backend {
        "auto" => REAL_GPU.get(),
        _ => DRIVER.get().filter(|_| backend != "cpu" && NAMES.contains(&backend)),
    };
    match loader {
        Some(process) if !process.is_current() => {
            Err(BackendError::Unavailable(format!("{}, or open `cpu`", Process::FORKED)))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn list(backend: &str) -> BackendResult<Vec<DeviceInfo>> {
    refuse_after_fork(backend)?;
    list_devices(backend).await.inspect(|devices| devices.iter().for_each(note_driver))
}

pub(crate) async fn open(
    backend: &str,
    index: usize,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    refuse_after_fork(backend)?;
    open_device(backend, index, options).await.inspect(|opened| note_driver(opened.describe()))
}

async fn list_devices(backend: &str) -> BackendResult<Vec<DeviceInfo>> {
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

async fn open_device(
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
