//! Owning wrappers of the driver's objects.
//!
//! They may be used from any thread, whose current context must be theirs: see [`Context::enter`].

mod card;
mod context;
mod graph;
mod module;
mod stream;
mod tensor_map;

pub use card::{Card, cards};
pub use context::Context;
pub use graph::{Graph, GraphBuilder};
pub use module::{Geometry, KernelLaunch, Module};
pub use stream::{Event, Stream};
pub use tensor_map::TensorMap;
