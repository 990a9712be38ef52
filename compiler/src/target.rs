//! What the passes know of a device.

use heapwise_backend::{DType, Residency, Step};

use crate::{BUFFER_ALIGNMENT, Pace, Sharding};

/// The most that is copied from host memory at once, and the usual size of a buffer there.
const MAX_HOST_BUFFER: u64 = 32 << 20;
/// That of a stack of quantised matrices, such as experts. Kernels read a few of those in place, and each
/// shard would take a launch that leaves PCIe idle while it starts.
const MAX_HOST_STACK: u64 = 512 << 20;
/// A smaller copy costs little more than its launch.
const MIN_HOST_BUFFER: u64 = 64 << 10;

pub struct Target<'a> {
    pub limits: Limits,
    pub pace: Pace,
    pub is_cpu: bool,
    /// Whether a run can wait for a value, which it cannot in a browser.
    pub can_wait: bool,
    /// Whether a temporary may wait in host memory.
    pub can_offload: bool,
    /// Whether the device runs a fused step. With `None`, every fusion is made and then
    /// decomposed, so that only primitives run.
    pub supports: Option<&'a dyn Fn(&Step) -> bool>,
}

/// The sizes that decide how tensors are cut.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_buffer: u64,
    /// The device's memory, or its budget if that is less.
    pub capacity: Option<u64>,
    /// What a plan's temporaries should keep to, where they have been refused what the capacity allows.
    pub max_workspace: u64,
    pub reads_host_memory: bool,
}

impl Limits {
    pub fn sharding(self, residency: Residency, dtype: DType, shape: &[usize]) -> Sharding {
        let is_stack = dtype.is_quantized() && shape.len() > 2;
        let most = match residency {
            Residency::Device => self.max_buffer,
            Residency::Host if is_stack && self.reads_host_memory => self.share(MAX_HOST_STACK),
            Residency::Host => self.streamed_bytes(),
        };
        Sharding { residency, ..Sharding::new(dtype, shape, most) }
    }

    /// The most of an operand in host memory that is copied to the device at once.
    pub(crate) fn streamed_bytes(self) -> u64 {
        self.share(MAX_HOST_BUFFER)
    }

    fn share(self, most: u64) -> u64 {
        let eighth = self.capacity.unwrap_or(u64::MAX) / 8 / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
        eighth.clamp(MIN_HOST_BUFFER, most).min(self.max_buffer)
    }

    /// The device memory that a plan may hold for copies from the host that are under way. It always
    /// gets enough for one step's operands.
    pub(crate) fn ring_bytes(self) -> u64 {
        (self.capacity.unwrap_or(u64::MAX) / 32).min(4 * MAX_HOST_BUFFER)
    }
}
