//! What can go wrong.

use std::fmt;

use heapwise_backend::BackendError;

use crate::{Bytes, Residency};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Unless the device was lost, it stays usable and its tensors keep their values.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, dtype or number is not one that the op takes.
    #[error("{call}: {problem}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The call that failed.
        call: CallSite,
        /// What is wrong, and what the op needs.
        problem: String,
    },
    /// A custom kernel does not compile, does not match its arguments or the device, or failed.
    #[error("{call}: {problem}")]
    #[non_exhaustive]
    InvalidKernel {
        /// The call that failed.
        call: CallSite,
        /// What is wrong, with the compiler's own words if it has any.
        problem: String,
    },
    /// The operands are on different devices.
    #[error("{call}: an operand is on another device, {other}; make them all on one `Device`")]
    #[non_exhaustive]
    DeviceMismatch {
        /// The call that failed.
        call: CallSite,
        /// The other device.
        other: String,
    },
    /// The op needs more memory than the device or its budget has in all.
    #[error(
        "{call}: out of memory: it needs {needed:#}, but the device or its budget has {capacity} in \
         all, and {free:#} free; use a smaller shape or dtype, or a larger budget or device"
    )]
    #[non_exhaustive]
    NeverFits {
        /// The call that failed.
        call: CallSite,
        /// The memory that it needs.
        needed: Bytes,
        /// The most that the device may hold.
        capacity: Bytes,
        /// What its tensors leave of that.
        free: Bytes,
    },
    /// The memory is not free now. The call may succeed once other tensors are dropped.
    #[error("{call}: out of memory: {reason}; drop other tensors, or use a smaller shape or dtype")]
    #[non_exhaustive]
    OutOfMemory {
        /// The call that failed.
        call: CallSite,
        /// Who refused what.
        reason: String,
    },
    /// There is no such backend, driver or device.
    #[error("cannot open {device}: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The name that was asked for.
        device: String,
        /// Why not, and the remedy.
        reason: String,
    },
    /// The device is gone. Every call on it fails so, until it is [recovered](crate::Device::recover).
    #[error(
        "{call}: the device was lost: {reason}; {}",
        if *recoverable { "call `Device::recover`" } else { "it cannot be recovered, so start a new process" }
    )]
    #[non_exhaustive]
    DeviceLost {
        /// The call that noticed.
        call: CallSite,
        /// What the driver said.
        reason: String,
        /// False where the API allows no recovery in the same process.
        recoverable: bool,
    },
    /// The device works again, but a tensor's values went with its loss.
    #[error("{call}: a tensor was lost with the device, and {reason}; make it again")]
    #[non_exhaustive]
    TensorLost {
        /// The call that needed it.
        call: CallSite,
        /// Why it was not restored.
        reason: String,
    },
    /// The tensor that was read comes from an op that was given an index outside its axis.
    #[error(
        "{call}: it comes from `{op}` with an index outside its axis; mend the indices, or call \
         `ignoring_bad_indices` to read zeros and write nothing there"
    )]
    #[non_exhaustive]
    BadIndex {
        /// The read.
        call: CallSite,
        /// The op that had the index.
        op: &'static str,
    },
    /// The device's [`Interrupt`](crate::Interrupt) stopped the call. Each tensor of a program's
    /// state has either its old value or its new one.
    #[error("{call}: it was interrupted; call it again")]
    #[non_exhaustive]
    Interrupted {
        /// The call that was stopped.
        call: CallSite,
    },
    /// The driver refused a call for another reason.
    #[error("{call}: {reason}; try another backend or a newer driver")]
    #[non_exhaustive]
    Driver {
        /// The call that failed.
        call: CallSite,
        /// What the driver said.
        reason: String,
    },
}

impl Error {
    /// Says why a device cannot be opened.
    #[doc(hidden)]
    pub fn unavailable(device: impl Into<String>, reason: impl fmt::Display) -> Self {
        Self::Unavailable { device: device.into(), reason: reason.to_string() }
    }

    /// Refuses a call that has no tensor to tell its device.
    pub(crate) fn without_operands(op: &'static str, problem: &str) -> Self {
        let call = CallSite { op, operands: Vec::new(), device: "no device".into() };
        Self::InvalidArgument { call, problem: problem.into() }
    }
}

/// The op, operands and device of a failed call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallSite {
    /// The op, such as `matmul`.
    pub op: &'static str,
    /// The dtype and shape of each operand, such as `f32[2, 3]`.
    pub operands: Vec<String>,
    /// The device, such as `vulkan:0 (Arc A770)`.
    pub device: String,
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}) on {}", self.op, self.operands.join(", "), self.device)
    }
}

/// A failure below the ops, which does not know the call that it belongs to.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(
        "the driver refused {bytes:#} of {residency} memory, with {in_use} in use{}",
        free.map(|free| format!(" and at most {free:#} free")).unwrap_or_default()
    )]
    Refused { bytes: Bytes, in_use: Bytes, free: Option<Bytes>, residency: Residency },
    #[error("it needs {bytes:#} more, and the budget of {budget} has {free:#} free")]
    OverBudget { bytes: Bytes, free: Bytes, budget: Bytes },
    #[error("its source failed: {0}")]
    Source(String),
    #[error("`{0}` had a bad index")]
    BadIndex(&'static str),
    #[error(
        "it comes from an indirect launch of more workgroups than the device allows; spread them over \
         more axes, or use `Grid::indirect_capped` with a kernel that strides"
    )]
    LargeGrid,
    #[error("the host refused {0}")]
    HostRefused(Bytes),
    #[error("{needed} is more than {capacity}")]
    NeverFits { needed: Bytes, capacity: Bytes, free: Bytes },
    #[error(transparent)]
    Compile(#[from] heapwise_compiler::Error),
    #[error("{0}")]
    Invalid(String),
}

impl Fault {
    pub(crate) fn at(self, call: CallSite) -> Error {
        match self {
            Self::Backend(BackendError::OutOfMemory) => {
                Error::OutOfMemory { call, reason: "the driver refused memory".into() }
            }
            Self::Backend(BackendError::Rejected(problem))
            | Self::Compile(heapwise_compiler::Error::TooFewBytes(problem)) => {
                Error::InvalidKernel { call, problem }
            }
            Self::Backend(BackendError::Lost(reason)) => {
                Error::DeviceLost { call, reason, recoverable: true }
            }
            Self::Backend(BackendError::LostForGood(reason)) => {
                Error::DeviceLost { call, reason, recoverable: false }
            }
            Self::Backend(BackendError::Revoked) => {
                Error::TensorLost { call, reason: "no source has restored it".into() }
            }
            Self::Backend(BackendError::Interrupted) => Error::Interrupted { call },
            Self::Source(_) => Error::TensorLost { call, reason: self.to_string() },
            Self::BadIndex(op) => Error::BadIndex { call, op },
            Self::Backend(BackendError::Unavailable(reason) | BackendError::Failed(reason)) => {
                Error::Driver { call, reason }
            }
            Self::Refused { .. } | Self::OverBudget { .. } | Self::HostRefused(_) => {
                Error::OutOfMemory { call, reason: self.to_string() }
            }
            Self::NeverFits { needed, capacity, free } => {
                Error::NeverFits { call, needed, capacity, free }
            }
            Self::Compile(_) | Self::Invalid(_) | Self::LargeGrid => {
                Error::InvalidArgument { call, problem: self.to_string() }
            }
        }
    }
}
