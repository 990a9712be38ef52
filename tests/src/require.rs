//! Skips that CI can forbid.

use std::fmt::Display;
use std::io::Write;

/// Prints that the tests which need `name`, such as `vulkan` or `nvrtc`, are skipped.
///
/// # Panics
///
/// If the comma-separated variable `HEAPWISE_REQUIRE` lists `name`, which fails the calling test.
pub fn skip(name: &str, reason: impl Display) {
    let required = std::env::var("HEAPWISE_REQUIRE").unwrap_or_default();
    assert!(
        !required.split(',').any(|entry| entry.trim() == name),
        "HEAPWISE_REQUIRE names {name}, which is unavailable: {reason}"
    );
    // libtest would hide what a passing test prints with `eprintln!`.
    _ = writeln!(std::io::stderr(), "{name}: skipped: {reason}");
}
