//! What the wgpu and Vulkan backends both do around the kernels.

mod compiler;
mod describe;

pub use compiler::{Compiled, Compiler, Launch};
pub use describe::{choose_upload, describe, has_minimum_limits, rank, select};

/// The submissions that may be in flight. Queueing one more waits for the oldest.
pub const MAX_IN_FLIGHT: usize = 16;

/// The size of each buffer of a staging ring.
pub const STAGING_CHUNK_BYTES: u64 = 4 << 20;

/// The buffers of a staging ring: one being filled, one being copied, and one to spare.
pub const STAGING_CHUNKS: usize = 3;

/// Work that has been encoded but not submitted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    commands: usize,
    bytes: u64,
}

impl Backlog {
    /// Counts commands that touch so many bytes.
    pub fn add(&mut self, commands: usize, bytes: u64) {
        self.commands += commands;
        self.bytes += bytes;
    }

    /// Whether it is enough to pay for a submission. Holding more back would leave the device
    /// idle, and bring the submission nearer to the driver's watchdog.
    pub fn is_due(&self) -> bool {
        self.commands >= 64 || self.bytes >= 32 << 20
    }
}
