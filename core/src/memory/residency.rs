//! Where a tensor lives, and how much lives there.

use std::fmt;

/// The memory that holds a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Residency {
    /// The device's own.
    #[default]
    Device,
    /// System memory, which the device reads across its link. It does not count against the budget.
    ///
    /// A product with one row reads such a weight in place. A larger one first copies it to the
    /// device, at most 32 MiB at a time. Ops on it are not fused.
    Host,
}

impl fmt::Display for Residency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Host => "host",
        })
    }
}

/// How much of one kind of memory a device's tensors and scratch hold, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Held by tensors and programs.
    pub in_use: u64,
    /// Kept for reuse, until it is needed for something else or the device is trimmed.
    pub cached: u64,
    /// The most that the two have come to together.
    pub peak: u64,
    /// The size of the memory, or the budget if that is less; `None` if neither is known. Other
    /// programs may hold some of it.
    pub capacity: Option<u64>,
}
