//! Shared by the test binaries.

use heapwise::prelude::*;
use heapwise::{Device, DeviceOptions, Error};

/// The backend's best device. With none, the test is skipped.
pub fn open(backend: &str, options: &DeviceOptions) -> Device {
    match Device::open(backend, options) {
        Err(reason @ Error::Unavailable { .. }) => heapwise_conformance::skip(backend, reason),
        opened => opened.unwrap(),
    }
}
