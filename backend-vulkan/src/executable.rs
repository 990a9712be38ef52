//! Encodes a plan's dispatches, into the open batch or into a command buffer of their own.

use std::sync::Arc;

use ash::vk;
use heapwise_core::backend::{BackendResult, Buffer, Executable, Recording};
use heapwise_shaders::host::{Compiled, Launch};

use crate::device::Context;
use crate::error::During;
use crate::memory::DeviceBuffer;
use crate::pipeline::Pipeline;
use crate::queue::{Barrier, Commands, Descriptors, Queue};

/// A plan that is ready to run.
pub struct VulkanExecutable {
    context: Arc<Context>,
    queue: Arc<Queue>,
    compiled: Arc<Compiled<Pipeline>>,
    /// Holds the parameters that are not immediates.
    uniforms: Option<Arc<DeviceBuffer>>,
    /// For each slot, whether some dispatch writes it.
    written: Vec<bool>,
    set_layouts: Vec<vk::DescriptorSetLayout>,
    descriptors: Descriptors,
}

impl VulkanExecutable {
    pub fn new(
        context: Arc<Context>,
        queue: Arc<Queue>,
        slots: usize,
        compiled: Compiled<Pipeline>,
        uniforms: Option<Arc<DeviceBuffer>>,
    ) -> Self {
        let launches = &compiled.launches;
        let mut written = vec![false; slots + compiled.scratch.len()];
        let mut descriptors = Descriptors { sets: launches.len() as u32, buffers: 0 };
        for binding in launches.iter().flat_map(|launch| &launch.dispatch.bindings) {
            written[binding.slot] |= binding.writes;
            descriptors.buffers += 1;
        }
        let set_layouts = launches.iter().map(|launch| launch.pipeline.set_layout).collect();
        let compiled = Arc::new(compiled);
        Self { context, queue, compiled, uniforms, written, set_layouts, descriptors }
    }

    /// The buffer of each slot, and then the uniforms.
    fn natives(&self, buffers: &[Buffer]) -> BackendResult<Vec<Arc<DeviceBuffer>>> {
        let slots = buffers.iter().map(|buffer| DeviceBuffer::of(buffer).cloned());
        slots.chain(self.uniforms.clone().map(Ok)).collect()
    }

    /// Records every dispatch, or none if it fails.
    ///
    /// # Safety
    /// `commands` must be recording. The pipelines and `buffers` must live until it has finished.
    unsafe fn encode(
        &self,
        commands: &mut Commands,
        buffers: &[Arc<DeviceBuffer>],
    ) -> BackendResult<()> {
        let sets = commands.descriptor_sets(&self.set_layouts, self.descriptors)?;
        let (device, raw, point) = (&self.context, commands.raw, vk::PipelineBindPoint::COMPUTE);
        let mut bound = vk::Pipeline::null();
        for (launch, set) in self.compiled.launches.iter().zip(sets) {
            let Launch { pipeline, dispatch, uniform_offset } = launch;
            self.fill(set, launch, buffers);
            let [x, y, z] = dispatch.workgroups;
            // SAFETY: The commands are recording, and the set and the parameters match the
            // pipeline's layout. The kernel stays inside the buffers that the plan gives it.
            unsafe {
                if dispatch.barrier {
                    commands.barrier(Barrier::Compute);
                }
                if bound != pipeline.raw {
                    bound = pipeline.raw;
                    device.cmd_bind_pipeline(raw, point, bound);
                }
                device.cmd_bind_descriptor_sets(raw, point, pipeline.layout, 0, &[set], &[]);
                if uniform_offset.is_none() {
                    let stage = vk::ShaderStageFlags::COMPUTE;
                    device.cmd_push_constants(raw, pipeline.layout, stage, 0, &dispatch.params);
                }
                device.cmd_dispatch(raw, x, y, z);
            }
        }
        Ok(())
    }

    /// Points a new descriptor set at the buffers of a launch.
    fn fill(
        &self,
        set: vk::DescriptorSet,
        launch: &Launch<Pipeline>,
        buffers: &[Arc<DeviceBuffer>],
    ) {
        let storage = launch.dispatch.bindings.iter().map(|binding| {
            let buffer = buffers[binding.slot].raw;
            let whole = vk::DescriptorBufferInfo { buffer, offset: 0, range: vk::WHOLE_SIZE };
            (vk::DescriptorType::STORAGE_BUFFER, [whole])
        });
        let params = launch.uniform_offset.zip(self.uniforms.as_ref()).map(|(offset, uniforms)| {
            let range = launch.dispatch.params.len() as u64;
            let part = vk::DescriptorBufferInfo { buffer: uniforms.raw, offset, range };
            (vk::DescriptorType::UNIFORM_BUFFER, [part])
        });
        let ranges: Vec<_> = storage.chain(params).collect();
        let writes: Vec<_> = (0..)
            .zip(&ranges)
            .map(|(binding, (kind, range))| {
                vk::WriteDescriptorSet::default()
                    .dst_set(set)
                    .dst_binding(binding)
                    .descriptor_type(*kind)
                    .buffer_info(range)
            })
            .collect();
        // SAFETY: The set is not in use yet, and each write matches a binding of its layout.
        unsafe { self.context.update_descriptor_sets(&writes, &[]) };
    }
}

impl Executable for VulkanExecutable {
    fn scratch(&self) -> &[u64] {
        &self.compiled.scratch
    }

    fn run(&self, buffers: &[Buffer]) -> BackendResult<()> {
        let buffers = self.natives(buffers)?;
        let written = self.written.iter().copied().chain([false]);
        let mut encoder = self.queue.encoder()?;
        let commands = encoder.access(buffers.iter().zip(written))?;
        // SAFETY: The commands are recording, and the batch holds the buffers and the pipelines.
        unsafe { self.encode(commands, &buffers) }?;
        encoder.hold(self.compiled.clone());
        encoder.added(self.compiled.launches.len(), self.compiled.bytes)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let buffers = self.natives(buffers)?;
        let mut commands = Commands::new(self.context.clone())?;
        // SAFETY: The commands are new, and `Recorded` keeps them with their buffers and pipelines.
        unsafe {
            commands.begin(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
            self.encode(&mut commands, &buffers)?;
            commands.end().during("vkEndCommandBuffer")?;
        }
        let recorded = Arc::new(Recorded { commands, buffers, _pipelines: self.compiled.clone() });
        Ok(Box::new(VulkanRecording { queue: self.queue.clone(), recorded }))
    }
}

struct VulkanRecording {
    queue: Arc<Queue>,
    recorded: Arc<Recorded>,
}

/// The part of a recording that a batch holds, which must not hold the queue in turn.
struct Recorded {
    commands: Commands,
    buffers: Vec<Arc<DeviceBuffer>>,
    _pipelines: Arc<Compiled<Pipeline>>,
}

impl Recording for VulkanRecording {
    fn replay(&self) -> BackendResult<()> {
        let Recorded { commands, buffers, .. } = &*self.recorded;
        // SAFETY: `record` ended the commands, allowed simultaneous use, and kept what they use.
        unsafe { self.queue.encoder()?.replay(commands.raw, buffers, self.recorded.clone()) }
    }
}
