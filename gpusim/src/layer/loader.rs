//! The layer's interface to the Vulkan loader: creation, destruction and command lookup.

use std::ffi::{CStr, c_char, c_void};
use std::io::{self, Write};
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk::{self, Handle};

use super::dispatch::{
    Command, DEVICES, Device, DeviceTable, INSTANCES, Instance, InstanceTable, erase,
};
use super::{Process, chain, features, memory, properties, record};

const INTERFACE_VERSION: u32 = 2;
/// `VK_LAYER_LINK_INFO`.
const LINK_INFO: i32 = 0;

/// `VkNegotiateLayerInterface` of `vk_layer.h`, which ash does not cover.
#[repr(C)]
struct Negotiation {
    s_type: i32,
    p_next: *mut c_void,
    version: u32,
    get_instance_proc_addr: Option<vk::PFN_vkGetInstanceProcAddr>,
    get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
    get_physical_device_proc_addr: Option<Command>,
}

/// The start of `VkLayerInstanceCreateInfo` and of `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct LayerCreateInfo {
    s_type: vk::StructureType,
    p_next: *const c_void,
    function: i32,
    link: *const Link,
}

/// `VkLayerDeviceLink`. `VkLayerInstanceLink` has another command in the last place.
#[derive(Clone, Copy)]
#[repr(C)]
struct Link {
    next: *const Link,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(negotiation: &mut Negotiation) -> vk::Result {
    if negotiation.version < INTERFACE_VERSION {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    negotiation.version = INTERFACE_VERSION;
    negotiation.get_instance_proc_addr = Some(get_instance_proc_addr);
    negotiation.get_device_proc_addr = Some(get_device_proc_addr);
    negotiation.get_physical_device_proc_addr = None;
    vk::Result::SUCCESS
}

/// Takes this layer's link off the loader's list, which leaves the next layer its own.
///
/// # Safety
///
/// `first` starts the chain of a create info that the loader has passed down.
unsafe fn take_link(first: *const c_void, s_type: vk::StructureType) -> Option<Link> {
    // SAFETY: structures of this type are the loader's, and it expects a layer to change them.
    unsafe {
        let infos = chain(first).filter(|&(found, _)| found == s_type);
        let mut infos = infos.map(|(_, info)| info.cast::<LayerCreateInfo>());
        let info = infos.find(|&info| (*info).function == LINK_INFO)?;
        let link = *(*info).link;
        (*info).link = link.next;
        Some(link)
    }
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::Instance,
) -> vk::Result {
    if let Err(error) = Process::start() {
        let _ = writeln!(io::stderr(), "gpusim: the layer needs a running launcher: {error}");
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    // SAFETY: the loader's arguments are valid, a command has the signature that goes with its
    // name, and `out` holds a live instance once the next layer has succeeded.
    unsafe {
        let link = take_link((*info).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO);
        let Some(Link { get_instance_proc_addr: lookup, .. }) = link else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let Some(create) = lookup(vk::Instance::null(), c"vkCreateInstance".as_ptr()) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let result = transmute::<Command, vk::PFN_vkCreateInstance>(create)(info, allocator, out);
        if result == vk::Result::SUCCESS {
            let handle = *out;
            let api_version = (*info).p_application_info.as_ref().map_or(0, |app| app.api_version);
            let next = InstanceTable::load(|name| lookup(handle, name.as_ptr()));
            INSTANCES.insert(handle, Instance { handle, api_version, lookup, next });
        }
        result
    }
}

pub unsafe extern "system" fn destroy_instance(
    handle: vk::Instance,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the handle is null, or live until it is passed on.
    unsafe {
        if let Some(instance) = INSTANCES.remove(handle) {
            instance.next.destroy_instance()(handle, allocator);
        }
    }
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the loader's arguments are valid, a command has the signature that goes with its
    // name, and `out` holds a live device once the next layer has succeeded.
    unsafe {
        if !features::check_enabled(&*info) {
            return vk::Result::ERROR_FEATURE_NOT_PRESENT;
        }
        let link = take_link((*info).p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO);
        let Some(Link { get_instance_proc_addr, get_device_proc_addr: Some(lookup), .. }) = link
        else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let instance = INSTANCES.of(physical).handle;
        let create = get_instance_proc_addr(instance, c"vkCreateDevice".as_ptr());
        let (Some(create), Some(real_type)) = (create, properties::real_type(physical)) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let create = transmute::<Command, vk::PFN_vkCreateDevice>(create);
        let result = create(physical, info, allocator, out);
        if result == vk::Result::SUCCESS {
            let device = Device {
                lookup,
                next: DeviceTable::load(|name| lookup(*out, name.as_ptr())),
                limits: properties::DeviceLimits::of(physical),
                real_type,
                is_lost: false.into(),
                allocations: Default::default(),
                buffer_sizes: Default::default(),
                templates: Default::default(),
            };
            DEVICES.insert(*out, device);
            record().devices.fetch_add(1, Relaxed);
        }
        result
    }
}

pub unsafe extern "system" fn destroy_device(
    handle: vk::Device,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the handle is null, or live until it is passed on.
    unsafe {
        if let Some(device) = DEVICES.remove(handle) {
            device.next.destroy_device()(handle, allocator);
            memory::release_leaks(&device);
        }
    }
}

fn device_hook(name: &CStr) -> Option<Command> {
    match name.to_bytes() {
        b"vkGetDeviceProcAddr" => Some(erase!(get_device_proc_addr, PFN_vkGetDeviceProcAddr)),
        _ => DeviceTable::hook(name),
    }
}

unsafe extern "system" fn get_device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> Option<Command> {
    // SAFETY: the device is live, and the name is a C string.
    let (next, name) =
        unsafe { ((DEVICES.of(device).lookup)(device, name)?, CStr::from_ptr(name)) };
    Some(device_hook(name).unwrap_or(next))
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> Option<Command> {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    match name.to_bytes() {
        b"vkGetInstanceProcAddr" => Some(erase!(get_instance_proc_addr, PFN_vkGetInstanceProcAddr)),
        b"vkCreateInstance" => Some(erase!(create_instance, PFN_vkCreateInstance)),
        b"vkCreateDevice" => Some(erase!(create_device, PFN_vkCreateDevice)),
        _ if instance.is_null() => None,
        _ => {
            // SAFETY: the instance is live, as it is not null.
            let next = unsafe { (INSTANCES.of(instance).lookup)(instance, name.as_ptr()) }?;
            Some(InstanceTable::hook(name).or_else(|| device_hook(name)).unwrap_or(next))
        }
    }
}
