//! The same dispatches written on wgpu itself, with the pipeline and bind group made once.

use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

use super::{ELEMENTS, LAUNCHES, WGSL, WORKGROUP};
use crate::{Error, Result};

const BYTES: u64 = 4 * ELEMENTS as u64;

pub struct Raw {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    y: wgpu::Buffer,
    readable: wgpu::Buffer,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Peer(format!("wgpu: {error}"))
}

impl Raw {
    pub fn open(name: &str) -> Result<Self> {
        let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
        let flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { flags, ..defaults });
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        let adapter = adapters.iter().find(|adapter| adapter.get_info().name == name);
        let adapter = adapter.ok_or_else(|| failed(format!("there is no {name}")))?;
        let request = wgpu::DeviceDescriptor {
            required_features: wgpu::Features::IMMEDIATES,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&request)).map_err(failed)?;

        let source = wgpu::ShaderSource::Wgsl(WGSL.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let ones = |usage| {
            let contents = bytemuck::cast_slice(&[1f32; ELEMENTS]);
            device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
                label: None,
                contents,
                usage,
            })
        };
        let x = ones(BufferUsages::STORAGE);
        let y = ones(BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        let readable = ones(BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let entries = [(0, &x), (1, &y)].map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let layout = &pipeline.get_bind_group_layout(0);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        Ok(Self { device, queue, pipeline, group, y, readable })
    }

    pub fn run(&self, per_submission: usize) -> Result<Vec<f32>> {
        self.submit(|encoder| encoder.clear_buffer(&self.y, 0, None));
        for _ in 0..LAUNCHES / per_submission {
            self.submit(|encoder| {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for _ in 0..per_submission {
                    pass.set_pipeline(&self.pipeline);
                    pass.set_bind_group(0, &self.group, &[]);
                    pass.set_immediates(0, bytemuck::bytes_of(&1f32));
                    pass.dispatch_workgroups(ELEMENTS as u32 / WORKGROUP, 1, 1);
                }
            });
        }
        self.submit(|encoder| encoder.copy_buffer_to_buffer(&self.y, 0, &self.readable, 0, BYTES));
        self.readable.map_async(wgpu::MapMode::Read, .., drop);
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(failed)?;
        let y = bytemuck::pod_collect_to_vec(&self.readable.get_mapped_range(..).map_err(failed)?);
        self.readable.unmap();
        Ok(y)
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }
}
