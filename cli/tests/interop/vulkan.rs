use std::sync::Arc;

use heapwise::interop::vulkan::api::{Entry, vk};
use heapwise::interop::vulkan::{self as interop, Application};
use heapwise::prelude::*;

use crate::{BYTES, ELEMENTS, open, ramp, read_and_change};

pub fn trials() -> Vec<heapwise_conformance::Trial> {
    heapwise_conformance::trials![a_renderer_and_heapwise_share_a_buffer,]
}

fn a_renderer_and_heapwise_share_a_buffer() {
    open("vulkan");
    // SAFETY: each object is valid when it is used, and is destroyed after heapwise has let go.
    unsafe {
        let entry = Entry::load().unwrap();
        let about = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let info = vk::InstanceCreateInfo::default().application_info(&about);
        let instance = entry.create_instance(&info, None).unwrap();
        let physical = instance.enumerate_physical_devices().unwrap()[0];
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let gpu = instance.create_device(physical, &info, None).unwrap();

        type Uses = vk::BufferUsageFlags;
        let uses = Uses::STORAGE_BUFFER | Uses::TRANSFER_SRC | Uses::TRANSFER_DST;
        let buffer = gpu
            .create_buffer(&vk::BufferCreateInfo::default().size(BYTES).usage(uses), None)
            .unwrap();
        let needs = gpu.get_buffer_memory_requirements(buffer);
        let mapped = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let types = instance.get_physical_device_memory_properties(physical).memory_types;
        let suits = |&at: &u32| {
            needs.memory_type_bits >> at & 1 == 1
                && types[at as usize].property_flags.contains(mapped)
        };
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
        let memory = gpu
            .allocate_memory(&info.memory_type_index((0..32).find(suits).unwrap()), None)
            .unwrap();
        gpu.bind_buffer_memory(buffer, memory, 0).unwrap();
        let elements = gpu.map_memory(memory, 0, BYTES, Default::default()).unwrap().cast::<f32>();
        elements.copy_from(ramp().as_ptr(), ELEMENTS);

        let application = Application::new(&entry, &instance, physical, &gpu);
        let (device, owner) =
            (interop::open(&application, &DeviceOptions::default()).unwrap(), Arc::new(()));
        let mut tensor =
            interop::wrap(&device, (buffer, BYTES), DType::F32, &[8, 8], owner.clone()).unwrap();
        assert_eq!(interop::buffer_of(&tensor.narrow(0, 1, 7).unwrap()).unwrap(), (buffer, 32));
        let expected = read_and_change(&mut tensor);
        assert_eq!(Arc::strong_count(&owner), 2);
        drop(tensor);
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_eq!(std::slice::from_raw_parts(elements, ELEMENTS), expected);

        drop(device);
        gpu.destroy_buffer(buffer, None);
        gpu.free_memory(memory, None);
        gpu.destroy_device(None);
        instance.destroy_instance(None);
    }
}
