//! What to run, and what came of it.

use std::num::NonZeroUsize;
use std::time::Duration;

use heapwise_core::DeviceOptions;

/// A share of the cases. Each tier holds those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// Each row in a dtype or a few, and each table in every mode.
    #[default]
    Quick,
    /// Each row in every dtype that it takes, and in every mode; and the large sizes.
    Full,
    /// Each row in every pair of a dtype and a mode.
    Exhaustive,
}

/// One of several parts of the cases, so that processes can share a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// From 0.
    pub index: usize,
    /// The number of parts.
    pub count: NonZeroUsize,
}

impl Partition {
    /// Neighbouring cases often need the same kernels, so they go to one part in runs of this length.
    const RUN: usize = 16;

    pub(crate) fn holds(self, place: usize) -> bool {
        place / Self::RUN % self.count == self.index
    }
}

/// Which cases to run. Start from `default()`, the whole quick tier.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Keeps the cases whose names contain this text.
    pub filter: Option<String>,
    /// Keeps one part of those.
    pub partition: Option<Partition>,
    /// How thorough the run is.
    pub tier: Tier,
    /// The options of the devices that run the op tables. A mode may lower `max_buffer`, or choose
    /// other kernels. The engine's promises set their own, but for `worst_arithmetic`.
    pub options: DeviceOptions,
}

/// The outcome of one case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The op, the row, the dtypes and the mode, as in `matmul::ragged_last_tile::f16::eager`.
    pub name: String,
    /// The function of the public API that it tests, unless it tests several or a promise.
    pub op: Option<&'static str>,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
    /// Why the case does not apply to the device, if it does not.
    pub skipped: Option<String>,
    /// How long the case took, with the kernels that it had to compile.
    pub elapsed: Duration,
    /// How many cases the run has in all.
    pub total: usize,
}

/// The outcome of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The cases that passed.
    pub passed: usize,
    /// The cases that failed.
    pub failed: usize,
    /// The cases that do not apply to the device, such as those of another backend's language.
    pub skipped: usize,
}
