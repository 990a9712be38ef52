//! Buffers on a Vulkan device, for the Vulkan backend and for wgpu where it runs on Vulkan.
//!
//! The `policy` ranks the memory types for each purpose from the heaps alone, and the `allocator`
//! takes memory of exactly those types through gpu-allocator.

mod allocator;
mod buffer;
mod driver;
mod error;
mod policy;

pub use allocator::{ATOM_BYTES, Allocator, Handles};
pub use buffer::BoundBuffer;
pub use driver::describe_driver;
pub use error::During;
pub use policy::{Purpose, heaps};

/// The latest version of SPIR-V that a version of Vulkan takes.
pub fn spirv_version(vulkan: u32) -> (u8, u8) {
    match ash::vk::api_version_minor(vulkan) {
        0 => (1, 0),
        1 => (1, 3),
        2 => (1, 5),
        _ => (1, 6),
    }
}
