//! The methods of [`Tensor`](crate::Tensor), with the names and meanings of the Python array API
//! standard where it has them. Each checks its arguments and adds kernels to a graph.

mod arithmetic;
mod axes;
mod create;
mod elementwise;
mod functions;
mod index;
mod join;
mod logic;
mod matmul;
mod number;
mod operators;
mod random;
mod rearrange;
mod reductions;
mod slice;
mod sort;
mod views;

pub use axes::Axes;
pub use elementwise::Operand;
pub(crate) use matmul::push_linear;
pub use number::Number;
pub use slice::{Slice, Slices};
