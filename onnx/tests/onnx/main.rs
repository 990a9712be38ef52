//! What only Rust can see of a session. The ops are tested from Python, where the `onnx` package is.

mod files;
mod page;
mod session;

use std::path::{Path, PathBuf};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}
