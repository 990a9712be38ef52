//! An application's `VkDevice`.

use heapwise_core::{DType, Device, DeviceOptions, Result, Tensor};

pub use heapwise_backend_vulkan::Application;
/// The release of ash whose types these are.
pub use heapwise_backend_vulkan::ash as api;

/// Opens heapwise on a device and one of its queues.
///
/// # Safety
/// `application` must be true, and its objects must outlive the device and all that is made on it.
/// Nothing else may use its queue during a call to any of those, or a drop.
pub unsafe fn open(application: &Application, options: &DeviceOptions) -> Result<Device> {
    // SAFETY: the caller answers for it.
    super::device(unsafe { heapwise_backend_vulkan::open_on(application, options) }, options)
}

/// A tensor on a buffer of `bytes`. When its last view goes, heapwise waits for its queue and drops
/// `owner`.
///
/// # Safety
/// The buffer must be the device's and its queue family's, have the uses `STORAGE_BUFFER`,
/// `TRANSFER_SRC` and `TRANSFER_DST`, be no larger than one binding, live as long as `owner`, and be
/// wrapped only once. The application must put a memory barrier before and after its own uses.
pub unsafe fn wrap(
    device: &Device,
    (buffer, bytes): (api::vk::Buffer, u64),
    dtype: DType,
    shape: &[usize],
    owner: impl Send + Sync + 'static,
) -> Result<Tensor> {
    // SAFETY: the caller answers for it.
    unsafe { Tensor::from_handle(device, (&buffer, bytes), (dtype, shape), Some(Box::new(owner))) }
}

/// Submits the queued work, and gives the buffer of a contiguous tensor with its first byte there.
/// Keep the tensor until the commands that use the buffer have finished.
pub fn buffer_of(tensor: &Tensor) -> Result<(api::vk::Buffer, u64)> {
    tensor.handle()
}
