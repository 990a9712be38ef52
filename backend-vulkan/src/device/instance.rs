//! The process's one Vulkan instance.

use std::ffi::CStr;
use std::sync::LazyLock;

use ash::{khr, vk};
use heapwise_backend::{BackendError, BackendResult};

/// The newest version whose features are used.
pub const API_VERSION: u32 = vk::API_VERSION_1_3;

/// The loader and an instance of it.
#[derive(Clone)]
pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The version that it was made for, up to [`API_VERSION`].
    pub version: u32,
}

impl Instance {
    /// The shared instance. It is never destroyed: making one is slow, and unloading a driver
    /// while its threads run can crash the process.
    pub fn get() -> BackendResult<&'static Self> {
        static INSTANCE: LazyLock<Result<Instance, String>> = LazyLock::new(Instance::create);
        INSTANCE.as_ref().map_err(|reason| BackendError::Unavailable(reason.clone()))
    }

    fn create() -> Result<Self, String> {
        // SAFETY: This is the system's loader, and `entry` keeps it loaded beside the instance.
        let entry = unsafe { ash::Entry::load() }.map_err(|error| {
            format!("the Vulkan loader is missing ({error}); install it with your GPU's driver")
        })?;
        let refused = |code| match code {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => {
                "no driver for Vulkan 1.1 or later is installed; install your GPU's driver".into()
            }
            _ => format!("Vulkan did not start ({code:?}); check the driver with vulkaninfo"),
        };
        // SAFETY: The call has no preconditions.
        let offered = unsafe { entry.enumerate_instance_extension_properties(None) };
        let application =
            vk::ApplicationInfo::default().engine_name(c"heapwise").api_version(API_VERSION);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        // MoltenVK's devices are listed only on request.
        let portability = [khr::portability_enumeration::NAME.as_ptr()];
        if lists(&offered.map_err(refused)?, khr::portability_enumeration::NAME) {
            info = info
                .flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR)
                .enabled_extension_names(&portability);
        }
        // SAFETY: `info` borrows only from locals that outlive the call.
        let raw = unsafe { entry.create_instance(&info, None) }.map_err(refused)?;
        Ok(Self { entry, raw, version: API_VERSION })
    }
}

/// Whether `name` is among `extensions`.
pub fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}
