//! Finds devices and opens them.

mod adapter;
mod application;
mod context;
mod features;
mod instance;
mod queues;

pub use adapter::{Adapter, adapters};
pub use application::Application;
pub use context::Context;
pub use features::SubgroupControl;
