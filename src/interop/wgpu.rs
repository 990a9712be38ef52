//! An application's `wgpu::Device`.

use heapwise_core::{DType, Device, DeviceOptions, Result, Tensor};

/// The release of wgpu whose types these are.
pub use heapwise_backend_wgpu::wgpu as api;

/// Opens heapwise on a device and its queue. Kernels use the features and limits that it was
/// opened with, which must be at least WebGPU's defaults.
pub fn open(
    adapter: &api::Adapter,
    device: &api::Device,
    queue: &api::Queue,
    options: &DeviceOptions,
) -> Result<Device> {
    super::device(heapwise_backend_wgpu::open_on(adapter, (device, queue), options), options)
}

/// A tensor on a buffer that has the uses `STORAGE`, `COPY_SRC` and `COPY_DST`. Its ops see what was
/// submitted before them.
pub fn wrap(
    device: &Device,
    buffer: &api::Buffer,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    // SAFETY: wgpu keeps a buffer alive, and checks its device and its bounds.
    unsafe { Tensor::from_handle(device, (buffer, buffer.size()), (dtype, shape), None) }
}

/// Submits the queued work, and gives the buffer of a contiguous tensor with its first byte there.
/// Keep the tensor until the commands that use the buffer are submitted.
pub fn buffer_of(tensor: &Tensor) -> Result<(api::Buffer, u64)> {
    tensor.handle()
}
