//! Scalar expressions, written as Rust arithmetic, and the functions that backends lack.

mod builder;
mod division;
mod functions;
mod handle;
mod power;
mod special;
mod threefry;

pub use builder::{ExprBuilder, intern, map};
pub(crate) use builder::{function, write};
pub use handle::ExprRef;
pub use threefry::threefry;
