//! Allocation from the simulated heaps, and mapping.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk;
use parking_lot::Mutex;

use super::dispatch::{DEVICES, Device};
use super::{record, settings, violation};

#[derive(Clone, Copy)]
pub struct Allocation {
    size: u64,
    memory_type: usize,
    heap: usize,
}

/// All the devices of a process share them. This is locked before a device's allocations.
static HEAPS: Mutex<Heaps> = Mutex::new(Heaps { used: [0; vk::MAX_MEMORY_HEAPS], calls: 0 });

struct Heaps {
    used: [u64; vk::MAX_MEMORY_HEAPS],
    calls: u64,
}

struct Refusal {
    count: &'static AtomicU64,
    result: vk::Result,
}

impl Heaps {
    fn admit(
        &mut self,
        device: &Device,
        Allocation { size, heap, .. }: Allocation,
    ) -> Result<(), Refusal> {
        self.calls += 1;
        let (options, refused_by) = (&settings().options, &record().refused_by);
        let out_of_memory =
            |count| Err(Refusal { count, result: vk::Result::ERROR_OUT_OF_DEVICE_MEMORY });
        let max_count = device.limits.core.max_memory_allocation_count as usize;
        if options.fail_alloc == Some(self.calls)
            || options.fail_allocs_from.is_some_and(|first| self.calls >= first)
        {
            out_of_memory(&refused_by.injected)
        } else if device.allocations.lock().len() >= max_count {
            Err(Refusal {
                count: &refused_by.max_count,
                result: vk::Result::ERROR_TOO_MANY_OBJECTS,
            })
        } else if size > device.limits.max_allocation {
            out_of_memory(&refused_by.max_size)
        } else if settings().profile.hidden_allocation_cap.is_some_and(|cap| size > cap) {
            out_of_memory(&refused_by.hidden_cap)
        } else if size > settings().budgets[heap] - self.used[heap] {
            out_of_memory(&refused_by.heap_full)
        } else {
            Ok(())
        }
    }

    fn add(&mut self, Allocation { size, heap, .. }: Allocation) {
        self.used[heap] += size;
        let record = record();
        record.allocations.fetch_add(1, Relaxed);
        record.largest_allocation.fetch_max(size, Relaxed);
        record.unfreed[heap].fetch_add(size, Relaxed);
        record.peak[heap].fetch_max(self.used[heap], Relaxed);
    }
}

pub fn heap_usage() -> [u64; vk::MAX_MEMORY_HEAPS] {
    HEAPS.lock().used
}

/// A destroyed device leaves the heaps, but what it still held stays on record as unfreed.
pub fn release_leaks(device: &Device) {
    let mut heaps = HEAPS.lock();
    for (_, leak) in device.allocations.lock().drain() {
        heaps.used[leak.heap] -= leak.size;
    }
}

pub unsafe extern "system" fn allocate_memory(
    handle: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: the device is live, and `info` is valid.
    let (device, info) = unsafe { (DEVICES.of(handle), *info) };
    let memory_type = info.memory_type_index as usize;
    let Some(kind) = settings().profile.types.get(memory_type) else {
        violation(format_args!("allocated from memory type {memory_type}, which does not exist"));
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    };
    let allocation = Allocation { size: info.allocation_size, memory_type, heap: kind.heap };
    let mut heaps = HEAPS.lock();
    if let Err(refusal) = heaps.admit(&device, allocation) {
        refusal.count.fetch_add(1, Relaxed);
        return refusal.result;
    }
    let real = info.memory_type_index(device.real_type);
    // SAFETY: the arguments are the caller's, but for a memory type that the driver has.
    let result = unsafe { device.next.allocate_memory()(handle, &real, allocator, out) };
    if result == vk::Result::SUCCESS {
        heaps.add(allocation);
        // SAFETY: the driver has filled it.
        device.allocations.lock().insert(unsafe { *out }, allocation);
    } else {
        record().refused_by.driver.fetch_add(1, Relaxed);
    }
    result
}

pub unsafe extern "system" fn free_memory(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the device is live.
    let device = unsafe { DEVICES.of(handle) };
    // It is held throughout, as the driver may give the same handle to the next allocation.
    let mut heaps = HEAPS.lock();
    if let Some(Allocation { size, heap, .. }) = device.allocations.lock().remove(&memory) {
        heaps.used[heap] -= size;
        record().unfreed[heap].fetch_sub(size, Relaxed);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { device.next.free_memory()(handle, memory, allocator) }
}

fn check_mappable(device: &Device, memory: vk::DeviceMemory) -> bool {
    let memory_type = device.allocations.lock().get(&memory).map(|found| found.memory_type);
    let hidden = memory_type.filter(|&index| !settings().profile.types[index].is_host_visible());
    if let Some(index) = hidden {
        violation(format_args!("mapped memory of type {index}, which is not HOST_VISIBLE"));
    }
    hidden.is_none()
}

pub unsafe extern "system" fn map_memory(
    handle: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        if !check_mappable(&device, memory) {
            return vk::Result::ERROR_MEMORY_MAP_FAILED;
        }
        device.next.map_memory()(handle, memory, offset, size, flags, out)
    }
}

pub unsafe extern "system" fn map_memory2(
    handle: vk::Device,
    info: *const vk::MemoryMapInfoKHR<'_>,
    out: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        if !check_mappable(&device, (*info).memory) {
            return vk::Result::ERROR_MEMORY_MAP_FAILED;
        }
        device.next.map_memory2()(handle, info, out)
    }
}
