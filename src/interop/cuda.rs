//! An application's `CUcontext`. A device opened by name uses the primary context, as the CUDA
//! runtime does, and so needs only [`wrap`].
//!
//! heapwise queues its work on a stream of its own, [`Device::dlpack_stream`].

use std::ffi::c_void;
use std::ptr::NonNull;

pub use heapwise_backend_cuda::search_python_packages;
use heapwise_core::{DType, Device, DeviceOptions, Error, Result, Tensor};

/// The `N` of `cuda:N` for the GPU that CUDA and DLPack know by this ordinal. The two differ after
/// a GPU that is too old to be listed, for which this gives `None`.
pub fn index_of(ordinal: i32) -> Result<Option<usize>> {
    heapwise_backend_cuda::index_of(ordinal).map_err(|error| Error::unavailable("cuda", error))
}

/// Opens heapwise in a context.
///
/// # Safety
/// The context must outlive the device and all that is made on it.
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
