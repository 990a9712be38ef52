//! Buffers, and how bytes reach them.

#[cfg(target_arch = "wasm32")]
mod browser;
mod buffer;
#[cfg(not(target_arch = "wasm32"))]
mod native;

#[cfg(target_arch = "wasm32")]
pub use browser::{Staging, write};
pub use buffer::DeviceBuffer;
#[cfg(not(target_arch = "wasm32"))]
pub use native::{Staging, write};

/// The sizes of the blocks that wgpu takes from the driver; mapped blocks are half as large. They
/// are small because wgpu refuses a small buffer when a whole new block does not fit, and puts the
/// staging ring's blocks in a small window on video memory if there is one.
pub const BLOCK_BYTES: std::ops::Range<u64> = 16 << 20..32 << 20;
