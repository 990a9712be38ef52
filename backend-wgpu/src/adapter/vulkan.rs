//! What Vulkan tells about an adapter and WebGPU does not.

use ash::{amd, khr, nv, vk};
use heapwise_backend::Heap;
use heapwise_shaders::host::VulkanDriver;
use heapwise_vulkan_memory::{describe_driver, heaps, spirv_version};

/// An adapter's memory and size.
pub struct Hardware {
    pub heaps: Vec<Heap>,
    pub compute_units: Option<u32>,
    /// A driver may list shapes without the feature. wgpu then offers it, and panics if asked for it.
    pub has_matrices: bool,
    pub has_scalar_layout: bool,
    pub has_dot_products: bool,
    pub spirv_version: (u8, u8),
    pub driver: VulkanDriver,
}

impl Hardware {
    /// `None` if the adapter is not a Vulkan one.
    pub fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        // SAFETY: The adapter is only queried, and is not destroyed.
        let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let (instance, device) =
            (adapter.shared_instance().raw_instance(), adapter.raw_physical_device());
        // SAFETY: The device comes from this instance.
        let memory = unsafe { instance.get_physical_device_memory_properties(device) };

        let has = |name| adapter.physical_device_capabilities().supports_extension(name);
        let query = |group: &mut dyn vk::ExtendsPhysicalDeviceProperties2| {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(group);
            // SAFETY: The device has the structure's extension, and the instance has Vulkan 1.1.
            unsafe { instance.get_physical_device_properties2(device, &mut all) };
        };
        let is_extensible = adapter.shared_instance().instance_api_version() >= vk::API_VERSION_1_1;
        let compute_units = if !is_extensible {
            None
        } else if has(nv::shader_sm_builtins::NAME) {
            let mut group = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
            query(&mut group);
            Some(group.shader_sm_count)
        } else if has(amd::shader_core_properties2::NAME) {
            let mut group = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
            query(&mut group);
            Some(group.active_compute_unit_count)
        } else {
            None
        };
        let version = adapter.physical_device_capabilities().properties().api_version;
        let version = version.min(adapter.shared_instance().instance_api_version());
        let mut identity = vk::PhysicalDeviceDriverProperties::default();
        let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut dots = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        if version >= vk::API_VERSION_1_2 {
            query(&mut identity);
            query(&mut floats);
            if version >= vk::API_VERSION_1_3 || has(khr::shader_integer_dot_product::NAME) {
                query(&mut dots);
            }
        }
        let driver = describe_driver(&identity, &dots, &floats);
        let query = |present: bool, group: &mut dyn vk::ExtendsPhysicalDeviceFeatures2| {
            let mut all = vk::PhysicalDeviceFeatures2::default().push_next(group);
            if present && is_extensible {
                // SAFETY: The device knows the structure, and the instance has Vulkan 1.1.
                unsafe { instance.get_physical_device_features2(device, &mut all) };
            }
        };
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        query(has(khr::cooperative_matrix::NAME), &mut matrices);
        let mut layout = vk::PhysicalDeviceScalarBlockLayoutFeatures::default();
        query(version >= vk::API_VERSION_1_2, &mut layout);
        let mut products = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default();
        let is_known = version >= vk::API_VERSION_1_3 || has(khr::shader_integer_dot_product::NAME);
        query(is_known, &mut products);
        Some(Self {
            heaps: heaps(&memory),
            compute_units,
            has_matrices: matrices.cooperative_matrix == vk::TRUE && driver.has_matrix_units(),
            has_scalar_layout: layout.scalar_block_layout == vk::TRUE,
            has_dot_products: products.shader_integer_dot_product == vk::TRUE
                && driver.favours_dot_products(),
            spirv_version: spirv_version(version),
            driver,
        })
    }
}

/// Opens an adapter that [has scalar block layout](Hardware), which wgpu never enables itself.
pub fn open_with_scalar_layout(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), String> {
    // SAFETY: The adapter is not destroyed through its handle.
    let own = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }.ok_or("it is not Vulkan's")?;
    let mut layout =
        vk::PhysicalDeviceScalarBlockLayoutFeatures::default().scalar_block_layout(true);
    let layout = &mut layout;
    let wgpu::DeviceDescriptor { required_features, required_limits, memory_hints, .. } =
        descriptor;
    // SAFETY: The features and limits are the adapter's own. The callback only adds a feature that
    // the device has, in a structure that wgpu does not use.
    let opened = unsafe {
        own.open_with_callback(
            *required_features,
            required_limits,
            memory_hints,
            Some(Box::new(move |call| *call.create_info = call.create_info.push_next(layout))),
        )
    };
    let opened = opened.map_err(|error| error.to_string())?;
    // SAFETY: The device is this adapter's, and was opened as the descriptor says.
    unsafe { adapter.create_device_from_hal(opened, descriptor) }.map_err(|error| error.to_string())
}
