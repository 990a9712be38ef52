//! Benchmarks of heapwise: a whole decoder, each of its steps, one that does not fit, and a launch.
//!
//! Each one compares its result with a reference before it is timed, warms up, and waits for the
//! device. The examples `speed` and `overflow` run them.

pub mod launch;
pub mod model;
pub mod ops;
pub mod overflow;
mod samples;

use heapwise::prelude::*;
use heapwise::{DeviceKind, KernelSet};

pub use samples::{Effort, Samples};

/// The result of a benchmark.
pub type Result<T> = std::result::Result<T, Error>;

/// Why there is no figure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op or the device failed.
    #[error(transparent)]
    Engine(#[from] heapwise::Error),
    /// The decoder could not be made or run.
    #[error(transparent)]
    Model(#[from] heapwise_models::Error),
    /// The result differs from the reference.
    #[error("wrong result: {0}")]
    Wrong(String),
    /// What we are compared with failed.
    #[error("{0}")]
    Peer(String),
}

/// The kernels of the CPU that judge `device`. They are never the ones that are timed.
fn reference_kernels(device: &Device) -> KernelSet {
    match device.info().kind {
        DeviceKind::Cpu => KernelSet::Primitive,
        _ => KernelSet::Fastest,
    }
}

fn open_cpu(kernels: KernelSet) -> Result<Device> {
    let mut options = DeviceOptions::default();
    options.kernels = kernels;
    Ok(Device::open("cpu", &options)?)
}
