//! Runs ops on a device: at once, or traced into a program that replays.

mod body;
mod compile;
mod context;
mod control;
mod eager;
mod gradient;
mod interrupt;
mod length;
mod program;
mod readback;
mod submission;
mod trace;

pub use compile::{Dynamic, Tracer, compile, compile_dynamic};
pub(crate) use context::OpContext;
pub use control::{cond, scan};
pub(crate) use eager::PlanCache;
pub use gradient::{Pullback, checkpoint, custom_vjp, grad, stop_gradient, value_and_grad, vjp};
pub(crate) use interrupt::Checkpoint;
pub use length::Length;
pub use program::Program;
pub use readback::Readback;
pub(crate) use trace::Traced;

/// The results of one op.
type Tensors = smallvec::SmallVec<[crate::Tensor; 1]>;
