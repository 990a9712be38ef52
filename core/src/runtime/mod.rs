//! Runs graphs on a device: at once, op by op, or traced into a program that replays.

mod call;
mod compile;
mod eager;
mod interrupt;
mod lane;
mod port;
mod prepared;
mod program;
mod readback;
mod site;
mod stretches;
mod trace;

pub(crate) use call::Call;
pub use compile::{Tracer, compile};
pub(crate) use eager::PlanCache;
pub(crate) use interrupt::Checkpoint;
pub(crate) use lane::{Lane, spans};
pub use program::Program;
pub use readback::Readback;
pub(crate) use site::{Site, Takes};
pub(crate) use trace::Traced;
