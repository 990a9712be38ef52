//! What the wgpu and Vulkan backends both do around the kernels.

mod compiler;
mod describe;
mod driver;

use std::time::Duration;

pub use compiler::{Compiled, Compiler, Launch};
pub use describe::{choose_upload, describe, has_minimum_limits, rank, select};
pub use driver::VulkanDriver;
use heapwise_backend::Plan;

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

const DUE_BYTES: u64 = 32 << 20;

/// What a plan adds to a backlog: the bytes of its slots, or enough to make it due once it holds a
/// quarter of what a submission may.
fn weight_of(plan: &Plan) -> u64 {
    plan.slots.iter().sum::<u64>().max((4.0 * plan.load.min(1.0) * DUE_BYTES as f64) as u64)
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
        self.commands >= 64 || self.bytes >= DUE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_work_on_small_buffers_is_submitted_before_it_fills_a_submission() {
        let (plan, mut backlog) =
            (Plan { slots: vec![256], load: 0.1, ..Plan::default() }, Backlog::default());
        let due = [(); 3].map(|()| {
            backlog.add(1, weight_of(&plan));
            backlog.is_due()
        });
        assert_eq!(due, [false, false, true]);
    }
}
