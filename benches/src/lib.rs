//! The harness behind `heapwise bench`.
//!
//! Each row compares its result with a reference before it is timed, warms up, and waits for the
//! device.

mod launch;
mod meter;
mod model;
mod ops;
mod plain;
mod report;
mod samples;
mod settings;
mod soak;
mod training;
mod transfer;

use heapwise::prelude::*;
use heapwise::{DeviceKind, KernelSet};

use meter::Meter;
pub use meter::Report;
pub use plain::PlainQwen3;
pub use report::{Figure, Table, Unit, chart};
pub use samples::Samples;
pub use settings::{Settings, Suite, keeps};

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
    /// The model to be loaded could not be written.
    #[error("cannot write a model to load: {0}; set TMPDIR to a folder with room for it")]
    Unwritable(String),
    /// The row does not apply to this device or model.
    #[error("skipped: {0}")]
    Skipped(&'static str),
}

impl Error {
    /// Whether the row does not apply, rather than having failed.
    pub fn is_skip(&self) -> bool {
        matches!(self, Self::Skipped(_))
    }
}

/// Runs suites on one device after another, and keeps the references that they share.
pub struct Harness {
    settings: Settings,
    references: model::References,
    saved: Option<model::Saved>,
}

impl Harness {
    /// A harness that has run nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self { settings, references: model::References::default(), saved: None }
    }

    /// Opens the device, measures its bandwidth, and runs `suites`. Each row goes to `report` as it
    /// ends, and a failed one does not stop the others.
    pub fn run(
        &mut self,
        device: &str,
        options: &DeviceOptions,
        suites: &[Suite],
        report: &mut Report<'_>,
    ) -> Result<()> {
        let meter = &mut Meter::open(device, options, &self.settings, report)?;
        transfer::bandwidth(meter);
        for suite in suites {
            // No suite inherits the buffers of the one before it.
            meter.device.trim()?;
            match suite {
                Suite::Ops => ops::large(meter),
                Suite::General => ops::general(meter),
                Suite::Training => training::run(meter),
                Suite::Steps => ops::of_decoder(meter),
                Suite::Launch => launch::run(meter),
                Suite::Transfer => transfer::run(meter),
                Suite::Load => model::load(meter, &mut self.saved),
                Suite::Model => model::resident(meter, &mut self.references),
                Suite::Serve => model::serve(meter),
                Suite::Overflow => model::overflow(meter, &mut self.references),
                Suite::Soak => soak::run(meter),
                Suite::Length => {
                    model::deep(meter, &mut self.references);
                    ops::attention_memory(meter);
                }
            }
        }
        Ok(())
    }
}

/// The kernels of the CPU that judge `device`. They are never the ones that are timed.
fn reference_kernels(device: &Device) -> KernelSet {
    match device.info().kind {
        DeviceKind::Cpu => KernelSet::Primitive,
        _ => KernelSet::Fastest,
    }
}

fn open_reference(device: &Device) -> Result<Device> {
    let mut options = DeviceOptions::default();
    options.kernels = reference_kernels(device);
    Ok(Device::open("cpu", &options)?)
}
