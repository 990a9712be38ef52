//! heapwise on a device that an application has opened, and tensors on its buffers.
//!
//! A wrapped tensor starts at its buffer's first byte, in row-major order, and the buffer must hold
//! its bytes rounded up to a multiple of 256. [`assign`](crate::Tensor::assign),
//! [`write`](crate::Tensor::write) and a program's state change the buffer in place, unless a clone
//! or a view of the tensor is alive. Such a device cannot be [recovered](crate::Device::recover).

#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "vulkan")]
pub mod vulkan;
#[cfg(feature = "wgpu")]
pub mod wgpu;

use heapwise_backend::{Backend, BackendResult};
use heapwise_core::{Device, DeviceOptions, Error, Result};

fn device(opened: BackendResult<Box<dyn Backend>>, options: &DeviceOptions) -> Result<Device> {
    let backend = opened.map_err(|error| Error::unavailable("the application's device", error))?;
    Device::from_backend(backend, options)
}
