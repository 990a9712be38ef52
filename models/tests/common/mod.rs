//! Shared by the test binaries.

use heapwise::prelude::*;
use heapwise::{Device, DeviceOptions, Error};

/// The backend's best device, or `None` once the backend has been printed as skipped.
pub fn open(backend: &str, options: &DeviceOptions) -> Option<Device> {
    match Device::open(backend, options) {
        Err(reason @ Error::Unavailable { .. }) => {
            heapwise_conformance::skip(backend, reason);
            None
        }
        opened => Some(opened.unwrap()),
    }
}
