//! Scalar expressions, written as Rust arithmetic, and the functions that backends lack.

mod bessel;
mod builder;
mod division;
mod erf;
mod functions;
mod gamma;
mod handle;
mod incomplete_gamma;
mod power;
mod threefry;

pub use builder::{ExprBuilder, intern, map};
pub(crate) use builder::{function, write};
pub use handle::ExprRef;
pub use threefry::threefry;
