//! Limits on a buffer's size, and on the part of it that a descriptor binds.

use std::ffi::c_void;

use ash::vk;

use super::dispatch::{DEVICES, Device};
use super::{array, check_limit, violation};

/// The entries of an update template that bind storage buffers.
pub type Template = Vec<vk::DescriptorUpdateTemplateEntry>;

pub unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: the arguments are the caller's, and the driver fills `out` if it succeeds.
    unsafe {
        let (device, size) = (DEVICES.of(handle), (*info).size);
        if !check_limit("buffer size", size, "maxBufferSize", device.limits.max_buffer) {
            return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
        }
        let result = device.next.create_buffer()(handle, info, allocator, out);
        if result == vk::Result::SUCCESS {
            device.buffer_sizes.lock().insert(*out, size);
        }
        result
    }
}

pub unsafe extern "system" fn destroy_buffer(
    handle: vk::Device,
    buffer: vk::Buffer,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        // First, as the driver may reuse the handle at once.
        device.buffer_sizes.lock().remove(&buffer);
        device.next.destroy_buffer()(handle, buffer, allocator);
    }
}

fn is_storage_buffer(kind: vk::DescriptorType) -> bool {
    [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::STORAGE_BUFFER_DYNAMIC].contains(&kind)
}

fn check_binding(device: &Device, binding: vk::DescriptorBufferInfo) {
    let vk::DescriptorBufferInfo { buffer, offset, range } = binding;
    // A null descriptor has no buffer.
    let Some(size) = device.buffer_sizes.lock().get(&buffer).copied() else { return };
    let range = if range == vk::WHOLE_SIZE { size.saturating_sub(offset) } else { range };
    let max_range = device.limits.core.max_storage_buffer_range.into();
    check_limit("storage buffer range", range, "maxStorageBufferRange", max_range);
    let alignment = device.limits.core.min_storage_buffer_offset_alignment;
    if !offset.is_multiple_of(alignment) {
        violation(format_args!(
            "storage buffer offset {offset} breaks minStorageBufferOffsetAlignment {alignment}"
        ));
    }
}

/// # Safety
///
/// The pointers in `writes` are valid.
unsafe fn check_writes(device: &Device, writes: &[vk::WriteDescriptorSet<'_>]) {
    for write in writes.iter().filter(|write| is_storage_buffer(write.descriptor_type)) {
        // SAFETY: a write of this type has that many buffers.
        for &binding in unsafe { array(write.p_buffer_info, write.descriptor_count) } {
            check_binding(device, binding);
        }
    }
}

/// # Safety
///
/// `data` is laid out as the template says.
unsafe fn check_template(
    device: &Device,
    template: vk::DescriptorUpdateTemplate,
    data: *const c_void,
) {
    for entry in device.templates.lock().get(&template).into_iter().flatten() {
        for index in 0..entry.descriptor_count as usize {
            let place = data.wrapping_byte_add(entry.offset + index * entry.stride);
            // SAFETY: the entry puts a buffer's description there.
            let binding = unsafe { place.cast::<vk::DescriptorBufferInfo>().read_unaligned() };
            check_binding(device, binding);
        }
    }
}

pub unsafe extern "system" fn update_descriptor_sets(
    handle: vk::Device,
    count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
    copy_count: u32,
    copies: *const vk::CopyDescriptorSet<'_>,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        check_writes(&device, array(writes, count));
        device.next.update_descriptor_sets()(handle, count, writes, copy_count, copies);
    }
}

pub unsafe extern "system" fn cmd_push_descriptor_set(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    set: u32,
    count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(commands);
        check_writes(&device, array(writes, count));
        device.next.cmd_push_descriptor_set()(commands, point, layout, set, count, writes);
    }
}

pub unsafe extern "system" fn create_descriptor_update_template(
    handle: vk::Device,
    info: *const vk::DescriptorUpdateTemplateCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::DescriptorUpdateTemplate,
) -> vk::Result {
    // SAFETY: the arguments are the caller's, and the driver fills `out` if it succeeds.
    unsafe {
        let (device, info) = (DEVICES.of(handle), &*info);
        let result = device.next.create_descriptor_update_template()(handle, info, allocator, out);
        if result == vk::Result::SUCCESS {
            let entries =
                array(info.p_descriptor_update_entries, info.descriptor_update_entry_count);
            let entries = entries.iter().filter(|entry| is_storage_buffer(entry.descriptor_type));
            device.templates.lock().insert(*out, entries.copied().collect());
        }
        result
    }
}

pub unsafe extern "system" fn destroy_descriptor_update_template(
    handle: vk::Device,
    template: vk::DescriptorUpdateTemplate,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        device.templates.lock().remove(&template);
        device.next.destroy_descriptor_update_template()(handle, template, allocator);
    }
}

pub unsafe extern "system" fn update_descriptor_set_with_template(
    handle: vk::Device,
    set: vk::DescriptorSet,
    template: vk::DescriptorUpdateTemplate,
    data: *const c_void,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(handle);
        check_template(&device, template, data);
        device.next.update_descriptor_set_with_template()(handle, set, template, data);
    }
}

pub unsafe extern "system" fn cmd_push_descriptor_set_with_template(
    commands: vk::CommandBuffer,
    template: vk::DescriptorUpdateTemplate,
    layout: vk::PipelineLayout,
    set: u32,
    data: *const c_void,
) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let device = DEVICES.of(commands);
        check_template(&device, template, data);
        device.next.cmd_push_descriptor_set_with_template()(commands, template, layout, set, data);
    }
}
