//! Finds devices and opens them.

mod adapter;
mod context;
mod features;
mod instance;
mod queues;

pub use adapter::{Adapter, adapters};
pub use context::Context;
pub use features::SubgroupControl;
