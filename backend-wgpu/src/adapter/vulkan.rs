//! What Vulkan tells about an adapter and WebGPU does not.

use ash::vk::{self, MemoryPropertyFlags as Flags};
use ash::{amd, nv};
use heapwise_core::Heap;

/// An adapter's memory and size.
pub struct Hardware {
    pub heaps: Vec<Heap>,
    pub compute_units: Option<u32>,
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
        let compute_units =
            if adapter.shared_instance().instance_api_version() < vk::API_VERSION_1_1 {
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
        Some(Self { heaps: heaps(&memory), compute_units })
    }
}

/// The heaps, each visible to the host only if wgpu would map it: it takes coherent memory alone.
fn heaps(memory: &vk::PhysicalDeviceMemoryProperties) -> Vec<Heap> {
    let local = |heap: &vk::MemoryHeap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
    let heaps = memory.memory_heaps_as_slice().iter();
    let mut heaps: Vec<_> = heaps.map(|heap| Heap::new(heap.size, local(heap), false)).collect();
    for kind in memory.memory_types_as_slice() {
        let rest = kind.property_flags & !(Flags::DEVICE_LOCAL | Flags::HOST_CACHED);
        heaps[kind.heap_index as usize].host_visible |=
            rest == Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    }
    heaps
}
