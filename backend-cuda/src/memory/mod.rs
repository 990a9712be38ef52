//! Where tensors live, and how their bytes get there and back.
//!
//! Tensors live in the card's own memory, which CUDA never maps for the host. So every upload is
//! staged through a fixed ring of pinned memory, and every download lands in pinned memory. A
//! tensor that is placed in host memory is pinned too, and mapped for the device.

mod download;
mod heaps;
mod mapped;
mod pinned;
mod pool;
mod quarantine;
mod sharing;
mod upload;

use heapwise_backend::{BackendResult, Buffer};

pub use download::Downloads;
pub use heaps::{describe, free_bytes, limit_pinning};
pub use mapped::Mapped;
pub use pool::{Allocation, Pool};
pub use quarantine::Quarantine;
pub use sharing::Shared;
pub use upload::UploadRing;

/// The largest buffer whose byte offsets fit in the kernels' 32-bit indices.
pub const MAX_BUFFER_BYTES: u64 = (1 << 31) - 256;

/// Where a buffer of this backend starts.
pub fn address_of(buffer: &Buffer) -> BackendResult<u64> {
    if let Some(sharing::Foreign(address)) = buffer.try_native() {
        return Ok(*address);
    }
    match buffer.try_native::<Mapped>() {
        Some(mapped) => Ok(mapped.address),
        None => Ok(buffer.native::<Allocation>()?.address),
    }
}
