//! Where buffers live, and how bytes reach them.

mod allocator;
mod buffer;
mod policy;
mod upload;

pub use allocator::Allocator;
pub use buffer::DeviceBuffer;
pub use policy::{Purpose, heaps};
pub use upload::Uploader;
