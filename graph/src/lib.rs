//! What a program means: [`ops`] on values that are never overwritten. It knows no device.
//!
//! An [`Op`] checks its operands, gives the types of its results, and lowers itself to [`steps`].
//! A [`Graph`] of them may have symbolic lengths. Once it is [specialized](Graph::specialize) to
//! numbers, [`optimize`](Graph::optimize) finds the fast forms in it and takes its derivatives.
//!
//! This crate is a part of `heapwise`, and has no stable interface of its own.

#![allow(missing_docs)]

#[macro_use]
pub mod check;
mod autodiff;
mod constants;
mod dim;
pub mod expr;
mod graph;
mod lengths;
mod lower;
mod op;
pub mod ops;
mod rewrite;
pub mod steps;

pub use autodiff::Backward;
pub use dim::{Arithmetic, Dim, Shape, Type, Types};
pub use graph::{Graph, Node, Number, Numbers, Value, Values};
pub use lengths::{Comparison, Lengths, Mismatch};
pub use lower::Argument;
pub use op::{Float, Op, OpRef, Operands, Views};
pub use rewrite::{Constants, Knowledge, Unknown};
