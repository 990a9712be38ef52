//! Tests of planning and memory, on a backend that computes nothing. The conformance suite checks
//! the values.

mod dry;
mod interrupts;
mod memory;
mod placement;
mod planning;
mod rewrites;
mod tiles;
