//! Turns the rows of a table into cases, and runs each against the oracle.

mod compare;
mod experiment;
mod gradient;
mod mode;
mod operand;
mod problem;
mod rows;
pub mod traced;
mod transfer;
pub mod types;

pub use experiment::Experiment;
pub use mode::{GRADIENT_MODES, PACED, PORTABLE, SHARDED};
pub use operand::{Operand, Slope};
pub(crate) use problem::formula;
pub use problem::{Formula, Problem};
pub use rows::{Row, Table, brief, heavy, large, only, row};
