//! Backends that stand between the engine and the backend under test, or in its place.

mod discrete;
mod faulty;
mod guard;
mod recorder;
mod shared;

pub use discrete::Discrete;
pub use faulty::{Fault, Faults};
pub use guard::Guard;
pub use recorder::Recorder;
pub use shared::Shared;
