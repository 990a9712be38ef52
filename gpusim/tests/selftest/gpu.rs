//! The simulated GPU, as a Vulkan program sees it. Only what a case is about is ever destroyed.

use std::ffi::CStr;
use std::sync::LazyLock;

use ash::prelude::VkResult;
use ash::vk;

/// Memory types, each in the heap of the same number.
pub const VIDEO: u32 = 0;
pub const SYSTEM: u32 = 1;
pub const WINDOW: u32 = 2;

pub const OUT_OF_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
pub const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
pub const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

#[rustfmt::skip]
const EMPTY_SHADER: &[u32] = &[
    0x0723_0203, 0x0001_0000, 0, 5, 0,   // The header
    0x0002_0011, 1,                      // OpCapability Shader
    0x0003_000e, 0, 1,                   // OpMemoryModel Logical GLSL450
    0x0005_000f, 5, 1, 0x6e69_616d, 0,   // OpEntryPoint GLCompute %1 "main"
    0x0006_0010, 1, 17, 1, 1, 1,         // OpExecutionMode %1 LocalSize 1 1 1
    0x0002_0013, 2,                      // OpTypeVoid
    0x0003_0021, 3, 2,                   // OpTypeFunction
    0x0005_0036, 2, 1, 0, 3,             // OpFunction
    0x0002_00f8, 4,                      // OpLabel
    0x0001_00fd, 0x0001_0038,            // OpReturn, OpFunctionEnd
];

// SAFETY: the loader's initialisers have no preconditions, and it is never unloaded.
static LOADER: LazyLock<ash::Entry> = LazyLock::new(|| unsafe { ash::Entry::load() }.unwrap());

pub struct Gpu {
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub queue: vk::Queue,
}

pub fn buffer_info(size: u64) -> vk::BufferCreateInfo<'static> {
    use vk::BufferUsageFlags as Usage;
    let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
    vk::BufferCreateInfo::default().size(size).usage(usage)
}

/// `info`, with one queue and one extension.
fn create_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    info: vk::DeviceCreateInfo<'_>,
    extension: &CStr,
) -> VkResult<ash::Device> {
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let extensions = [extension.as_ptr()];
    let info = info.queue_create_infos(&queues).enabled_extension_names(&extensions);
    // SAFETY: the handles are live, and `info` borrows all that it points to.
    unsafe { instance.create_device(physical, &info, None) }
}

impl Gpu {
    pub fn open() -> Self {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
        let mut v13 =
            vk::PhysicalDeviceVulkan13Features::default().synchronization2(true).maintenance4(true);
        let features = vk::DeviceCreateInfo::default().push_next(&mut v12).push_next(&mut v13);
        // SAFETY: `info` borrows all that it points to, and the device has the queue.
        unsafe {
            let instance = LOADER.create_instance(&info, None).unwrap();
            let [physical] = instance.enumerate_physical_devices().unwrap().try_into().unwrap();
            let extension = vk::KHR_PUSH_DESCRIPTOR_NAME;
            let device = create_device(&instance, physical, features, extension).unwrap();
            Self { queue: device.get_device_queue(0, 0), instance, physical, device }
        }
    }

    pub fn close(self) {
        // SAFETY: both are idle, and are not used again.
        unsafe {
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }

    /// Another device on the same GPU.
    pub fn reopen(&self, info: vk::DeviceCreateInfo<'_>, extension: &CStr) -> VkResult<Self> {
        let device = create_device(&self.instance, self.physical, info, extension)?;
        // SAFETY: the device has the queue.
        let queue = unsafe { device.get_device_queue(0, 0) };
        Ok(Self { instance: self.instance.clone(), physical: self.physical, device, queue })
    }

    pub fn has_extension(&self, name: &CStr) -> bool {
        // SAFETY: the handles are live.
        let all = unsafe { self.instance.enumerate_device_extension_properties(self.physical) };
        all.unwrap().iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
    }

    pub fn allocate(&self, memory_type: u32, size: u64) -> VkResult<vk::DeviceMemory> {
        let info =
            vk::MemoryAllocateInfo::default().memory_type_index(memory_type).allocation_size(size);
        // SAFETY: the device is live, and the layer refuses a type that does not exist.
        unsafe { self.device.allocate_memory(&info, None) }
    }

    pub fn free(&self, memory: vk::DeviceMemory) {
        // SAFETY: no case frees memory twice, or while it is in use.
        unsafe { self.device.free_memory(memory, None) }
    }

    pub fn buffer(&self, memory_type: u32, size: u64) -> (vk::Buffer, vk::DeviceMemory) {
        let memory = self.allocate(memory_type, size).unwrap();
        // SAFETY: both are new, and lavapipe does not pad a buffer of whole pages.
        unsafe {
            let buffer = self.device.create_buffer(&buffer_info(size), None).unwrap();
            self.device.bind_buffer_memory(buffer, memory, 0).unwrap();
            (buffer, memory)
        }
    }

    /// A set of one storage buffer.
    pub fn set_layout(&self, flags: vk::DescriptorSetLayoutCreateFlags) -> vk::DescriptorSetLayout {
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE);
        let bindings = [binding.descriptor_count(1).stage_flags(COMPUTE)];
        let info = vk::DescriptorSetLayoutCreateInfo::default().flags(flags).bindings(&bindings);
        // SAFETY: `info` borrows all that it points to.
        unsafe { self.device.create_descriptor_set_layout(&info, None) }.unwrap()
    }

    /// Its one set is pushed.
    pub fn pipeline_layout(&self, push_constant_bytes: u32) -> vk::PipelineLayout {
        let sets = [self.set_layout(vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR)];
        let ranges =
            [vk::PushConstantRange::default().stage_flags(COMPUTE).size(push_constant_bytes)];
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(&sets)
            .push_constant_ranges(&ranges);
        // SAFETY: `info` borrows all that it points to.
        unsafe { self.device.create_pipeline_layout(&info, None) }.unwrap()
    }

    /// A command buffer that is being recorded, with a shader bound that does nothing.
    pub fn begin(&self) -> vk::CommandBuffer {
        let device = &self.device;
        // SAFETY: each handle is new, and each info borrows all that it points to.
        unsafe {
            let module = vk::ShaderModuleCreateInfo::default().code(EMPTY_SHADER);
            let module = device.create_shader_module(&module, None).unwrap();
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(COMPUTE);
            let info = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::DISPATCH_BASE)
                .layout(self.pipeline_layout(64))
                .stage(stage.module(module).name(c"main"));
            let pipelines = device.create_compute_pipelines(Default::default(), &[info], None);

            let pool = device.create_command_pool(&Default::default(), None).unwrap();
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let commands =
                device.allocate_command_buffers(&info.command_buffer_count(1)).unwrap()[0];
            device.begin_command_buffer(commands, &Default::default()).unwrap();
            device.cmd_bind_pipeline(
                commands,
                vk::PipelineBindPoint::COMPUTE,
                pipelines.unwrap()[0],
            );
            commands
        }
    }
}
