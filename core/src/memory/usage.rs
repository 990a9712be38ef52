//! How much memory a device holds.

use parking_lot::Mutex;

use crate::Residency;

/// What a device's tensors and scratch hold, counted in two ways. Staging buffers and the driver's
/// own needs are in neither.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// What has [`Residency::Device`].
    pub device: MemoryUse,
    /// What has [`Residency::Host`].
    pub host: MemoryUse,
    /// One for each of [`DeviceInfo::heaps`](crate::DeviceInfo::heaps).
    pub heaps: Vec<MemoryUse>,
}

impl Memory {
    /// What has this residency.
    pub fn of(&self, residency: Residency) -> MemoryUse {
        match residency {
            Residency::Device => self.device,
            Residency::Host => self.host,
        }
    }
}

/// How much of one kind of memory is held, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Held by tensors and programs.
    pub in_use: u64,
    /// Kept for reuse, until it is needed for something else or the device is trimmed.
    pub cached: u64,
    /// The most that the two have come to together.
    pub peak: u64,
    /// The size of the memory, or the budget if that is less; `None` if neither is known.
    pub capacity: Option<u64>,
    /// How much more the driver expects to grant, after other programs' share, if it tells.
    pub driver_free: Option<u64>,
}

impl MemoryUse {
    /// What is in use or cached.
    pub fn held(&self) -> u64 {
        self.in_use + self.cached
    }

    /// How much more could be in use, as far as is known.
    pub fn available(&self) -> Option<u64> {
        let by_capacity = self.capacity.map(|capacity| capacity.saturating_sub(self.in_use));
        let by_driver = self.driver_free.map(|free| free.saturating_add(self.cached));
        by_capacity.into_iter().chain(by_driver).min()
    }

    pub(super) fn apply(&mut self, change: Change, bytes: u64) {
        match change {
            Change::Allocated => self.in_use += bytes,
            Change::Idled => {
                (self.in_use, self.cached) = (self.in_use - bytes, self.cached + bytes)
            }
            Change::Reused => {
                (self.in_use, self.cached) = (self.in_use + bytes, self.cached - bytes)
            }
            Change::Released => self.cached -= bytes,
        }
        self.peak = self.peak.max(self.held());
    }
}

/// A turn in the life of a buffer.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Allocated,
    Idled,
    Reused,
    Released,
}

/// The use of each heap, to which the pools of both residencies add.
pub(crate) struct Ledger(Mutex<Vec<MemoryUse>>);

impl Ledger {
    pub fn new(sizes: impl Iterator<Item = u64>) -> Self {
        let empty = |bytes| MemoryUse { capacity: Some(bytes), ..MemoryUse::default() };
        Self(Mutex::new(sizes.map(empty).collect()))
    }

    pub fn read(&self) -> Vec<MemoryUse> {
        self.0.lock().clone()
    }

    pub(super) fn apply(&self, heap: usize, change: Change, bytes: u64) {
        if let Some(usage) = self.0.lock().get_mut(heap) {
            usage.apply(change, bytes);
        }
    }
}
