//! Counts recorded commands. One that breaks a limit is dropped, as the driver might not survive it.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk;

use super::dispatch::{DEVICES, Device};
use super::{array, check_limit, record};

fn check_push_constants(device: &Device, offset: u32, size: u32) -> bool {
    let end = u64::from(offset) + u64::from(size);
    let limit = device.limits.core.max_push_constants_size.into();
    check_limit("push constants end", end, "maxPushConstantsSize", limit)
}

pub unsafe extern "system" fn create_pipeline_layout(
    handle: vk::Device,
    info: *const vk::PipelineLayoutCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::PipelineLayout,
) -> vk::Result {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        for range in array((*info).p_push_constant_ranges, (*info).push_constant_range_count) {
            check_push_constants(&device, range.offset, range.size);
        }
        device.next.create_pipeline_layout()(handle, info, allocator, out)
    }
}

pub unsafe extern "system" fn cmd_push_constants(
    commands: vk::CommandBuffer,
    layout: vk::PipelineLayout,
    stages: vk::ShaderStageFlags,
    offset: u32,
    size: u32,
    values: *const c_void,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(commands);
        if check_push_constants(&device, offset, size) {
            device.next.cmd_push_constants()(commands, layout, stages, offset, size, values);
        }
    }
}

fn check_dispatch(device: &Device, base: [u32; 3], count: [u32; 3]) -> bool {
    record().dispatches.fetch_add(1, Relaxed);
    (0..3).all(|axis| {
        let end = u64::from(base[axis]) + u64::from(count[axis]);
        let limit = device.limits.core.max_compute_work_group_count[axis].into();
        check_limit("dispatch", end, &format!("maxComputeWorkGroupCount[{axis}]"), limit)
    })
}

pub unsafe extern "system" fn cmd_dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(commands);
        if check_dispatch(&device, [0; 3], [x, y, z]) {
            device.next.cmd_dispatch()(commands, x, y, z);
        }
    }
}

pub unsafe extern "system" fn cmd_dispatch_base(
    commands: vk::CommandBuffer,
    base_x: u32,
    base_y: u32,
    base_z: u32,
    x: u32,
    y: u32,
    z: u32,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(commands);
        if check_dispatch(&device, [base_x, base_y, base_z], [x, y, z]) {
            device.next.cmd_dispatch_base()(commands, base_x, base_y, base_z, x, y, z);
        }
    }
}

pub unsafe extern "system" fn cmd_dispatch_indirect(
    commands: vk::CommandBuffer,
    buffer: vk::Buffer,
    offset: u64,
) {
    record().dispatches.fetch_add(1, Relaxed);
    // SAFETY: the arguments are the caller's.
    unsafe { DEVICES.of(commands).next.cmd_dispatch_indirect()(commands, buffer, offset) }
}

pub unsafe extern "system" fn cmd_pipeline_barrier(
    commands: vk::CommandBuffer,
    source: vk::PipelineStageFlags,
    destination: vk::PipelineStageFlags,
    flags: vk::DependencyFlags,
    memory_count: u32,
    memory: *const vk::MemoryBarrier<'_>,
    buffer_count: u32,
    buffers: *const vk::BufferMemoryBarrier<'_>,
    image_count: u32,
    images: *const vk::ImageMemoryBarrier<'_>,
) {
    record().pipeline_barriers.fetch_add(1, Relaxed);
    // SAFETY: the arguments are the caller's.
    unsafe {
        DEVICES.of(commands).next.cmd_pipeline_barrier()(
            commands,
            source,
            destination,
            flags,
            memory_count,
            memory,
            buffer_count,
            buffers,
            image_count,
            images,
        );
    }
}

pub unsafe extern "system" fn cmd_pipeline_barrier2(
    commands: vk::CommandBuffer,
    info: *const vk::DependencyInfo<'_>,
) {
    record().pipeline_barriers.fetch_add(1, Relaxed);
    // SAFETY: the arguments are the caller's.
    unsafe { DEVICES.of(commands).next.cmd_pipeline_barrier2()(commands, info) }
}
