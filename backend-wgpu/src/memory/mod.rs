//! Buffers, and how bytes reach them.
//!
//! WebGPU gives no say in where a buffer lives. On Vulkan, tensors therefore get their memory from
//! the driver itself, by the policy of the Vulkan backend, and are imported. All other buffers, and
//! all buffers elsewhere, are wgpu's own.

#[cfg(target_arch = "wasm32")]
mod browser;
mod buffer;
#[cfg_attr(
    not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")),
    path = "no_import.rs"
)]
mod import;
#[cfg(not(target_arch = "wasm32"))]
mod native;

#[cfg(target_arch = "wasm32")]
pub use browser::{Staging, write};
pub use buffer::{DeviceBuffer, TENSOR_USES};
pub use import::Importer;
#[cfg(not(target_arch = "wasm32"))]
pub use native::{Staging, write};

/// The sizes of the blocks that wgpu takes from the driver. They
/// are small because wgpu refuses a small buffer when a whole new block does not fit, and puts the
/// staging ring's blocks in a small BAR if there is one.
pub const BLOCK_BYTES: std::ops::Range<u64> = 4 << 20..16 << 20;
