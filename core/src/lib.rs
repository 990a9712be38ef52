//! Tensors, devices and the planner of heapwise. Applications use the `heapwise` crate, which
//! re-exports this one and finds the devices.

#[doc(hidden)]
pub mod backend;
mod bytes;
mod device;
mod dtype;
mod memory;
pub mod nn;

pub use bytes::Bytes;
pub use device::{
    DeviceInfo, DeviceKind, DeviceOptions, Heap, KernelSet, UploadPath, UploadPolicy,
};
pub use dtype::{DType, Element};
pub use half::{bf16, f16};
