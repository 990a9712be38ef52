//! The CUDA backend of heapwise.
//!
//! It loads the driver, NVRTC and cuBLASLt at run time, so building it needs no toolkit. A plan
//! becomes a list of launches in `schedule`, which needs no GPU. `compiler` builds their kernels
//! from `kernels/`, and `executable` queues them, or builds graphs of them.

mod blas;
mod compiler;
mod custom;
mod device;
mod driver;
mod executable;
mod libraries;
mod memory;
mod schedule;

use std::ffi::c_void;
use std::ptr::NonNull;

use heapwise_backend::{
    Backend, BackendError, BackendResult, DeviceInfo, DeviceOptions, KernelSet,
};

pub use crate::libraries::search_python_packages;

/// The CUDA devices, best first.
///
/// # Errors
/// [`BackendError::Unavailable`], with the reason and the remedy, if there is no usable GPU, or if
/// the driver, NVRTC or cuBLASLt is missing or older than CUDA 12.
pub fn list() -> BackendResult<Vec<DeviceInfo>> {
    let cards = driver::cards()?;
    let describe = |(index, card)| device::describe(index, card, KernelSet::Fastest);
    Ok(cards.iter().enumerate().map(describe).collect())
}

/// The place in [`list`] of the GPU with this CUDA ordinal, unless it is absent or too old.
pub fn index_of(ordinal: i32) -> BackendResult<Option<usize>> {
    Ok(driver::cards()?.iter().position(|card| card.ordinal == ordinal))
}

/// Opens the device at `index` in [`list`]. Uploads are staged, whatever `options` asks for.
pub fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    let cards = driver::cards()?;
    let card = cards.get(index).ok_or_else(|| {
        let last = cards.len() - 1;
        BackendError::Unavailable(format!("there is no cuda:{index}; the last is cuda:{last}"))
    })?;
    let context = driver::Context::new(card)?;
    Ok(Box::new(device::Device::open(index, card, &context, options)?))
}

/// Opens a backend in an application's `CUcontext`.
///
/// # Safety
/// The context must outlive the backend and all that is made on it.
pub unsafe fn open_on(
    context: NonNull<c_void>,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    let cards = driver::cards()?;
    // SAFETY: the caller answers for the context.
    let context = unsafe { driver::Context::borrowed(context.as_ptr().cast()) }?;
    let index = cards.iter().position(|card| card.handle == context.device);
    let index = index.ok_or_else(|| BackendError::Unavailable("its GPU is too old".into()))?;
    Ok(Box::new(device::Device::open(index, &cards[index], &context, options)?))
}
