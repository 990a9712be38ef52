//! The methods of [`Tensor`](crate::Tensor), with the names and meanings of the Python array API
//! standard where it has them. Each resolves its arguments and applies an op of `heapwise_graph`,
//! which holds the checks and the lowering.

mod axes;
mod create;
mod einsum;
mod elementwise;
mod fourier;
mod index;
mod join;
mod matmul;
mod number;
mod operators;
mod random;
mod rearrange;
mod reductions;
mod slice;
mod sort;
mod strided;
mod unique;
mod views;

pub use axes::Axes;
pub use elementwise::{Operand, Side};
pub(crate) use index::flag_bad_indices;
pub(crate) use number::specialized;
pub use number::{Literal, Number};
pub(crate) use random::{Draw, seed_numbers, seed_words};
pub use slice::{Slice, Slices};
pub use unique::Unique;

/// The results of an op that gives two.
pub(crate) fn pair<T>(results: impl IntoIterator<Item = T>) -> (T, T) {
    let mut results = results.into_iter();
    results.next().zip(results.next()).expect("the op gives two results")
}
