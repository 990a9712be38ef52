//! Buffers, and how bytes reach them. `heapwise-vulkan-memory` chooses where they live.

mod buffer;
mod upload;

pub use buffer::{DeviceBuffer, allocator};
pub use upload::Uploader;
