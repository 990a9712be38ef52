//! Remembers the fastest tiling for each kind of step, in memory and on disk.

use std::collections::{BTreeSet, HashMap};

use heapwise_backend::{Backend, DiskCache, Step, View};
use parking_lot::Mutex;

use super::trial;
use crate::error::Fault;
use crate::{Device, DeviceInfo, DeviceKind, DeviceOptions};

/// Below so many multiplications, no tiling gains back the time of a trial.
const WORTH_MEASURING: u64 = 1 << 28;

pub(crate) struct TuningCache {
    /// `None` where the trial could not be held, which is not tried again on this device.
    known: Mutex<HashMap<String, Option<u32>>>,
    disk: DiskCache,
}

impl TuningCache {
    pub fn new(options: &DeviceOptions) -> Self {
        Self { known: Mutex::default(), disk: DiskCache::new(options, "tiles") }
    }

    /// The fastest tiling of a step, or `None` to leave it to the backend.
    pub fn of(&self, device: &Device, step: &Step) -> Result<Option<u32>, Fault> {
        let (info, backend) = (device.info(), &device.0.backend);
        if info.kind == DeviceKind::Software {
            return Ok(None);
        }
        let offered = backend.tilings(step);
        if offered.len() < 2 {
            return Ok(None);
        }
        let key = key(info, step, &offered);
        // Held throughout, so that two trials do not disturb each other.
        let mut known = self.known.lock();
        if let Some(&winner) = known.get(&key) {
            return Ok(winner);
        }
        let stored = self.disk.get_or_build(&key, || {
            // A failure of earlier work is the caller's, and one of the trial is not.
            backend.wait().map_err(Some)?;
            let winner = trial::fastest(device, step, &offered).map_err(|_| None)?;
            Ok(winner.to_le_bytes().into())
        });
        let winner = match stored {
            Ok(bytes) => bytes.try_into().ok().map(u32::from_le_bytes),
            Err(Some(earlier)) => return Err(Fault::Backend(earlier)),
            Err(None) => None,
        };
        known.insert(key, winner);
        Ok(winner)
    }
}

pub(super) fn is_worth_measuring(step: &Step) -> bool {
    let depth = match step {
        Step::MatMul(step) => step.a.shape[2],
        Step::Linear(step) => step.x.shape[1],
        _ => return false,
    };
    step.outputs().iter().map(|out| out.len() as u64 * depth as u64).sum::<u64>() >= WORTH_MEASURING
}

/// All that the winner depends on.
fn key(info: &DeviceInfo, step: &Step, offered: &[u32]) -> String {
    let form = |view: &View| {
        let shape = Vec::from_iter(view.shape.iter().copied().map(coarse));
        (view.dtype, shape, view.has_contiguous_rows(), view.has_aligned_rows(8))
    };
    let operands = Vec::from_iter(step.operands().into_iter().map(form));
    let device = (env!("CARGO_PKG_VERSION"), info.backend, &info.name, &info.driver);
    format!("{device:?} {} {operands:?} {:?}", step.name(), BTreeSet::from_iter(offered))
}

/// Rounds up to one of four lengths in each octave, so that a growing length needs few trials.
fn coarse(length: usize) -> usize {
    length.next_multiple_of(1 << length.max(4).ilog2() >> 2)
}
