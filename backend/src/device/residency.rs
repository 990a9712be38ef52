//! Where a tensor lives.

use std::fmt;

/// The memory that holds a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Residency {
    /// The device's own.
    #[default]
    Device,
    /// System memory, which the device reads over PCIe. It does not count against the budget.
    ///
    /// A matvec reads such a weight in place. A larger matmul first copies it to the device, at most
    /// 32 MiB at a time, as every step does where kernels cannot read host memory. Ops on it are
    /// not fused.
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
