//! An application's `CUcontext`. A device opened by name uses the primary context, as the CUDA
//! runtime does, and so needs only [`wrap`].
//!
//! heapwise queues its work on a stream of its own, [`Device::dlpack_stream`].

use std::ffi::c_void;
use std::ptr::NonNull;

use heapwise_core::{DType, Device, DeviceOptions, Result, Tensor};

/// Opens heapwise in a context.
///
/// # Safety
/// The context must outlive the device and all that is made on it. If another thread may wait for
/// the whole context while heapwise works, [`DeviceOptions::no_cuda_graphs`] must be set.
pub unsafe fn open(context: NonNull<c_void>, options: &DeviceOptions) -> Result<Device> {
    // SAFETY: the caller answers for it.
    super::device(unsafe { heapwise_backend_cuda::open_on(context, options) }, options)
}

/// A tensor on the `bytes` at an address, which is a multiple of 256. When its last view goes,
/// heapwise waits for its stream and drops `owner`.
///
/// # Safety
/// The memory must be the device's, live as long as `owner`, and be wrapped only once. The
/// application must order its own uses with the device's stream.
pub unsafe fn wrap(
    device: &Device,
    (address, bytes): (u64, u64),
    dtype: DType,
    shape: &[usize],
    owner: impl Send + Sync + 'static,
) -> Result<Tensor> {
    // SAFETY: the caller answers for it.
    unsafe { Tensor::from_handle(device, (&address, bytes), (dtype, shape), Some(Box::new(owner))) }
}

/// The address of a contiguous tensor. Keep the tensor until the work that uses it has finished.
pub fn address_of(tensor: &Tensor) -> Result<u64> {
    tensor.handle().map(|(start, offset): (u64, _)| start + offset)
}
