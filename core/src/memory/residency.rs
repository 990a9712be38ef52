//! Where a tensor lives.

use crate::Residency;

/// Where a new tensor goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Placement {
    In(Residency),
    /// On the device while that leaves `reserve` bytes there, and else in host memory.
    Overflow {
        reserve: u64,
    },
}
