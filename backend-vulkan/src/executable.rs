//! Encodes a plan's dispatches, into the open batch or into a command buffer of their own.

use std::sync::Arc;

use ash::vk;
use heapwise_backend::{
    Action, BackendResult, Buffer, Constant, Executable, Plan, Recording, Timing,
};
use heapwise_shaders::Grid;
use heapwise_shaders::host::{Compiled, Launch};

use crate::device::Context;
use crate::memory::{DeviceBuffer, Uploader};
use crate::pipeline::Pipeline;
use crate::queue::{Barrier, Commands, Descriptors, Part, Queue, QueueRole, Timestamps};

/// A plan that is ready to run.
pub struct VulkanExecutable {
    context: Arc<Context>,
    queue: Arc<Queue>,
    uploader: Arc<Uploader>,
    compiled: Arc<Compiled<Pipeline>>,
    /// Holds the parameters that are not immediates.
    uniforms: Option<Arc<DeviceBuffer>>,
    /// For each slot, whether some dispatch writes it.
    written: Vec<bool>,
    set_layouts: Vec<vk::DescriptorSetLayout>,
    descriptors: Descriptors,
    /// How to overlap the copies from host memory. Empty if there are none, or no copy queue.
    actions: Vec<Action>,
}

impl VulkanExecutable {
    pub fn new(
        context: Arc<Context>,
        queue: Arc<Queue>,
        uploader: Arc<Uploader>,
        plan: &Plan,
        compiled: Compiled<Pipeline>,
        uniforms: Option<Arc<DeviceBuffer>>,
    ) -> Self {
        let launches = &compiled.launches;
        let mut written = vec![false; plan.slots.len() + compiled.scratch.len()];
        let mut descriptors = Descriptors { sets: launches.len() as u32, buffers: 0 };
        for binding in launches.iter().flat_map(|launch| &launch.dispatch.bindings) {
            written[binding.slot] |= binding.writes;
            descriptors.buffers += 1;
        }
        let set_layouts = launches.iter().map(|launch| launch.pipeline.set_layout).collect();
        let compiled = Arc::new(compiled);
        let overlaps = context.features.timelines && !plan.transfers.is_empty();
        let actions = if overlaps { plan.actions() } else { Vec::new() };
        Self {
            context,
            queue,
            uploader,
            compiled,
            uniforms,
            written,
            set_layouts,
            descriptors,
            actions,
        }
    }

    /// The buffer of each slot, and then the uniforms.
    fn natives(&self, buffers: &[Buffer]) -> BackendResult<Vec<Arc<DeviceBuffer>>> {
        let slots = buffers.iter().map(|buffer| DeviceBuffer::of(buffer).cloned());
        slots.chain(self.uniforms.clone().map(Ok)).collect()
    }

    /// Records some launches, each with a new descriptor set.
    ///
    /// # Safety
    /// `commands` must be recording. The pipelines and `buffers` must live until it has finished.
    unsafe fn encode<'a>(
        &self,
        commands: &mut Commands,
        launches: impl Iterator<Item = (&'a Launch<Pipeline>, vk::DescriptorSet)>,
        buffers: &[Arc<DeviceBuffer>],
        arguments: &[Constant],
    ) {
        let (device, raw, point) = (&self.context, commands.raw, vk::PipelineBindPoint::COMPUTE);
        let mut bound = vk::Pipeline::null();
        for (launch, set) in launches {
            let Launch { pipeline, dispatch, uniform_offset } = launch;
            self.fill(set, launch, buffers);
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
                if uniform_offset.is_none() && !dispatch.params.is_empty() {
                    let stage = vk::ShaderStageFlags::COMPUTE;
                    let params = dispatch.params_for(arguments);
                    device.cmd_push_constants(raw, pipeline.layout, stage, 0, &params);
                }
                match dispatch.workgroups {
                    Grid::Direct([x, y, z]) => device.cmd_dispatch(raw, x, y, z),
                    Grid::Indirect { slot, offset } => {
                        commands.barrier(Barrier::Indirect);
                        device.cmd_dispatch_indirect(raw, buffers[slot].raw, offset);
                        commands.barrier(Barrier::Indirect);
                    }
                }
            }
        }
    }

    /// Records the run in parts that the two queues take in turn, and gives the copies' commands.
    ///
    /// # Safety
    /// As for [`encode`](Self::encode).
    unsafe fn encode_overlapped(
        &self,
        kernels: &mut Commands,
        sets: Vec<vk::DescriptorSet>,
        buffers: &[Arc<DeviceBuffer>],
        arguments: &[Constant],
    ) -> BackendResult<(Vec<Part>, Commands)> {
        let mut copies = Commands::new(self.context.clone(), QueueRole::Copies)?;
        let mut launches = self.compiled.launches.iter().zip(sets).peekable();
        let (mut parts, mut awaits, mut has_kernels) = (Vec::new(), 0, false);
        // SAFETY: Both command buffers are recording, and the plan keeps each copy inside its slots.
        // A part ends with a barrier, which stands for any that a replaced dispatch had.
        unsafe {
            copies.begin(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
            for &action in &self.actions {
                if !matches!(action, Action::Run(_)) && std::mem::take(&mut has_kernels) {
                    parts.push(Part::Kernels { commands: kernels.cut()?, awaits });
                }
                match action {
                    Action::Run(step) => {
                        let due = || launches.next_if(|(launch, _)| launch.dispatch.step <= step);
                        let own = std::iter::from_fn(due);
                        self.encode(
                            kernels,
                            own.filter(|(l, _)| l.dispatch.step == step),
                            buffers,
                            arguments,
                        );
                        has_kernels = true;
                    }
                    Action::Start(transfer) => {
                        let (src_offset, size) = (transfer.offset, transfer.bytes);
                        let range = vk::BufferCopy { src_offset, dst_offset: 0, size };
                        copies.copy(
                            buffers[transfer.source].raw,
                            buffers[transfer.target].raw,
                            range,
                        );
                        parts.push(Part::Copy(copies.cut()?));
                    }
                    Action::Await(count) => awaits = count as u64,
                }
            }
            parts.push(Part::Kernels { commands: kernels.cut()?, awaits });
        }
        Ok((parts, copies))
    }

    fn write_uniforms(&self, bytes: &[u8]) -> BackendResult<()> {
        self.uniforms.iter().try_for_each(|own| self.uploader.write(&self.queue, own, 0, bytes))
    }

    fn queue_run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        if !self.actions.is_empty() {
            return self.record_run(buffers, arguments)?.replay();
        }
        let buffers = self.natives(buffers)?;
        let written = self.written.iter().copied().chain([false]);
        let mut encoder = self.queue.encoder()?;
        let commands = encoder.access(buffers.iter().zip(written))?;
        let sets = commands.descriptor_sets(&self.set_layouts, self.descriptors)?;
        // SAFETY: The commands are recording, and the batch holds the buffers and the pipelines.
        unsafe {
            self.encode(commands, self.compiled.launches.iter().zip(sets), &buffers, arguments)
        };
        encoder.hold(self.compiled.clone());
        encoder.added(self.compiled.launches.len(), self.compiled.bytes)
    }

    fn record_run(
        &self,
        buffers: &[Buffer],
        arguments: &[Constant],
    ) -> BackendResult<Box<dyn Recording>> {
        let buffers = self.natives(buffers)?;
        let mut kernels = Commands::new(self.context.clone(), QueueRole::Main)?;
        // SAFETY: The commands are new, and `Recorded` keeps them with their buffers and pipelines.
        let (parts, copies) = unsafe {
            kernels.begin(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
            let sets = kernels.descriptor_sets(&self.set_layouts, self.descriptors)?;
            if self.actions.is_empty() {
                self.encode(
                    &mut kernels,
                    self.compiled.launches.iter().zip(sets),
                    &buffers,
                    arguments,
                );
                (vec![Part::Kernels { commands: kernels.cut()?, awaits: 0 }], None)
            } else {
                let (parts, copies) =
                    self.encode_overlapped(&mut kernels, sets, &buffers, arguments)?;
                (parts, Some(copies))
            }
        };
        let (_commands, _pipelines) = ((kernels, copies), self.compiled.clone());
        let recorded = Arc::new(Recorded { parts, _commands, buffers, _pipelines });
        Ok(Box::new(VulkanRecording { queue: self.queue.clone(), recorded }))
    }

    fn time_run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        let (buffers, launches) = (self.natives(buffers)?, &self.compiled.launches);
        let clock = Arc::new(Timestamps::new(&self.context, launches.len() + 1)?);
        let mut commands = Commands::new(self.context.clone(), QueueRole::Main)?;
        // SAFETY: The commands are new, and the queue holds them with all that they use.
        unsafe {
            commands.begin(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
            let sets = commands.descriptor_sets(&self.set_layouts, self.descriptors)?;
            clock.write(&mut commands, 0);
            for (at, launch) in launches.iter().zip(sets).enumerate() {
                self.encode(&mut commands, [launch].into_iter(), &buffers, arguments);
                clock.write(&mut commands, at + 1);
            }
            let parts = [Part::Kernels { commands: commands.cut()?, awaits: 0 }];
            let held = (commands, buffers.clone(), self.compiled.clone(), clock.clone());
            self.queue.encoder()?.replay(&parts, &buffers, Arc::new(held))?;
        }
        self.queue.wait()?;
        let times = clock.read()?;
        Ok(launches.iter().zip(times.windows(2)).map(Launch::timing).collect())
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
            let part = binding.range.as_ref().map(|part| (part.start, part.end - part.start));
            let (offset, range) = part.unwrap_or((0, vk::WHOLE_SIZE));
            (
                vk::DescriptorType::STORAGE_BUFFER,
                [vk::DescriptorBufferInfo { buffer, offset, range }],
            )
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

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        let write = |bytes: &[u8]| self.write_uniforms(bytes);
        self.compiled.with_arguments(arguments, write, || self.queue_run(buffers, arguments))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        self.record_run(buffers, &[])
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        let write = |bytes: &[u8]| self.write_uniforms(bytes);
        self.compiled.with_arguments(arguments, write, || self.time_run(buffers, arguments))
    }
}

struct VulkanRecording {
    queue: Arc<Queue>,
    recorded: Arc<Recorded>,
}

/// The part of a recording that a batch holds, which must not hold the queue in turn.
struct Recorded {
    parts: Vec<Part>,
    _commands: (Commands, Option<Commands>),
    buffers: Vec<Arc<DeviceBuffer>>,
    _pipelines: Arc<Compiled<Pipeline>>,
}

impl Recording for VulkanRecording {
    fn replay(&self) -> BackendResult<()> {
        let Recorded { parts, buffers, .. } = &*self.recorded;
        // SAFETY: `record` ended the parts, allowed simultaneous use, and kept what they use.
        unsafe { self.queue.encoder()?.replay(parts, buffers, self.recorded.clone()) }
    }
}
