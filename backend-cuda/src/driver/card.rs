//! The GPUs that the driver sees.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use heapwise_backend::{BackendError, BackendResult};

use crate::libraries::{self, Version, cu};

/// The oldest compute capability that the kernels are written for.
const OLDEST_CAPABILITY: u32 = 70;

/// What the driver says about one GPU.
#[derive(Clone, Debug)]
pub struct Card {
    pub handle: CUdevice,
    /// Its place among all of the driver's GPUs, which is its number to other libraries.
    pub ordinal: i32,
    pub name: String,
    pub driver: Version,
    /// The compute capability times ten, as in `sm_90`.
    pub capability: u32,
    pub multiprocessors: usize,
    pub memory_bytes: u64,
    pub integrated: bool,
    pub has_watchdog: bool,
    pub has_memory_pools: bool,
    /// A discrete GPU lacks it where Windows manages its memory, as under WSL 2.
    pub has_concurrent_managed_access: bool,
}

/// The usable GPUs, at least one, in the driver's order, which puts the fastest first.
pub fn cards() -> BackendResult<Vec<Card>> {
    let driver = libraries::driver()?;
    let mut count = 0;
    // SAFETY: the call writes one integer.
    unsafe { cu::cuDeviceGetCount(&mut count) }?;
    let all =
        (0..count).map(|ordinal| query(ordinal, driver)).collect::<BackendResult<Vec<_>>>()?;
    let (usable, old): (Vec<_>, _) =
        all.into_iter().partition(|card| card.capability >= OLDEST_CAPABILITY);
    if let Some(oldest) = usable.iter().map(|card| card.capability).min() {
        libraries::nvrtc(Some(driver), oldest)?;
        libraries::cublaslt(driver)?;
        return Ok(usable);
    }
    Err(BackendError::Unavailable(match old.first() {
        Some(Card { name, capability, .. }) => format!(
            "{name} is an sm_{capability} GPU, but sm_{OLDEST_CAPABILITY} is needed; use vulkan"
        ),
        None => "the NVIDIA driver sees no GPU; check that nvidia-smi lists one".into(),
    }))
}

fn query(ordinal: i32, driver: Version) -> BackendResult<Card> {
    let (mut handle, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
    // SAFETY: the calls write a handle, a name no longer than they are told, and an integer.
    unsafe {
        cu::cuDeviceGet(&mut handle, ordinal)?;
        cu::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, handle)?;
        cu::cuDeviceTotalMem_v2(&mut memory_bytes, handle)?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the handle came from `cuDeviceGet`, and the call writes one integer.
        unsafe { cu::cuDeviceGetAttribute(&mut value, attribute, handle) }.map(|()| value as u32)
    };
    Ok(Card {
        handle,
        ordinal,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        driver,
        capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        memory_bytes: memory_bytes as u64,
        integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        has_watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
        has_memory_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
        has_concurrent_managed_access: attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?
            != 0,
    })
}
