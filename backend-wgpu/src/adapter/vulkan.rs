//! What Vulkan tells about an adapter and WebGPU does not.

use ash::{amd, khr, nv, vk};
use heapwise_core::Heap;
use heapwise_vulkan_memory::heaps;

/// An adapter's memory and size.
pub struct Hardware {
    pub heaps: Vec<Heap>,
    pub compute_units: Option<u32>,
    /// A driver may list shapes without the feature. wgpu then offers it, and panics if asked for it.
    pub has_matrices: bool,
}

impl Hardware {
    /// `None` if the adapter is not a Vulkan one.
    pub fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        // SAFETY: The adapter is only queried, and is not destroyed.
        let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let (instance, device) =
            (adapter.shared_instance().raw_instance(), adapter.raw_physical_device());
        // SAFETY: The device comes from this instance.
        let memory = unsafe { instance.get_physical_device_memory_properties(device) };

        let has = |name| adapter.physical_device_capabilities().supports_extension(name);
        let query = |group: &mut dyn vk::ExtendsPhysicalDeviceProperties2| {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(group);
            // SAFETY: The device has the structure's extension, and the instance has Vulkan 1.1.
            unsafe { instance.get_physical_device_properties2(device, &mut all) };
        };
        let is_extensible = adapter.shared_instance().instance_api_version() >= vk::API_VERSION_1_1;
        let compute_units = if !is_extensible {
            None
        } else if has(nv::shader_sm_builtins::NAME) {
            let mut group = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
            query(&mut group);
            Some(group.shader_sm_count)
        } else if has(amd::shader_core_properties2::NAME) {
            let mut group = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
            query(&mut group);
            Some(group.active_compute_unit_count)
        } else {
            None
        };
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        if is_extensible && has(khr::cooperative_matrix::NAME) {
            let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut matrices);
            // SAFETY: The device has the structure's extension, and the instance has Vulkan 1.1.
            unsafe { instance.get_physical_device_features2(device, &mut all) };
        }
        let has_matrices = matrices.cooperative_matrix == vk::TRUE;
        Some(Self { heaps: heaps(&memory), compute_units, has_matrices })
    }
}
