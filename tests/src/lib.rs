//! The conformance suite that every heapwise backend passes.
//!
//! | Module | Its job |
//! |---|---|
//! | `ops` | A table of rows for each op and fusion. Add a row here. |
//! | `promises` | What the engine promises beyond numbers: values, order, memory, errors. |
//! | `oracle` | The right answers in f64; `oracle/noise.rs` states the tolerances. |
//! | `table` | Spreads rows over dtypes and modes, runs them, and compares. |
//! | `wrappers` | Backends that guard buffers, plant faults, share a device, or record plans. |
//!
//! A case is named `table::row::dtypes::mode`, or `promise::topic::name`. Each is in a [`Tier`].

mod case;
#[cfg(test)]
mod fixture;
mod harness;
mod lab;
mod ops;
mod ops_page;
mod optional;
mod oracle;
mod promises;
mod report;
mod table;
mod trials;
mod wrappers;

pub use harness::{main, main_without, plans, run};
#[doc(hidden)]
pub use ops_page::check_ops_page;
pub use optional::Optional;
pub use report::{Partition, Report, Selection, Summary, Tier};
pub use trials::{BACKENDS, Trial, run_trials, run_trials_in_turn, skip, trial};
pub use wrappers::{Fault, Faults};
