//! Tells a device that is full from one whose memory other threads hold for a moment.

use std::time::Duration;

use super::pool::Traffic;
use crate::{Device, Residency};

/// How long work that finds no memory waits for other threads, at a time and at most how often.
const PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSES: u32 = 5000;

/// One piece of work's wait for memory.
#[derive(Default)]
pub(super) struct Wait {
    pauses: u32,
    /// Whether the latest eviction passed over a tensor that was in use.
    pub has_met_pin: bool,
    /// As it was before the latest attempt.
    traffic: Option<Traffic>,
}

impl Wait {
    /// False once an attempt has failed while no other thread held, took or gave back memory that
    /// could be had. The caller holds no pin.
    pub fn is_worth_retrying(&mut self, device: &Device) -> bool {
        if cfg!(target_family = "wasm") || self.pauses == MAX_PAUSES {
            return false;
        }
        let has_freed = device.0.replay_caches.evict();
        let in_tensors = device.0.overflow.resident_shards();
        let traffic = device.pool(Residency::Device).traffic();
        // Any other lease is a temporary of work under way, or a tensor that is half made or dropped.
        let is_held = std::mem::take(&mut self.has_met_pin) || traffic.passing_leases != in_tensors;
        let before = self.traffic.replace(traffic);
        let is_busy = is_held || before.is_some_and(|before| before != traffic);
        if is_busy {
            std::thread::sleep(PAUSE);
        }
        self.pauses += 1;
        is_busy || has_freed || before.is_none()
    }
}
