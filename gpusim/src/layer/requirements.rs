//! Which of the simulated memory types a resource may use.

use std::ffi::{c_int, c_void};

use ash::vk::{self, MemoryPropertyFlags as Flags};

use super::dispatch::{DEVICES, Device};
use super::settings;

/// The simulated types whose flags suit, for a resource that the driver allows in `real_types`.
/// Those that need a feature or a special kind of resource are never offered.
fn offered(device: &Device, real_types: u32, suits: impl Fn(Flags) -> bool) -> u32 {
    if real_types & (1 << device.real_type) == 0 {
        return 0;
    }
    let special = Flags::LAZILY_ALLOCATED | Flags::PROTECTED | Flags::DEVICE_COHERENT_AMD;
    let types = settings().profile.types.iter().map(|kind| kind.flags()).enumerate();
    let types = types.filter(|&(_, flags)| !flags.intersects(special) && suits(flags));
    types.map(|(index, _)| 1 << index).sum()
}

fn rewrite(device: &Device, requirements: &mut vk::MemoryRequirements) {
    let alignment = device.limits.core.min_storage_buffer_offset_alignment;
    requirements.alignment = requirements.alignment.max(alignment);
    requirements.memory_type_bits = offered(device, requirements.memory_type_bits, |_| true);
}

macro_rules! hooks {
    ($($hook:ident($subject:ty) -> $out:ty $(, in $field:ident)?;)*) => {$(
        pub unsafe extern "system" fn $hook(handle: vk::Device, subject: $subject, out: *mut $out) {
            // SAFETY: the arguments are the caller's, and the driver fills `out`.
            unsafe {
                let device = DEVICES.of(handle);
                device.next.$hook()(handle, subject, out);
                rewrite(&device, &mut (*out)$(.$field)?);
            }
        }
    )*};
}

hooks! {
    get_buffer_memory_requirements(vk::Buffer) -> vk::MemoryRequirements;
    get_image_memory_requirements(vk::Image) -> vk::MemoryRequirements;
    get_buffer_memory_requirements2(*const vk::BufferMemoryRequirementsInfo2<'_>)
        -> vk::MemoryRequirements2<'_>, in memory_requirements;
    get_image_memory_requirements2(*const vk::ImageMemoryRequirementsInfo2<'_>)
        -> vk::MemoryRequirements2<'_>, in memory_requirements;
    get_device_buffer_memory_requirements(*const vk::DeviceBufferMemoryRequirements<'_>)
        -> vk::MemoryRequirements2<'_>, in memory_requirements;
    get_device_image_memory_requirements(*const vk::DeviceImageMemoryRequirements<'_>)
        -> vk::MemoryRequirements2<'_>, in memory_requirements;
}

/// Imported host memory is never video memory, unless the device has no other kind.
pub unsafe extern "system" fn get_memory_host_pointer_properties(
    handle: vk::Device,
    kind: vk::ExternalMemoryHandleTypeFlags,
    pointer: *const c_void,
    out: *mut vk::MemoryHostPointerPropertiesEXT<'_>,
) -> vk::Result {
    let is_visible = |flags: Flags| flags.contains(Flags::HOST_VISIBLE);
    let is_system = |flags: Flags| is_visible(flags) && !flags.contains(Flags::DEVICE_LOCAL);
    // SAFETY: the arguments are the caller's, and the driver fills `out` if it succeeds.
    unsafe {
        let device = DEVICES.of(handle);
        let result = device.next.get_memory_host_pointer_properties()(handle, kind, pointer, out);
        if result == vk::Result::SUCCESS {
            let types = &mut (*out).memory_type_bits;
            *types = match offered(&device, *types, is_system) {
                0 => offered(&device, *types, is_visible),
                system => system,
            };
        }
        result
    }
}

pub unsafe extern "system" fn get_memory_fd_properties(
    handle: vk::Device,
    kind: vk::ExternalMemoryHandleTypeFlags,
    descriptor: c_int,
    out: *mut vk::MemoryFdPropertiesKHR<'_>,
) -> vk::Result {
    // SAFETY: the arguments are the caller's, and the driver fills `out` if it succeeds.
    unsafe {
        let device = DEVICES.of(handle);
        let result = device.next.get_memory_fd_properties()(handle, kind, descriptor, out);
        if result == vk::Result::SUCCESS {
            (*out).memory_type_bits = offered(&device, (*out).memory_type_bits, |_| true);
        }
        result
    }
}
