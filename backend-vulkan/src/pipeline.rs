//! One compiled kernel.

use std::ffi::CString;
use std::sync::Arc;

use ash::vk::{self, PipelineShaderStageCreateFlags as StageFlags};
use heapwise_backend::{BackendError, BackendResult};
use heapwise_shaders::{Module, ParamsPath, spirv};
use heapwise_vulkan_memory::During;

use crate::device::{Context, SubgroupControl};

/// A compute pipeline with its layouts.
pub struct Pipeline {
    context: Arc<Context>,
    pub raw: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
}

impl Pipeline {
    pub fn new(context: &Arc<Context>, module: &Module) -> BackendResult<Self> {
        let words = spirv::words(module).map_err(|reason| {
            BackendError::Failed(format!("the {} kernel did not compile: {reason}", module.name))
        })?;
        let (raw, layout, set_layout) = Default::default();
        let mut pipeline = Self { context: context.clone(), raw, layout, set_layout };
        pipeline.make_layouts(module)?;
        let info = vk::ShaderModuleCreateInfo::default().code(&words);
        // SAFETY: naga or the user vouches for the shader, which uses only features that the device has.
        let shader =
            unsafe { context.create_shader_module(&info, None) }.during("vkCreateShaderModule")?;
        let linked = pipeline.link(module, shader);
        // SAFETY: A pipeline does not need its shader module once it has been made.
        unsafe { context.destroy_shader_module(shader, None) };
        linked.map(|()| pipeline)
    }

    fn make_layouts(&mut self, module: &Module) -> BackendResult<()> {
        let uniform = module.params == ParamsPath::Uniform;
        let storage = module.writes.iter().map(|_| vk::DescriptorType::STORAGE_BUFFER);
        let kinds = storage.chain(uniform.then_some(vk::DescriptorType::UNIFORM_BUFFER));
        let binding = |(index, kind)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(index)
                .descriptor_type(kind)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..).zip(kinds).map(binding).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: The bindings are distinct, and within the limit that the kernel was chosen for.
        self.set_layout = unsafe { self.context.create_descriptor_set_layout(&info, None) }
            .during("vkCreateDescriptorSetLayout")?;

        let sets = [self.set_layout];
        let stage_flags = vk::ShaderStageFlags::COMPUTE;
        let immediates =
            [vk::PushConstantRange { stage_flags, offset: 0, size: module.params_bytes }];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(
            if uniform || module.params_bytes == 0 { &[] } else { &immediates },
        );
        // SAFETY: Parameters are immediates only if they fit the device's limit.
        self.layout = unsafe { self.context.create_pipeline_layout(&info, None) }
            .during("vkCreatePipelineLayout")?;
        Ok(())
    }

    fn link(&mut self, module: &Module, shader: vk::ShaderModule) -> BackendResult<()> {
        // An entry point of the module has this name, so it holds no NUL.
        let entry = CString::new(&*module.entry).unwrap_or_default();
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(shader)
            .name(&entry);
        let mut pinned = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        let stage = match self.context.features.subgroup_control {
            SubgroupControl::Full if module.uses_subgroups => stage.flags(
                StageFlags::REQUIRE_FULL_SUBGROUPS | StageFlags::ALLOW_VARYING_SUBGROUP_SIZE,
            ),
            SubgroupControl::Pinned(size) if module.uses_subgroups => {
                pinned.required_subgroup_size = size;
                stage.flags(StageFlags::REQUIRE_FULL_SUBGROUPS).push_next(&mut pinned)
            }
            _ => stage,
        };
        let info = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout)];
        // SAFETY: The layout matches the shader, and a kernel that uses subgroups has a workgroup
        // that is a multiple of their size.
        let made = unsafe {
            self.context.create_compute_pipelines(vk::PipelineCache::null(), &info, None)
        };
        let call = format!("vkCreateComputePipelines, for the {} kernel,", module.name);
        self.raw = made.map_err(|(_, code)| code).during(&call)?[0];
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: Batches and recordings hold the pipelines that they use. A handle may be null.
        unsafe {
            self.context.destroy_pipeline(self.raw, None);
            self.context.destroy_pipeline_layout(self.layout, None);
            self.context.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
