//! Turns the driver's refusals into the engine's errors.

use ash::prelude::VkResult;
use ash::vk;
use heapwise_backend::{BackendError, BackendResult};

/// Names the call that a result came from.
pub trait During<T> {
    /// The same result, with the engine's error.
    fn during(self, call: &str) -> BackendResult<T>;
}

impl<T> During<T> for VkResult<T> {
    fn during(self, call: &str) -> BackendResult<T> {
        self.map_err(|code| match code {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                BackendError::OutOfMemory
            }
            vk::Result::ERROR_DEVICE_LOST => BackendError::Lost(format!("{call} gave {code:?}")),
            _ => BackendError::Failed(format!("{call} gave {code:?}")),
        })
    }
}
