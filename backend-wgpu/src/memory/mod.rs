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

/// The sizes of the blocks that wgpu takes from the driver. Mapped blocks are half as large, so a
/// staging ring fits in the first, and little of a small window on video memory is ever used.
pub const BLOCK_BYTES: std::ops::Range<u64> = 32 << 20..128 << 20;
