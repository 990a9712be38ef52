//! All that differs between a native process, which may block, and a browser, which may not.
//!
//! Each side has a `Gpu`, which makes objects and submits, and a `Readback`, which maps a buffer.

#[cfg(target_arch = "wasm32")]
mod browser;
#[cfg(not(target_arch = "wasm32"))]
mod native;

#[cfg(target_arch = "wasm32")]
pub use browser::{Gpu, Readback};
#[cfg(not(target_arch = "wasm32"))]
pub use native::{Gpu, Readback};

/// Numbers a submission. A later one has a greater number, and 0 is before the first.
pub type Submission = u64;
