//! The conformance suite that every heapwise backend passes.
//!
//! | Module | Its job |
//! |---|---|
//! | `ops` | A table of rows for each op and fusion. Add a row here. |
//! | `promises` | What the engine promises beyond numbers: values, order, memory, errors. |
//! | `oracle` | The right answers in f64; `oracle/noise.rs` states the tolerances. |
//! | `table` | Spreads rows over dtypes and modes, runs them, and compares. |
//! | `wrappers` | Backends that guard buffers, share a device, or record plans. |
//!
//! A case is named `op::row::dtypes::mode`, or `promise::topic::name`. The quick tier gives each
//! row a few dtypes and modes; the full tier takes their product, and adds the large sizes.

mod case;
mod harness;
mod lab;
mod ops;
mod oracle;
mod promises;
mod report;
mod require;
mod table;
mod wrappers;

pub use harness::{main, plans, run};
pub use report::{Report, Selection, Summary};
pub use require::skip;
