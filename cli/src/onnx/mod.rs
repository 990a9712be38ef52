//! What `inspect`, `plan` and `bench` do with an ONNX model.

pub mod bench;
mod decoder;
pub mod inspect;
mod lengths;
pub mod plan;

use std::path::Path;

pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// Names from a file are shown as text, and cannot steer a terminal.
pub fn printable(text: impl ToString) -> String {
    let escape =
        |own: char| if own.is_control() { own.escape_default().collect() } else { own.to_string() };
    text.to_string().chars().map(escape).collect()
}
