//! What each op should give, computed on the host in f64 by its definition.
//!
//! The oracle takes from `heapwise-core` only the names of dtypes and options, and has the same
//! functions as its public API, so that one formula can run on both. Every float carries the
//! error that a right backend may have made so far; [`noise`] says how much each op adds, and why.

mod array;
mod attention;
mod elementwise;
mod estimate;
mod layers;
mod noise;
mod positions;
mod sampling;

pub use array::{Array, Number};
pub use estimate::Estimate;

/// The oracle's twin of `heapwise_core::nn`.
pub mod nn {
    pub use super::attention::{Mask, attention};
    pub use super::layers::{embedding, gated, linear, rms_norm};
    pub use super::positions::{Positions, next_positions, rope, write_cache};
    pub use super::sampling::sample;
}

/// Lets a formula write `?` after an op of the oracle, as it must after one of the engine.
pub type Result<T> = std::result::Result<T, std::convert::Infallible>;
