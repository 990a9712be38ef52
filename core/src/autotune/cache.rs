//! Remembers the fastest tiling for each kind of step, in memory and on disk.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use heapwise_backend::{Backend, BackendError, DiskCache, Plan, Step, View};
use parking_lot::Mutex;

use super::{Trials, trial};
use crate::error::Fault;
use crate::{Device, DeviceInfo, DeviceKind, DeviceOptions};

/// Below so many multiplications, no tiling gains back the time of a trial.
const WORTH_MEASURING: u64 = 1 << 28;

/// The multiplications that a large GPU does in about the time of a trial.
const PRICE: u64 = 1 << 40;

#[derive(Clone, Copy)]
enum Choice {
    /// `None` leaves it to the backend.
    Final(Option<u32>),
    /// The backend's estimate, until a trial is earned.
    Deferred,
}

/// Why a trial gave no winner.
enum NoWinner {
    Deferred,
    EarlierFailure(BackendError),
    NotHeld,
}

pub(crate) struct TuningCache {
    /// `None` where the trial could not be held, which is not tried again on this device.
    known: Mutex<HashMap<String, Option<u32>>>,
    disk: DiskCache,
    /// The multiplications that have been repeated with a deferred choice since the last trial.
    untuned: AtomicU64,
}

impl TuningCache {
    pub fn new(options: &DeviceOptions) -> Self {
        let disk = DiskCache::new(options, "tiles");
        Self { known: Mutex::default(), disk, untuned: AtomicU64::new(0) }
    }

    /// Counts untuned multiplications, and says whether there have now been enough.
    pub(super) fn earns_a_trial(&self, untuned: u64) -> bool {
        self.untuned.fetch_add(untuned, Relaxed) + untuned >= PRICE
    }

    /// The fastest tiling of a step.
    fn of(&self, device: &Device, step: &Step, trials: Trials) -> Result<Choice, Fault> {
        let (info, backend) = (device.info(), &device.0.backend);
        if info.kind == DeviceKind::Software {
            return Ok(Choice::Final(None));
        }
        let offered = backend.tilings(step);
        if offered.len() < 2 {
            return Ok(Choice::Final(None));
        }
        let key = key(info, step, &offered);
        // Held throughout, so that two trials do not disturb each other.
        let mut known = self.known.lock();
        if let Some(&winner) = known.get(&key) {
            return Ok(Choice::Final(winner));
        }
        let stored = self.disk.get_or_build(&key, || {
            if trials == Trials::WhenEarned && self.untuned.load(Relaxed) < PRICE {
                return Err(NoWinner::Deferred);
            }
            self.untuned.store(0, Relaxed);
            // A failure of earlier work is the caller's, and one of the trial is not.
            backend.wait().map_err(NoWinner::EarlierFailure)?;
            let winner = trial::fastest(device, step, &offered).map_err(|_| NoWinner::NotHeld)?;
            Ok(winner.to_le_bytes().into())
        });
        let winner = match stored {
            Ok(bytes) => bytes.try_into().ok().map(u32::from_le_bytes),
            Err(NoWinner::Deferred) => return Ok(Choice::Deferred),
            Err(NoWinner::EarlierFailure(error)) => return Err(Fault::Backend(error)),
            Err(NoWinner::NotHeld) => None,
        };
        known.insert(key, winner);
        Ok(Choice::Final(winner))
    }

    /// Fills in [`Plan::tilings`], and gives the multiplications whose choice is deferred.
    pub(super) fn choose(
        &self,
        device: &Device,
        plan: &mut Plan,
        trials: Trials,
    ) -> Result<u64, Fault> {
        let (mut by_form, mut untuned) = (foldhash::HashMap::default(), 0);
        for (at, step) in plan.steps.iter().enumerate() {
            let multiplications = multiplications(step);
            if multiplications < WORTH_MEASURING {
                continue;
            }
            let choice = match by_form.entry(step.form().0) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(self.of(device, step, trials)?),
            };
            match choice {
                Choice::Final(tiling) => plan.tilings.extend(tiling.map(|tiling| (at, tiling))),
                Choice::Deferred => untuned += multiplications,
            }
        }
        Ok(untuned)
    }
}

/// Those of a matmul. Other steps are not tuned.
fn multiplications(step: &Step) -> u64 {
    let depth = match step {
        Step::MatMul(step) => step.a.shape[2],
        Step::Linear(step) => step.x.shape[1],
        _ => return 0,
    };
    step.outputs().iter().map(|out| out.len() as u64 * depth as u64).sum()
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
