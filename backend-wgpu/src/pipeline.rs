//! One compiled kernel.

use heapwise_core::backend::{BackendError, BackendResult};
use heapwise_shaders::{Module, ParamsPath};

use crate::platform::Gpu;

/// A compute pipeline with the layout of its bind group.
pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

impl Pipeline {
    pub fn new(gpu: &Gpu, module: &Module) -> BackendResult<Self> {
        gpu.make(|device| Self::build(device, module)).map_err(|error| match error {
            BackendError::Failed(reason) => BackendError::Failed(format!(
                "the {} kernel did not compile: {reason}",
                module.name
            )),
            other => other,
        })
    }

    fn build(device: &wgpu::Device, module: &Module) -> Self {
        let label = Some(module.name);
        let source = wgpu::ShaderSource::Wgsl(module.source.as_str().into());
        // SAFETY: A `Module` promises to stay inside its buffers, end its loops and never divide by
        // zero. A browser adds its checks regardless.
        let shader = unsafe {
            let descriptor = wgpu::ShaderModuleDescriptor { label, source };
            device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        };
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
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Self { raw, layout }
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
