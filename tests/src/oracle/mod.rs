//! What each op should give, computed on the host in f64 by its definition.
//!
//! The oracle takes from `heapwise-core` only the names of dtypes and options, and has the same
//! functions as its public API, so that one formula can run on both. Every float carries the
//! error that a right backend may have made so far; [`noise`] says how much each op adds, and why.

mod arithmetic;
mod array;
mod attention;
mod bessel;
pub mod blocks;
mod create;
mod einsum;
mod elementwise;
mod estimate;
mod experts;
mod functions;
mod gamma;
mod images;
mod index;
mod layers;
mod logic;
mod losses;
mod noise;
mod norms;
mod number;
mod positions;
mod rearrange;
mod recurrent;
mod reductions;
mod sampling;
mod special;
mod windows;

pub use array::Array;
pub use estimate::Estimate;
pub use number::Number;
pub use rearrange::Slice;
pub use sampling::MIXED;

/// The oracle's twin of `heapwise_core::nn`.
pub mod nn {
    pub use super::attention::{AttentionOptions, Mask, attention, attention_with};
    pub use super::experts::{grouped_gated, grouped_linear, route};
    pub use super::images::{grid_sample, resize};
    pub use super::layers::{embedding, gated, linear, linear_to_f32, linear_with_bias};
    pub use super::losses::{cross_entropy, linear_cross_entropy};
    pub use super::norms::{batch_norm, group_norm, layer_norm, log_softmax, rms_norm, softmax};
    pub use super::positions::{
        Positions, next_positions, partial_rope, rope, write_cache, write_paged_cache,
    };
    pub use super::recurrent::{causal_conv1d, gated_delta_rule};
    pub use super::sampling::{History, sample, sample_with_history};
    pub use super::windows::*;
}

/// Lets a formula write `?` after an op of the oracle, as it must after one of the engine.
pub type Result<T> = std::result::Result<T, std::convert::Infallible>;
