//! Owning wrappers of the driver's objects.
//!
//! cudarc's safe layer tracks every buffer with events, and can panic. The engine's one in-order
//! queue needs less, so these wrap cudarc's thin layers. The driver's objects may be used from any
//! thread, whose current context must be theirs: see [`Context::enter`].

mod card;
mod context;
mod error;
mod graph;
mod libraries;
mod module;

pub use card::{Card, cards};
pub use context::{Context, Event, Stream};
pub use error::Check;
pub use graph::Graph;
pub use libraries::{Version, nvrtc_version};
pub use module::{Geometry, Module};
