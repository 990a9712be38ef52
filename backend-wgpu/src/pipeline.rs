//! One compiled kernel.

use std::borrow::Cow;

use heapwise_backend::{BackendError, BackendResult};
use heapwise_shaders::{Arithmetic, Code, Module, ParamsPath, spirv};

use crate::platform::Gpu;

/// A compute pipeline with the layout of its bind group.
pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

impl Pipeline {
    pub fn new(gpu: &Gpu, module: &Module) -> BackendResult<Self> {
        let failed = |reason| {
            BackendError::Failed(format!("the {} kernel did not compile: {reason}", module.name))
        };
        let source = Source::of(module).map_err(failed)?;
        gpu.make(|device| Self::build(device, module, &source)).map_err(|error| match error {
            BackendError::Failed(reason) => failed(reason),
            other => other,
        })
    }

    fn build(device: &wgpu::Device, module: &Module, source: &Source) -> Self {
        let label = Some(module.name);
        let shader = shader(device, module, source);
        let layout = bind_group_layout(device, module);
        let immediate = module.params == ParamsPath::Immediate;
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: if immediate { module.params_bytes } else { 0 },
        });
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &shader,
            entry_point: Some(&module.entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: matches!(module.code, Code::Checked(_)),
                ..Default::default()
            },
            cache: None,
        });
        Self { raw, layout }
    }
}

/// The form in which wgpu is given a shader.
enum Source<'a> {
    Trusted(wgpu::ShaderSource<'a>),
    Checked(wgpu::ShaderSource<'a>),
    Passthrough(Vec<u32>),
}

impl<'a> Source<'a> {
    fn of(module: &'a Module) -> Result<Self, String> {
        let parsed = |shader| wgpu::ShaderSource::Naga(Cow::Owned(shader));
        Ok(match &module.code {
            Code::Trusted(_) if module.needs_own_spirv() => {
                Self::Passthrough(spirv::words(module)?)
            }
            Code::Trusted(text) if module.arithmetic == Arithmetic::Worst => {
                Self::Trusted(parsed(module.arithmetic.parse(text)?))
            }
            Code::Trusted(text) => Self::Trusted(wgpu::ShaderSource::Wgsl(text.into())),
            Code::Checked(shader) => Self::Checked(parsed((**shader).clone())),
            Code::Native(words) => Self::Passthrough(words.clone()),
        })
    }
}

fn shader(device: &wgpu::Device, module: &Module, source: &Source) -> wgpu::ShaderModule {
    let label = Some(module.name);
    match source {
        Source::Trusted(source) => {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source: source.clone() };
            // SAFETY: Trusted code stays inside its buffers, ends its loops and never divides by
            // zero. A browser adds its checks regardless.
            unsafe {
                device.create_shader_module_trusted(
                    descriptor,
                    wgpu::ShaderRuntimeChecks::unchecked(),
                )
            }
        }
        Source::Checked(source) => {
            let source = source.clone();
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source })
        }
        Source::Passthrough(words) => {
            // Only Metal is told the size of a workgroup here.
            let name = Cow::from(&module.entry);
            let entry = [wgpu::PassthroughShaderEntryPoint { name, workgroup_size: (0, 0, 0) }];
            let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                label,
                entry_points: Cow::from(&entry),
                spirv: Some(words.into()),
                ..Default::default()
            };
            // SAFETY: The driver is Vulkan's. The module is our own, or else its interface and needs
            // were checked and the user vouches for its code.
            unsafe { device.create_shader_module_passthrough(descriptor) }
        }
    }
}

fn bind_group_layout(device: &wgpu::Device, module: &Module) -> wgpu::BindGroupLayout {
    let storage = |&writes: &bool| wgpu::BufferBindingType::Storage { read_only: !writes };
    let uniform =
        (module.params == ParamsPath::Uniform).then_some(wgpu::BufferBindingType::Uniform);
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let kinds = module.writes.iter().map(storage).chain(uniform);
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}
