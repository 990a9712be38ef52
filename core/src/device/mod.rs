//! Devices.

mod info;
mod options;

pub use info::{DeviceInfo, DeviceKind, Heap, UploadPath, UploadPolicy};
pub use options::{DeviceOptions, KernelSet};
