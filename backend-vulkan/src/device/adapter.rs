//! Physical devices, and what they say about themselves.

use std::ffi::{CStr, FromBytesUntilNulError};

use ash::{amd, khr, nv, vk};
use heapwise_backend::{
    BackendError, BackendResult, DeviceInfo, DeviceKind, DeviceOptions, KernelSet,
};
use heapwise_shaders::{Capabilities, host};
use heapwise_vulkan_memory::spirv_version;

use super::features::Features;
use super::instance::{Instance, lists};
use super::queues::Queues;

/// A physical device that can run compute shaders.
pub struct Adapter {
    pub instance: Instance,
    pub raw: vk::PhysicalDevice,
    pub properties: vk::PhysicalDeviceProperties,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub queues: Queues,
    extensions: Vec<vk::ExtensionProperties>,
}

/// The usable devices, best first. Never empty.
pub fn adapters() -> BackendResult<Vec<Adapter>> {
    let instance = Instance::get()?;
    // SAFETY: The instance is never destroyed.
    let devices = unsafe { instance.raw.enumerate_physical_devices() }.map_err(|code| {
        let reason = format!("the Vulkan drivers found no device ({code:?}); install your GPU's");
        BackendError::Unavailable(reason)
    })?;
    let mut adapters: Vec<_> =
        devices.into_iter().filter_map(|raw| Adapter::new(instance, raw)).collect();
    if adapters.is_empty() {
        let reason = "no device has Vulkan 1.1 and WebGPU's compute limits; update the driver";
        return Err(BackendError::Unavailable(reason.into()));
    }
    adapters.sort_by_cached_key(|adapter| host::rank(&adapter.identify(0, &Default::default())));
    Ok(adapters)
}

impl Adapter {
    /// `None` if it is not usable.
    pub(super) fn new(instance: &Instance, raw: vk::PhysicalDevice) -> Option<Self> {
        // SAFETY: `raw` comes from this instance.
        let (properties, memory, families, extensions) = unsafe {
            (
                instance.raw.get_physical_device_properties(raw),
                instance.raw.get_physical_device_memory_properties(raw),
                instance.raw.get_physical_device_queue_family_properties(raw),
                instance.raw.enumerate_device_extension_properties(raw).ok()?,
            )
        };
        let queues = Queues::choose(&families)?;
        let adapter =
            Self { instance: instance.clone(), raw, properties, memory, queues, extensions };
        let usable =
            adapter.version() >= vk::API_VERSION_1_1 && host::has_minimum_limits(&adapter.limits());
        usable.then_some(adapter)
    }

    /// The version of Vulkan that both the device and the instance have.
    pub fn version(&self) -> u32 {
        self.properties.api_version.min(self.instance.version)
    }

    /// Whether the device lists this extension.
    pub fn has(&self, extension: &CStr) -> bool {
        lists(&self.extensions, extension)
    }

    /// Whether the device has this extension, or the version that took it in.
    pub fn has_promoted(&self, extension: &CStr, version: u32) -> bool {
        self.version() >= version || self.has(extension)
    }

    /// Reads one group of properties. Those that the device does not have stay zero.
    pub fn query<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(&self, present: bool) -> T {
        let mut group = T::default();
        if present {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut group);
            // SAFETY: The device has Vulkan 1.1, and the chain holds one initialised structure.
            unsafe { self.instance.raw.get_physical_device_properties2(self.raw, &mut all) };
        }
        group
    }

    /// What the device is like when opened with these options.
    pub fn describe(&self, index: usize, options: &DeviceOptions) -> (DeviceInfo, Features) {
        let mut features = Features::default();
        let mut max_binding_bytes = self.max_binding_bytes();
        let mut info = self.identify(index, options);
        if options.kernels == KernelSet::Portable {
            max_binding_bytes = max_binding_bytes.min(info.max_buffer_bytes);
        } else {
            features = Features::offered(self);
        }
        features.capabilities.spirv_version = Some(spirv_version(self.version()));
        features.capabilities.software = info.kind == DeviceKind::Software;
        if options.worst_arithmetic {
            features.capabilities.assume_the_worst();
        }
        host::describe(&mut info, &features.capabilities, max_binding_bytes);
        (info, features)
    }

    /// The device's name, driver and memory.
    fn identify(&self, index: usize, options: &DeviceOptions) -> DeviceInfo {
        let kind = match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::OtherGpu,
        };
        let name = text(self.properties.device_name_as_c_str());
        let mut info = DeviceInfo::new("vulkan", index, name, kind);
        let driver: vk::PhysicalDeviceDriverProperties =
            self.query(self.has_promoted(khr::driver_properties::NAME, vk::API_VERSION_1_2));
        let version = self.properties.api_version;
        let driver = format!(
            "{} {} (Vulkan {}.{})",
            text(driver.driver_name_as_c_str()),
            text(driver.driver_info_as_c_str()),
            vk::api_version_major(version),
            vk::api_version_minor(version),
        );
        info.driver = driver.trim().into();
        info.reads_host_memory = true;
        info.heaps = heapwise_vulkan_memory::heaps(&self.memory);
        info.upload = host::choose_upload(&info, options.upload);
        info
    }

    /// What decides how far the driver is trusted.
    pub fn driver(&self) -> host::VulkanDriver {
        let driver: vk::PhysicalDeviceDriverProperties =
            self.query(self.has_promoted(khr::driver_properties::NAME, vk::API_VERSION_1_2));
        let dots: vk::PhysicalDeviceShaderIntegerDotProductProperties = self
            .query(self.has_promoted(khr::shader_integer_dot_product::NAME, vk::API_VERSION_1_3));
        let floats: vk::PhysicalDeviceFloatControlsProperties =
            self.query(self.version() >= vk::API_VERSION_1_2);
        heapwise_vulkan_memory::describe_driver(&driver, &dots, &floats)
    }

    /// The largest buffer that can be made, allocated and bound whole.
    fn max_binding_bytes(&self) -> u64 {
        let allocations: vk::PhysicalDeviceMaintenance3Properties = self.query(true);
        let buffers: vk::PhysicalDeviceMaintenance4Properties =
            self.query(self.has_promoted(khr::maintenance4::NAME, vk::API_VERSION_1_3));
        let stated = [allocations.max_memory_allocation_size, buffers.max_buffer_size];
        let range = u64::from(self.properties.limits.max_storage_buffer_range);
        stated.into_iter().filter(|&bytes| bytes > 0).fold(range, u64::min)
    }

    /// The device's limits, with no optional feature.
    pub fn limits(&self) -> Capabilities {
        let limits = &self.properties.limits;
        let mut capabilities = Capabilities::default();
        capabilities.workgroup_invocations =
            limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        capabilities.workgroup_sides = limits.max_compute_work_group_size;
        capabilities.workgroups = limits.max_compute_work_group_count;
        capabilities.immediate_bytes = limits.max_push_constants_size;
        capabilities.workgroup_bytes = limits.max_compute_shared_memory_size;
        capabilities.storage_bindings = limits
            .max_per_stage_descriptor_storage_buffers
            .min(limits.max_descriptor_set_storage_buffers);
        let nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV =
            self.query(self.has(nv::shader_sm_builtins::NAME));
        let amd: vk::PhysicalDeviceShaderCoreProperties2AMD =
            self.query(self.has(amd::shader_core_properties2::NAME));
        let counts = [nvidia.shader_sm_count, amd.active_compute_unit_count];
        capabilities.compute_units = counts.into_iter().find(|&count| count > 0);
        capabilities
    }
}

fn text(name: Result<&CStr, FromBytesUntilNulError>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}
