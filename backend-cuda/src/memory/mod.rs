//! Where tensors live, and how their bytes get there and back.
//!
//! Tensors live in the card's own memory, which CUDA never maps for the host. So every upload is
//! staged through a fixed ring of pinned memory, and every download lands in pinned memory. A
//! tensor that is placed in host memory is pinned too, and mapped for the device.

mod download;
mod mapped;
mod pinned;
mod pool;
mod sharing;
mod upload;

use heapwise_core::backend::{BackendResult, Buffer, SYSTEM_MEMORY, upload_policy};
use heapwise_core::{DeviceInfo, DeviceKind, Heap};

pub use download::Downloads;
pub use mapped::Mapped;
pub use pool::{Allocation, Pool};
pub use upload::UploadRing;

/// The largest buffer whose byte offsets fit in the kernels' 32-bit indices.
pub const MAX_BUFFER_BYTES: u64 = (1 << 31) - 256;

/// The place of the card's own memory among its heaps.
pub const CARD_HEAP: usize = 0;

/// Fills in the heaps, the limit and the upload policy of a card with this much memory.
pub fn describe(info: &mut DeviceInfo, memory_bytes: u64) {
    info.heaps = vec![Heap::new(memory_bytes, true, false)];
    info.max_buffer_bytes = MAX_BUFFER_BYTES.min(memory_bytes / 256 * 256);
    info.upload = upload_policy(info.kind, &info.heaps);
    // An integrated GPU's one heap is the system's memory already. Pinned pages cannot be swapped,
    // so a quarter is left for everything else.
    let system = SYSTEM_MEMORY.filter(|_| info.kind == DeviceKind::Discrete);
    info.heaps.extend(system.map(|memory| Heap::new(memory.ram / 4 * 3, false, true)));
}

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
