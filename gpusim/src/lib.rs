//! Runs a Vulkan program on a GPU that does not exist: lavapipe, Mesa's software driver, under a
//! layer that shows another GPU's heaps and limits, and enforces them.
//!
//! The crate is built twice over: as a library that starts a [`Simulation`], and as the shared
//! library that the Vulkan loader puts in the simulated process.
//!
//! ```no_run
//! use heapwise_gpusim::{Options, Profile, Simulation};
//!
//! let options = Options { vram: Some(512), ..Options::default() };
//! let simulation = Simulation::new(Profile::load("amd-rx7900xt-no-rebar")?, &options)?;
//! simulation.command("vulkaninfo").status()?;
//! assert_eq!(simulation.report()?.violation_count, 0);
//! # Ok::<(), heapwise_gpusim::Error>(())
//! ```

mod lavapipe;
mod layer;
mod profile;
mod record;
mod report;
mod settings;
mod simulation;

pub use lavapipe::find_lavapipe;
pub use profile::Profile;
pub use report::{HeapReport, RefusedBy, Report};
pub use settings::Options;
pub use simulation::Simulation;

/// Why a simulation could not be run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine cannot simulate, which is a reason to skip a test.
    #[error("{0}")]
    Unavailable(&'static str),
    /// The layer's shared library is not where Cargo puts it.
    #[error("{0} is not beside this program; build it with `cargo build -p heapwise-gpusim`")]
    NoLayer(String),
    /// No profile has this name or path.
    #[error("no profile {0}; see gpusim --list")]
    NoProfile(String),
    /// A profile is malformed, or describes no possible GPU.
    #[error("not a valid profile: {0}")]
    InvalidProfile(String),
    /// [`Options::taken`] exceeds the heap, which has this many mebibytes.
    #[error("--taken is more than the heap's {0} MiB")]
    TooMuchTaken(u64),
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
