//! Counts the command buffers that ran to their end, to notice one that did not.
//!
//! wgpu ignores the status of a Metal command buffer, and Metal goes on to the next after a failure,
//! so a read would give stale bytes. wgpu makes a command buffer of each pass, and of each run of
//! copies between passes. Each ends with a command that raises a count on the device, which a read
//! compares with the host's.

use std::sync::Arc;

use heapwise_backend::BackendResult;
use wgpu::BufferUsages as Uses;

use crate::memory::DeviceBuffer;
use crate::platform::Gpu;

/// The size of a reading. It is more than its two words, to keep what follows it aligned.
pub const READING_BYTES: u64 = 16;

/// A copy cannot add, so a run of them clears a flag, which the next pass counts and sets again.
const KERNEL: &str = "
    struct Tally { count: u32, flag: u32 }
    @group(0) @binding(0) var<storage, read_write> tally: Tally;
    @compute @workgroup_size(1)
    fn main() { tally = Tally(tally.count + 2u - tally.flag, 1u); }";

/// The count on the device, and what it should come to.
pub struct Tally {
    buffer: Arc<DeviceBuffer>,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    expected: u32,
    is_flag_clear: bool,
}

impl Tally {
    pub fn new(gpu: &Gpu) -> BackendResult<Self> {
        let uses = Uses::STORAGE | Uses::COPY_SRC | Uses::COPY_DST;
        let buffer = DeviceBuffer::new(gpu, READING_BYTES, uses)?;
        gpu.make(|device| {
            let (label, source) = (Some("tally"), wgpu::ShaderSource::Wgsl(KERNEL.into()));
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            });
            let resource = buffer.for_device().as_entire_binding();
            let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &[wgpu::BindGroupEntry { binding: 0, resource }],
            });
            // A new buffer is zero, as if a run of copies had ended.
            Self { buffer, pipeline, group, expected: 1, is_flag_clear: true }
        })
    }

    /// Whether a pass must set the flag before another run of copies can be counted.
    pub fn needs_pass(&self) -> bool {
        self.is_flag_clear
    }

    /// Adds the last command of a pass.
    pub fn count_pass(&mut self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.expected = self.expected.wrapping_add(1);
        self.is_flag_clear = false;
    }

    /// Adds the last command of a run of copies.
    pub fn count_copies(&mut self, encoder: &mut wgpu::CommandEncoder) {
        encoder.clear_buffer(self.buffer.for_device(), 4, Some(4));
        self.expected = self.expected.wrapping_add(1);
        self.is_flag_clear = true;
    }

    /// Copies a reading to the start of `target`, and gives what its [`total`] must be.
    pub fn read(&self, encoder: &mut wgpu::CommandEncoder, target: &wgpu::Buffer) -> u32 {
        encoder.copy_buffer_to_buffer(self.buffer.for_device(), 0, target, 0, READING_BYTES);
        self.expected
    }
}

/// The command buffers that a reading has counted.
pub fn total(reading: &[u8]) -> u32 {
    let [count, flag] = [0, 1].map(|word| u32::from_le_bytes(reading.as_chunks().0[word]));
    count.wrapping_add(u32::from(flag == 0))
}
