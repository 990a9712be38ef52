//! What the physical device says of its name, limits and heaps.

use std::ffi::c_char;

use ash::vk;

use super::dispatch::INSTANCES;
use super::{chain, memory, settings};
use crate::profile::Feature;

fn lower<T: Ord + Copy>(limit: &mut T, wanted: Option<T>) {
    *limit = wanted.map_or(*limit, |wanted| wanted.min(*limit));
}

fn raise(limit: &mut u64, wanted: Option<u64>) {
    *limit = wanted.unwrap_or(0).max(*limit);
}

fn rewrite(properties: &mut vk::PhysicalDeviceProperties) {
    let profile = &settings().profile;
    properties.device_type = vk::PhysicalDeviceType::from_raw(profile.device_type as i32);
    properties.device_name.fill(0);
    for (place, byte) in properties.device_name.iter_mut().zip(profile.device_name.bytes()) {
        *place = byte as c_char;
    }
    let (limits, wanted) = (&mut properties.limits, &profile.limits);
    macro_rules! apply {
        ($change:ident: $($limit:ident),*) => { $($change(&mut limits.$limit, wanted.$limit);)* };
    }
    apply!(lower: max_memory_allocation_count, max_storage_buffer_range, max_push_constants_size);
    apply!(lower: max_compute_shared_memory_size, max_compute_work_group_invocations);
    apply!(lower: max_per_stage_descriptor_storage_buffers);
    apply!(raise: min_storage_buffer_offset_alignment, non_coherent_atom_size);
    for axis in 0..3 {
        let size = wanted.max_compute_work_group_size.map(|size| size[axis]);
        let count = wanted.max_compute_work_group_count.map(|count| count[axis]);
        lower(&mut limits.max_compute_work_group_size[axis], size);
        lower(&mut limits.max_compute_work_group_count[axis], count);
    }
}

pub unsafe extern "system" fn get_physical_device_properties(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties,
) {
    // SAFETY: the arguments are the caller's, and the driver fills `out`.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_properties()(physical, out);
        rewrite(&mut *out);
    }
}

pub unsafe extern "system" fn get_physical_device_properties2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties2<'_>,
) {
    let wanted = &settings().profile.limits;
    let lower_allocation = |limit: &mut u64| lower(limit, wanted.max_memory_allocation_size);
    let lower_buffer = |limit: &mut u64| lower(limit, wanted.max_buffer_size);
    // SAFETY: the arguments are the caller's, and the driver fills the chain of `out`. Each of its
    // structures is cast to the type that it names.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_properties2()(physical, out);
        rewrite(&mut (*out).properties);
        for (_, structure) in chain((*out).p_next) {
            ash::match_out_struct!(match structure {
                found @ vk::PhysicalDeviceMaintenance3Properties => {
                    lower_allocation(&mut found.max_memory_allocation_size);
                }
                found @ vk::PhysicalDeviceVulkan11Properties => {
                    lower_allocation(&mut found.max_memory_allocation_size);
                }
                found @ vk::PhysicalDeviceMaintenance4Properties => {
                    lower_buffer(&mut found.max_buffer_size);
                }
                found @ vk::PhysicalDeviceVulkan13Properties => {
                    lower_buffer(&mut found.max_buffer_size);
                }
            });
        }
    }
}

/// The limits that the program was shown.
pub struct DeviceLimits {
    pub core: vk::PhysicalDeviceLimits,
    pub max_allocation: u64,
    pub max_buffer: u64,
}

impl DeviceLimits {
    /// # Safety
    ///
    /// `physical` is live.
    pub unsafe fn of(physical: vk::PhysicalDevice) -> Self {
        // A Vulkan 1.0 instance cannot ask the driver for these two, and the profile's then stand.
        let wanted = &settings().profile.limits;
        let mut allocations = vk::PhysicalDeviceMaintenance3Properties::default()
            .max_memory_allocation_size(wanted.max_memory_allocation_size.unwrap_or(u64::MAX));
        let mut buffers = vk::PhysicalDeviceMaintenance4Properties::default()
            .max_buffer_size(wanted.max_buffer_size.unwrap_or(u64::MAX));
        let all = vk::PhysicalDeviceProperties2::default();
        let mut all = all.push_next(&mut allocations).push_next(&mut buffers);
        // SAFETY: the device is live, and its instance has the version that each query needs.
        unsafe {
            if INSTANCES.of(physical).api_version >= vk::API_VERSION_1_1 {
                get_physical_device_properties2(physical, &mut all);
            } else {
                get_physical_device_properties(physical, &mut all.properties);
            }
        }
        Self {
            core: all.properties.limits,
            max_allocation: allocations.max_memory_allocation_size,
            max_buffer: buffers.max_buffer_size,
        }
    }
}

/// The driver's host-visible, coherent memory type, which can stand in for every other.
///
/// # Safety
///
/// `physical` is live.
pub unsafe fn real_type(physical: vk::PhysicalDevice) -> Option<u32> {
    let wanted = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
    let mut real = vk::PhysicalDeviceMemoryProperties::default();
    // SAFETY: the device is live.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_memory_properties()(physical, &mut real);
    }
    let mut types = real.memory_types_as_slice().iter();
    types.position(|kind| kind.property_flags.contains(wanted)).map(|index| index as u32)
}

fn simulated_memory() -> vk::PhysicalDeviceMemoryProperties {
    let profile = &settings().profile;
    let mut memory = vk::PhysicalDeviceMemoryProperties {
        memory_heap_count: profile.heaps.len() as u32,
        memory_type_count: profile.types.len() as u32,
        ..Default::default()
    };
    for (place, heap) in memory.memory_heaps.iter_mut().zip(&profile.heaps) {
        *place = vk::MemoryHeap { size: heap.size, flags: heap.flags() };
    }
    for (place, kind) in memory.memory_types.iter_mut().zip(&profile.types) {
        *place = vk::MemoryType { property_flags: kind.flags(), heap_index: kind.heap as u32 };
    }
    memory
}

pub unsafe extern "system" fn get_physical_device_memory_properties(
    _: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties,
) {
    // SAFETY: the caller has made room there.
    unsafe { out.write(simulated_memory()) }
}

pub unsafe extern "system" fn get_physical_device_memory_properties2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties2<'_>,
) {
    let mut budgets = [0; vk::MAX_MEMORY_HEAPS];
    let mut usage = [0; vk::MAX_MEMORY_HEAPS];
    if !settings().profile.lacks(Feature::MemoryBudget) {
        budgets[..settings().budgets.len()].copy_from_slice(&settings().budgets);
        usage = memory::heap_usage();
    }
    // SAFETY: the arguments are the caller's. A structure is cast to the type that it names.
    unsafe {
        INSTANCES.of(physical).next.get_physical_device_memory_properties2()(physical, out);
        (*out).memory_properties = simulated_memory();
        for (_, structure) in chain((*out).p_next) {
            ash::match_out_struct!(match structure {
                found @ vk::PhysicalDeviceMemoryBudgetPropertiesEXT => {
                    found.heap_budget = budgets;
                    found.heap_usage = usage;
                }
            });
        }
    }
}
