//! What the wgpu and Vulkan backends both do around the kernels.

mod compiler;
mod describe;

use std::time::Duration;

pub use compiler::{Compiled, Compiler, Launch};
pub use describe::{choose_upload, describe, has_minimum_limits, rank, select};

/// The submissions that may be in flight. Queueing one more waits for the oldest.
pub const MAX_IN_FLIGHT: usize = 16;

/// The size of each buffer of a staging ring.
pub const STAGING_CHUNK_BYTES: u64 = 4 << 20;

/// The buffers of a staging ring: one being filled, one being copied, and one to spare.
pub const STAGING_CHUNKS: usize = 3;

/// The time of each timestamp since the first, on a clock of so many bits and nanoseconds a tick.
pub fn elapsed(ticks: &[u64], period: f32, bits: u32) -> Vec<Duration> {
    let since_first = |tick: &u64| tick.wrapping_sub(ticks[0]) & (u64::MAX >> (64 - bits));
    let nanoseconds = ticks.iter().map(|tick| since_first(tick) as f64 * f64::from(period));
    nanoseconds.map(|count| Duration::from_nanos(count as u64)).collect()
}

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
