//! The conformance suite that every heapwise backend passes.

mod report;
mod require;

use std::process::ExitCode;

use heapwise_core::backend::{Backend, BackendError, BackendResult, Kernel, Plan};
use heapwise_core::{DeviceInfo, DeviceOptions};

pub use report::{Report, Selection, Summary};
pub use require::skip;

/// The `main` of a backend's `harness = false` test.
pub fn main(
    backend: &str,
    open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
) -> ExitCode {
    if let Err(BackendError::Unavailable(reason)) = open(&DeviceOptions::default()) {
        skip(backend, reason);
        return ExitCode::SUCCESS;
    }
    eprintln!("{backend}: the suite has no cases yet");
    ExitCode::FAILURE
}

/// Runs the selected cases, and tells `on_case` of each as it ends.
pub fn run(
    open: impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync + 'static,
    _selection: &Selection,
    _on_case: impl FnMut(&Report),
) -> BackendResult<Summary> {
    open(&DeviceOptions::default())?;
    Err(BackendError::Failed("the suite has no cases yet".into()))
}

/// The plans that the quick tier would ask such a backend to prepare.
pub fn plans(
    _info: &DeviceInfo,
    _supports: impl Fn(&Kernel) -> bool + Send + Sync + 'static,
) -> Vec<Plan> {
    Vec::new()
}
