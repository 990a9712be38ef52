//! What a backend may leave out.

/// A part of the contract that the engine works without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optional {
    /// `Backend::borrow`, which only a CPU is expected to have.
    Borrowing,
    /// `Backend::load`.
    CustomKernels,
    /// A kernel for the steps that `Backend::supports` is asked about.
    FusedSteps,
    /// `Executable::time`.
    Timestamps,
}

impl Optional {
    pub(crate) fn is_needed_by(self, case: &str) -> bool {
        case.starts_with(match self {
            Self::Borrowing => "promise::placement::a_shared_tensor",
            Self::CustomKernels => "promise::kernel::",
            Self::FusedSteps => "promise::programs::rope_is_one_step",
            Self::Timestamps => "promise::profile::",
        })
    }
}
