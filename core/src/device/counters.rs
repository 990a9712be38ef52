//! Counts of what a device has done.

/// What a device has done since it was opened. Compare two readings to see what a step costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Buffers taken from the driver for tensors and scratch. A recycled one does not count.
    pub allocations: u64,
    /// Copies of tensor data from the host.
    pub uploads: u64,
    /// The bytes in those copies.
    pub uploaded_bytes: u64,
    /// Copies of tensor data to the host.
    pub downloads: u64,
    /// The bytes of those.
    pub downloaded_bytes: u64,
    /// Plans whose kernels were chosen and compiled.
    pub plans_prepared: u64,
    /// Steps of plans that were queued.
    pub kernels: u64,
    /// Times that it was opened again after a loss.
    pub recoveries: u64,
}
