//! The intercepted commands, and the state of each live instance and device.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString};
use std::mem::transmute;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ash::vk::{self, Handle};
use parking_lot::{Mutex, RwLock};

use super::{commands, descriptors, features, loader, loss, memory, properties, requirements};

/// A command of any signature.
pub type Command = unsafe extern "system" fn();

/// Checks that a hook has its command's signature, and makes a [`Command`] of it.
macro_rules! erase {
    ($hook:path, $signature:ident) => {
        // SAFETY: both are function pointers, and whoever asks for a command casts it back.
        unsafe { std::mem::transmute::<vk::$signature, $crate::layer::dispatch::Command>($hook) }
    };
}
pub(super) use erase;

/// A table of the next layer's commands, each with a getter of the same name as its hook.
macro_rules! table {
    ($table:ident: $($module:ident::$hook:ident: $signature:ident,)*) => {
        pub struct $table {
            $($hook: Option<vk::$signature>,)*
        }

        impl $table {
            /// # Safety
            ///
            /// `lookup` gives the command of a name, if it gives any.
            pub unsafe fn load(lookup: impl Fn(&CStr) -> Option<Command>) -> Self {
                Self {$(
                    $hook: aliases(stringify!($signature)).find_map(|name| lookup(&name)).map(
                        // SAFETY: a command's aliases all have its signature.
                        |command| unsafe { transmute::<Command, vk::$signature>(command) },
                    ),
                )*}
            }

            pub fn hook(name: &CStr) -> Option<Command> {
                let name = stem(name.to_str().ok()?);
                $(if name == stem(stringify!($signature)) {
                    return Some(erase!($module::$hook, $signature));
                })*
                None
            }

            $(pub fn $hook(&self) -> vk::$signature {
                self.$hook.expect("a hook is offered only for a command that the driver has")
            })*
        }
    };
}

table! {
    InstanceTable:
    loader::destroy_instance: PFN_vkDestroyInstance,
    features::enumerate_device_extension_properties: PFN_vkEnumerateDeviceExtensionProperties,
    features::get_physical_device_features: PFN_vkGetPhysicalDeviceFeatures,
    features::get_physical_device_features2: PFN_vkGetPhysicalDeviceFeatures2,
    properties::get_physical_device_properties: PFN_vkGetPhysicalDeviceProperties,
    properties::get_physical_device_properties2: PFN_vkGetPhysicalDeviceProperties2,
    properties::get_physical_device_memory_properties: PFN_vkGetPhysicalDeviceMemoryProperties,
    properties::get_physical_device_memory_properties2: PFN_vkGetPhysicalDeviceMemoryProperties2,
}

table! {
    DeviceTable:
    loader::destroy_device: PFN_vkDestroyDevice,
    memory::allocate_memory: PFN_vkAllocateMemory,
    memory::free_memory: PFN_vkFreeMemory,
    memory::map_memory: PFN_vkMapMemory,
    memory::map_memory2: PFN_vkMapMemory2KHR,
    requirements::get_buffer_memory_requirements: PFN_vkGetBufferMemoryRequirements,
    requirements::get_buffer_memory_requirements2: PFN_vkGetBufferMemoryRequirements2,
    requirements::get_image_memory_requirements: PFN_vkGetImageMemoryRequirements,
    requirements::get_image_memory_requirements2: PFN_vkGetImageMemoryRequirements2,
    requirements::get_device_buffer_memory_requirements: PFN_vkGetDeviceBufferMemoryRequirements,
    requirements::get_device_image_memory_requirements: PFN_vkGetDeviceImageMemoryRequirements,
    requirements::get_memory_host_pointer_properties: PFN_vkGetMemoryHostPointerPropertiesEXT,
    requirements::get_memory_fd_properties: PFN_vkGetMemoryFdPropertiesKHR,
    descriptors::create_buffer: PFN_vkCreateBuffer,
    descriptors::destroy_buffer: PFN_vkDestroyBuffer,
    descriptors::update_descriptor_sets: PFN_vkUpdateDescriptorSets,
    descriptors::cmd_push_descriptor_set: PFN_vkCmdPushDescriptorSetKHR,
    descriptors::create_descriptor_update_template: PFN_vkCreateDescriptorUpdateTemplate,
    descriptors::destroy_descriptor_update_template: PFN_vkDestroyDescriptorUpdateTemplate,
    descriptors::update_descriptor_set_with_template: PFN_vkUpdateDescriptorSetWithTemplate,
    descriptors::cmd_push_descriptor_set_with_template: PFN_vkCmdPushDescriptorSetWithTemplateKHR,
    commands::create_pipeline_layout: PFN_vkCreatePipelineLayout,
    commands::cmd_push_constants: PFN_vkCmdPushConstants,
    commands::cmd_dispatch: PFN_vkCmdDispatch,
    commands::cmd_dispatch_base: PFN_vkCmdDispatchBase,
    commands::cmd_dispatch_indirect: PFN_vkCmdDispatchIndirect,
    commands::cmd_pipeline_barrier: PFN_vkCmdPipelineBarrier,
    commands::cmd_pipeline_barrier2: PFN_vkCmdPipelineBarrier2,
    loss::queue_submit: PFN_vkQueueSubmit,
    loss::queue_submit2: PFN_vkQueueSubmit2,
    loss::queue_bind_sparse: PFN_vkQueueBindSparse,
    loss::queue_wait_idle: PFN_vkQueueWaitIdle,
    loss::device_wait_idle: PFN_vkDeviceWaitIdle,
    loss::wait_for_fences: PFN_vkWaitForFences,
    loss::get_fence_status: PFN_vkGetFenceStatus,
    loss::wait_semaphores: PFN_vkWaitSemaphores,
    loss::get_semaphore_counter_value: PFN_vkGetSemaphoreCounterValue,
    loss::get_event_status: PFN_vkGetEventStatus,
    loss::get_query_pool_results: PFN_vkGetQueryPoolResults,
}

/// A command's name with no vendor suffix, from any of its names or that of its type.
fn stem(name: &str) -> &str {
    name.trim_start_matches("PFN_").trim_end_matches("KHR").trim_end_matches("EXT")
}

fn aliases(name: &str) -> impl Iterator<Item = CString> {
    let names = ["", "KHR", "EXT"].map(|suffix| format!("{}{suffix}", stem(name)));
    names.into_iter().flat_map(CString::new)
}

pub struct Instance {
    pub handle: vk::Instance,
    /// As the program asked.
    pub api_version: u32,
    pub lookup: vk::PFN_vkGetInstanceProcAddr,
    pub next: InstanceTable,
}

pub struct Device {
    pub lookup: vk::PFN_vkGetDeviceProcAddr,
    pub next: DeviceTable,
    pub limits: properties::DeviceLimits,
    /// The driver's memory type behind all the simulated ones.
    pub real_type: u32,
    pub is_lost: AtomicBool,
    pub allocations: Mutex<HashMap<vk::DeviceMemory, memory::Allocation>>,
    pub buffer_sizes: Mutex<HashMap<vk::Buffer, u64>>,
    pub templates: Mutex<HashMap<vk::DescriptorUpdateTemplate, descriptors::Template>>,
}

pub static INSTANCES: Registry<Instance> = Registry::new();
pub static DEVICES: Registry<Device> = Registry::new();

/// State under the address of the loader's dispatch table, which a handle shares with its children.
///
/// # Safety
///
/// Every method needs a dispatchable handle that is live.
pub struct Registry<T>(RwLock<BTreeMap<usize, Arc<T>>>);

impl<T> Registry<T> {
    const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    unsafe fn key(handle: impl Handle) -> usize {
        // SAFETY: a dispatchable handle points to an object that starts with the table's address.
        unsafe { *(handle.as_raw() as *const usize) }
    }

    pub unsafe fn insert(&self, handle: impl Handle, state: T) {
        // SAFETY: the handle is live.
        self.0.write().insert(unsafe { Self::key(handle) }, Arc::new(state));
    }

    pub unsafe fn of(&self, handle: impl Handle) -> Arc<T> {
        // SAFETY: the handle is live.
        self.0.read()[&unsafe { Self::key(handle) }].clone()
    }

    /// This one takes a null handle too.
    pub unsafe fn remove(&self, handle: impl Handle + Copy) -> Option<Arc<T>> {
        // SAFETY: the handle is live, as it is not null.
        if handle.is_null() { None } else { self.0.write().remove(&unsafe { Self::key(handle) }) }
    }
}
