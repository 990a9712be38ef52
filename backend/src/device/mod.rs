//! What a device says about itself, and the options that it is opened with.

mod info;
mod interrupt;
mod options;
mod residency;
mod upload;

pub use info::{DeviceInfo, DeviceKind, Heap, UploadPath, UploadPolicy};
pub use interrupt::Interrupt;
pub use options::{DeviceOptions, KernelSet, Tiles};
pub use residency::Residency;
pub use upload::upload_policy;
