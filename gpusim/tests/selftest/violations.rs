//! Calls that break the GPU's rules. Each case goes exactly to a limit, as well as past it.

use std::ptr;

use ash::{khr, vk};
use heapwise_conformance::Trial;
use serde_json::{Value, json};

use crate::gpu::{COMPUTE, Gpu, OUT_OF_MEMORY, STORAGE, SYSTEM, VIDEO, WINDOW, buffer_info};
use crate::{Case, MIB, cases, skip_for_lack_of};

const MAP_FAILED: vk::Result = vk::Result::ERROR_MEMORY_MAP_FAILED;
const NOT_VISIBLE: &str = "mapped memory of type 0, which is not HOST_VISIBLE";

pub fn trials() -> Vec<Trial> {
    cases![
        mapping_video_memory,
        mapping_video_memory_by_the_newer_command,
        a_memory_type_that_does_not_exist,
        a_buffer_that_is_too_large,
        bindings_that_are_too_long_or_misaligned,
        too_many_workgroups,
        too_many_push_constants,
        absent_features,
    ]
}

fn violations(texts: &[&str]) -> Value {
    json!({"status": 97, "violation_count": texts.len(), "violations": texts})
}

fn mapping_video_memory(case: &Case) {
    let program = |gpu: Gpu| {
        let errors = [WINDOW, VIDEO].map(|memory_type| {
            let memory = gpu.allocate(memory_type, MIB).unwrap();
            // SAFETY: the memory is new, and the layer refuses what the host cannot see.
            unsafe { gpu.device.map_memory(memory, 0, MIB, Default::default()) }.err()
        });
        assert_eq!(errors, [None, Some(MAP_FAILED)]);
    };
    case.check("", program, violations(&[NOT_VISIBLE]));
}

fn mapping_video_memory_by_the_newer_command(case: &Case) {
    let program = |gpu: Gpu| {
        if !gpu.has_extension(khr::map_memory2::NAME) {
            skip_for_lack_of(khr::map_memory2::NAME);
        }
        let gpu = gpu.reopen(Default::default(), khr::map_memory2::NAME).unwrap();
        let map = khr::map_memory2::Device::new(&gpu.instance, &gpu.device).fp().map_memory2_khr;
        let results = [SYSTEM, VIDEO].map(|memory_type| {
            let memory = gpu.allocate(memory_type, MIB).unwrap();
            let info = vk::MemoryMapInfoKHR::default().memory(memory).size(MIB);
            // SAFETY: the memory is new, and the layer refuses what the host cannot see.
            unsafe { map(gpu.device.handle(), &info, &mut ptr::null_mut()) }
        });
        assert_eq!(results, [vk::Result::SUCCESS, MAP_FAILED]);
    };
    case.check("", program, violations(&[NOT_VISIBLE]));
}

fn a_memory_type_that_does_not_exist(case: &Case) {
    let program = |gpu: Gpu| {
        assert_eq!([3, 4].map(|kind| gpu.allocate(kind, MIB).err()), [None, Some(OUT_OF_MEMORY)]);
    };
    case.check("", program, violations(&["allocated from memory type 4, which does not exist"]));
}

fn a_buffer_that_is_too_large(case: &Case) {
    let program = |gpu: Gpu| {
        // SAFETY: the device is live, and the layer refuses what is too large.
        let create = |size| unsafe { gpu.device.create_buffer(&buffer_info(size), None) }.err();
        assert_eq!([40 * MIB, 40 * MIB + 1].map(create), [None, Some(OUT_OF_MEMORY)]);
    };
    case.check("", program, violations(&["buffer size 41943041 above maxBufferSize 41943040"]));
}

fn bindings_that_are_too_long_or_misaligned(case: &Case) {
    // SAFETY: the handles are live, each binding lies in its buffer, and none is ever read.
    let program = |gpu: Gpu| unsafe {
        let (device, (buffer, _)) = (&gpu.device, gpu.buffer(VIDEO, 2 * MIB));
        let sizes = [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: 1 }];
        let pool = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
        let pool = device.create_descriptor_pool(&pool, None).unwrap();
        let layouts = [gpu.set_layout(Default::default())];
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool);
        let set = device.allocate_descriptor_sets(&info.set_layouts(&layouts)).unwrap()[0];
        let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(STORAGE);
        let binding = |offset, range| [vk::DescriptorBufferInfo { buffer, offset, range }];

        let whole = vk::WHOLE_SIZE;
        for (offset, range) in [(0, MIB), (MIB, whole), (0, MIB + 4), (0, whole), (64, 4)] {
            device.update_descriptor_sets(&[write.buffer_info(&binding(offset, range))], &[]);
        }

        let pusher = khr::push_descriptor::Device::new(&gpu.instance, device);
        let (commands, layout) = (gpu.begin(), gpu.pipeline_layout(4));
        let (point, pushed) = (vk::PipelineBindPoint::COMPUTE, binding(0, MIB + 8));
        pusher.cmd_push_descriptor_set(commands, point, layout, 0, &[write.buffer_info(&pushed)]);

        let entry = vk::DescriptorUpdateTemplateEntry::default().descriptor_type(STORAGE);
        let entries = [entry.descriptor_count(1).stride(size_of_val(&pushed))];
        let info = vk::DescriptorUpdateTemplateCreateInfo::default()
            .descriptor_update_entries(&entries)
            .descriptor_set_layout(layouts[0]);
        let template = device.create_descriptor_update_template(&info, None).unwrap();
        device.update_descriptor_set_with_template(
            set,
            template,
            binding(0, MIB + 12).as_ptr().cast(),
        );

        let info = info
            .template_type(vk::DescriptorUpdateTemplateType::PUSH_DESCRIPTORS_KHR)
            .pipeline_bind_point(point)
            .pipeline_layout(layout);
        let template = device.create_descriptor_update_template(&info, None).unwrap();
        let data = binding(0, MIB + 16);
        pusher.cmd_push_descriptor_set_with_template(
            commands,
            template,
            layout,
            0,
            data.as_ptr().cast(),
        );
    };
    let expected = violations(&[
        "storage buffer range 1048580 above maxStorageBufferRange 1048576",
        "storage buffer range 2097152 above maxStorageBufferRange 1048576",
        "storage buffer offset 64 breaks minStorageBufferOffsetAlignment 256",
        "storage buffer range 1048584 above maxStorageBufferRange 1048576",
        "storage buffer range 1048588 above maxStorageBufferRange 1048576",
        "storage buffer range 1048592 above maxStorageBufferRange 1048576",
    ]);
    case.check("", program, expected);
}

fn too_many_workgroups(case: &Case) {
    // SAFETY: the commands are being recorded, with a pipeline bound.
    let program = |gpu: Gpu| unsafe {
        let commands = gpu.begin();
        for [x, y, z] in [[16, 8, 4], [17, 1, 1], [1, 9, 1]] {
            gpu.device.cmd_dispatch(commands, x, y, z);
        }
        gpu.device.cmd_dispatch_base(commands, 0, 0, 2, 1, 1, 3);
    };
    let mut expected = violations(&[
        "dispatch 17 above maxComputeWorkGroupCount[0] 16",
        "dispatch 9 above maxComputeWorkGroupCount[1] 8",
        "dispatch 5 above maxComputeWorkGroupCount[2] 4",
    ]);
    expected["dispatches"] = json!(4);
    case.check("", program, expected);
}

fn too_many_push_constants(case: &Case) {
    // SAFETY: the commands are being recorded, and the constants lie in each layout's range.
    let program = |gpu: Gpu| unsafe {
        let commands = gpu.begin();
        gpu.device.cmd_push_constants(commands, gpu.pipeline_layout(64), COMPUTE, 0, &[0; 64]);
        gpu.device.cmd_push_constants(commands, gpu.pipeline_layout(72), COMPUTE, 4, &[0; 64]);
    };
    let expected = violations(&[
        "push constants end 72 above maxPushConstantsSize 64",
        "push constants end 68 above maxPushConstantsSize 64",
    ]);
    case.check("", program, expected);
}

fn absent_features(case: &Case) {
    let program = |gpu: Gpu| {
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut all =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut v11).push_next(&mut v12);
        // SAFETY: the handles are live.
        let plain = unsafe {
            gpu.instance.get_physical_device_features2(gpu.physical, &mut all);
            gpu.instance.get_physical_device_features(gpu.physical)
        };
        let (info, present) = (vk::DeviceCreateInfo::default(), khr::push_descriptor::NAME);
        assert_eq!([plain.shader_int64, all.features.shader_int64], [vk::FALSE; 2]);
        gpu.reopen(info.push_next(&mut all), present).unwrap();
        let hidden =
            [v11.storage_buffer16_bit_access, v12.shader_float16, v12.buffer_device_address];
        assert_eq!(hidden, [vk::FALSE; 3]);

        for absent in [vk::KHR_COOPERATIVE_MATRIX_NAME, vk::EXT_EXTERNAL_MEMORY_HOST_NAME] {
            assert!(!gpu.has_extension(absent));
            assert_eq!(
                gpu.reopen(info, absent).err(),
                Some(vk::Result::ERROR_EXTENSION_NOT_PRESENT)
            );
        }

        let refused = Some(vk::Result::ERROR_FEATURE_NOT_PRESENT);
        let plain = plain.shader_int64(true);
        assert_eq!(gpu.reopen(info.enabled_features(&plain), present).err(), refused);
        let mut v11 =
            vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(true);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .shader_float16(true)
            .buffer_device_address(true);
        assert_eq!(
            gpu.reopen(info.push_next(&mut v11).push_next(&mut v12), present).err(),
            refused
        );
    };
    let expected = violations(&[
        "enabled shaderInt64, which the device lacks",
        "enabled shaderFloat16, which the device lacks",
        "enabled bufferDeviceAddress, which the device lacks",
        "enabled storageBuffer16BitAccess, which the device lacks",
    ]);
    case.check("", program, expected);
}
