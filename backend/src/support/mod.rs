//! Helpers that several backends need.

mod copy;
#[cfg(not(target_family = "wasm"))]
mod disk;
mod kernel_cache;
mod process;
mod random;
mod system;

pub use copy::{copy_in_parallel, in_parallel};
#[cfg(not(target_family = "wasm"))]
pub use disk::DiskCache;
pub use kernel_cache::KernelCache;
pub use process::{PerProcess, Process};
pub use random::{MIX_ROUNDS, mix, uniform};
pub use system::{SYSTEM_MEMORY, SystemMemory};
