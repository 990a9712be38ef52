//! The GPUs that the driver sees.

use cudarc::driver::result::device;
use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use heapwise_core::backend::{BackendError, BackendResult};

use super::{Check, Version, libraries};

/// The oldest compute capability that the kernels are written for.
const OLDEST_CAPABILITY: u32 = 70;

/// What the driver says about one GPU.
#[derive(Clone, Debug)]
pub struct Card {
    pub handle: CUdevice,
    pub name: String,
    pub driver: Version,
    /// The compute capability times ten, as in `sm_90`.
    pub capability: u32,
    pub multiprocessors: usize,
    pub memory_bytes: u64,
    pub integrated: bool,
    pub has_watchdog: bool,
    pub has_memory_pools: bool,
}

/// The usable GPUs, at least one, in the driver's order, which puts the fastest first.
pub fn cards() -> BackendResult<Vec<Card>> {
    let driver = libraries::start()?;
    let count = device::get_count().check("cuDeviceGetCount")?;
    let all =
        (0..count).map(|ordinal| query(ordinal, driver)).collect::<BackendResult<Vec<_>>>()?;
    let (usable, old): (Vec<_>, _) =
        all.into_iter().partition(|card| card.capability >= OLDEST_CAPABILITY);
    if !usable.is_empty() {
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
    let handle = device::get(ordinal).check("cuDeviceGet")?;
    let attribute = |attribute| {
        // SAFETY: the handle came from `cuDeviceGet`.
        let value = unsafe { device::get_attribute(handle, attribute) };
        value.map(|value| value as u32).check("cuDeviceGetAttribute")
    };
    Ok(Card {
        handle,
        name: device::get_name(handle).check("cuDeviceGetName")?,
        driver,
        capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        // SAFETY: the handle came from `cuDeviceGet`.
        memory_bytes: unsafe { device::total_mem(handle) }.check("cuDeviceTotalMem")? as u64,
        integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        has_watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
        has_memory_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
    })
}
