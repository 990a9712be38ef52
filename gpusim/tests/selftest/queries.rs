//! What the GPU says of itself.

use ash::vk;
use heapwise_conformance::Trial;
use serde_json::json;

use crate::gpu::{Gpu, OUT_OF_MEMORY, VIDEO, buffer_info};
use crate::{Case, MIB, cases};

pub fn trials() -> Vec<Trial> {
    cases![
        limits_are_the_stricter_of_the_profiles_and_the_drivers,
        every_query_offers_the_ordinary_memory_types,
        the_budget_leaves_out_what_another_program_holds,
    ]
}

fn limits_are_the_stricter_of_the_profiles_and_the_drivers(case: &Case) {
    let program = |gpu: Gpu| {
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Properties::default();
        let mut all =
            vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v13);
        // SAFETY: the handles are live.
        let (plain, memory) = unsafe {
            gpu.instance.get_physical_device_properties2(gpu.physical, &mut all);
            let plain = gpu.instance.get_physical_device_properties(gpu.physical);
            (plain, gpu.instance.get_physical_device_memory_properties(gpu.physical))
        };
        assert_eq!((v11.max_memory_allocation_size, v13.max_buffer_size), (48 * MIB, 40 * MIB));
        assert_eq!(plain.device_name_as_c_str(), Ok(c"Self-test GPU"));
        assert_eq!(plain.device_type, vk::PhysicalDeviceType::DISCRETE_GPU);
        assert_eq!(plain.limits.max_storage_buffer_range, 1 << 20);
        assert_eq!(plain.limits.non_coherent_atom_size, 256);
        assert!(plain.limits.max_compute_shared_memory_size < 1 << 30);
        let sizes =
            Vec::from_iter(memory.memory_heaps_as_slice().iter().map(|heap| heap.size / MIB));
        assert_eq!((sizes, memory.memory_type_count), (vec![64, 128, 16], 4));
    };
    case.check("--hidden-cap 8", program, json!({"devices": 1}));
}

fn every_query_offers_the_ordinary_memory_types(case: &Case) {
    let program = |gpu: Gpu| {
        let (device, (buffer, _), buffers) =
            (&gpu.device, gpu.buffer(VIDEO, MIB), buffer_info(MIB));
        let images = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(vk::Format::R8G8B8A8_UNORM)
            .extent(vk::Extent3D { width: 8, height: 8, depth: 1 })
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::STORAGE);
        let mut found = [vk::MemoryRequirements2::default(); 6];
        // SAFETY: the handles are live, and each info borrows all that it points to.
        unsafe {
            let image = device.create_image(&images, None).unwrap();
            found[0].memory_requirements = device.get_buffer_memory_requirements(buffer);
            found[1].memory_requirements = device.get_image_memory_requirements(image);
            let info = vk::BufferMemoryRequirementsInfo2::default().buffer(buffer);
            device.get_buffer_memory_requirements2(&info, &mut found[2]);
            let info = vk::ImageMemoryRequirementsInfo2::default().image(image);
            device.get_image_memory_requirements2(&info, &mut found[3]);
            let info = vk::DeviceBufferMemoryRequirements::default().create_info(&buffers);
            device.get_device_buffer_memory_requirements(&info, &mut found[4]);
            let info = vk::DeviceImageMemoryRequirements::default().create_info(&images);
            device.get_device_image_memory_requirements(&info, &mut found[5]);
        }
        // The fourth type is lazily allocated.
        assert_eq!(found.map(|each| each.memory_requirements.memory_type_bits), [0b0111; 6]);
        assert!(found.iter().all(|each| each.memory_requirements.alignment >= 256));
    };
    case.check("", program, json!({}));
}

/// It holds on a lavapipe that lacks the extension too.
fn the_budget_leaves_out_what_another_program_holds(case: &Case) {
    let program = |gpu: Gpu| {
        let gpu = gpu.reopen(Default::default(), vk::EXT_MEMORY_BUDGET_NAME).unwrap();
        assert_eq!(gpu.allocate(VIDEO, 20 * MIB + 1), Err(OUT_OF_MEMORY));
        gpu.allocate(VIDEO, 20 * MIB).unwrap();
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the handles are live.
        unsafe { gpu.instance.get_physical_device_memory_properties2(gpu.physical, &mut all) };
        assert_eq!(all.memory_properties.memory_heaps[0].size, 32 * MIB);
        assert_eq!(budget.heap_budget[..4], [20 * MIB, 128 * MIB, 16 * MIB, 0]);
        assert_eq!(budget.heap_usage[..4], [20 * MIB, 0, 0, 0]);
    };
    let expected = json!({"refused_by/heap_full": 1, "peak_mib": [20, 0, 0]});
    case.check("--vram 32 --taken 12", program, expected);
}
