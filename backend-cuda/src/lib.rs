//! The CUDA backend of heapwise.

use heapwise_core::backend::{Backend, BackendError, BackendResult};
use heapwise_core::{DeviceInfo, DeviceOptions};

/// The CUDA devices, best first.
pub fn list() -> BackendResult<Vec<DeviceInfo>> {
    Err(BackendError::Unavailable("this build has no CUDA kernels; use another backend".into()))
}

/// Opens the device at `index` in [`list`].
pub fn open(_index: usize, _options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    Err(BackendError::Unavailable("this build has no CUDA kernels; use another backend".into()))
}
