//! Encodes a plan's dispatches. wgpu cannot submit commands twice, so a replay encodes them again
//! from bind groups that were made once.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use heapwise_backend::{
    BackendError, BackendResult, Buffer, Constant, Executable, Recording, Timing,
};
use heapwise_shaders::Grid;
use heapwise_shaders::host::{Compiled, Launch, elapsed};
use parking_lot::Mutex;

use crate::memory::{self, DeviceBuffer};
use crate::pipeline::Pipeline;
use crate::queue::{Batch, Queue};
use crate::timestamps::{MAX_PASSES, around_passes};

/// The most bind groups that an executable keeps for runs that may come again.
const CACHED_GROUPS: usize = 256;

/// The bind group of each launch.
type Groups = Arc<[wgpu::BindGroup]>;

/// A plan that is ready to run.
pub struct WgpuExecutable {
    queue: Arc<Queue>,
    compiled: Arc<Compiled<Pipeline>>,
    /// Holds the parameters that are not immediates.
    uniforms: Option<Arc<DeviceBuffer>>,
    /// By the ids of their buffers, whose memory they do not keep.
    groups: Mutex<HashMap<Vec<u64>, Groups>>,
}

impl WgpuExecutable {
    pub fn new(
        queue: Arc<Queue>,
        compiled: Compiled<Pipeline>,
        uniforms: Option<Arc<DeviceBuffer>>,
    ) -> Self {
        Self { queue, compiled: Arc::new(compiled), uniforms, groups: Mutex::default() }
    }

    /// Binds the plan to `buffers`, with the bind groups that `groups` finds or makes for them.
    fn bind(
        &self,
        buffers: &[Buffer],
        groups: impl FnOnce(&Self, &[Arc<DeviceBuffer>]) -> BackendResult<Groups>,
    ) -> BackendResult<Bound> {
        let slots = buffers.iter().map(|buffer| DeviceBuffer::of(buffer).cloned());
        let buffers =
            slots.chain(self.uniforms.clone().map(Ok)).collect::<BackendResult<Vec<_>>>()?;
        Ok(Bound {
            groups: groups(self, &buffers)?,
            buffers: Arc::new(buffers),
            queue: self.queue.clone(),
            compiled: self.compiled.clone(),
        })
    }

    fn with_arguments<T>(
        &self,
        arguments: &[Constant],
        queue: impl FnOnce() -> BackendResult<T>,
    ) -> BackendResult<T> {
        let write = |bytes: &[u8]| {
            self.uniforms.iter().try_for_each(|own| memory::write(&self.queue, own, 0, bytes))
        };
        self.compiled.with_arguments(arguments, write, queue)
    }

    fn cached_groups(&self, buffers: &[Arc<DeviceBuffer>]) -> BackendResult<Groups> {
        let ids: Vec<_> = buffers.iter().map(|buffer| buffer.id).collect();
        let mut cache = self.groups.lock();
        if let Some(groups) = cache.get(&ids) {
            return Ok(groups.clone());
        }
        let groups = self.new_groups(buffers)?;
        if cache.len() * groups.len() >= CACHED_GROUPS {
            cache.clear();
        }
        cache.insert(ids, groups.clone());
        Ok(groups)
    }

    fn new_groups(&self, buffers: &[Arc<DeviceBuffer>]) -> BackendResult<Groups> {
        let group = |device: &wgpu::Device, launch: &Launch<Pipeline>| {
            let bindings = launch.dispatch.bindings.iter();
            let storage = bindings.map(|binding| {
                let buffer = buffers[binding.slot].for_device();
                let Some(part) = &binding.range else { return buffer.as_entire_binding() };
                let (offset, size) = (part.start, NonZeroU64::new(part.end - part.start));
                wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size })
            });
            let params =
                launch.uniform_offset.zip(self.uniforms.as_ref()).map(|(offset, uniforms)| {
                    let size = NonZeroU64::new(launch.dispatch.params.len() as u64);
                    wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                        buffer: uniforms.for_device(),
                        offset,
                        size,
                    })
                });
            let entries: Vec<_> = (0..)
                .zip(storage.chain(params))
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let layout = &launch.pipeline.layout;
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            })
        };
        let launches = self.compiled.launches.iter();
        self.queue.gpu.make(|device| launches.map(|launch| group(device, launch)).collect())
    }
}

impl Executable for WgpuExecutable {
    fn scratch(&self) -> &[u64] {
        &self.compiled.scratch
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        let bound = self.bind(buffers, Self::cached_groups)?;
        self.with_arguments(arguments, || bound.encode(arguments)?.submit_if_due())
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        Ok(Box::new(self.bind(buffers, Self::new_groups)?))
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        let period = self.queue.gpu.timestamp_period().ok_or_else(BackendError::no_timestamps)?;
        let (bound, launches) = (self.bind(buffers, Self::cached_groups)?, &self.compiled.launches);
        let mut ticks = Vec::new();
        for first in (0..launches.len()).step_by(MAX_PASSES) {
            let passes = MAX_PASSES.min(launches.len() - first);
            let dispatch =
                |at, pass: &mut wgpu::ComputePass<'_>| bound.dispatch(first + at, pass, arguments);
            ticks.extend(
                self.with_arguments(arguments, || around_passes(&self.queue, passes, dispatch))?,
            );
        }
        let times = elapsed(&ticks, period, u64::BITS);
        Ok(launches.iter().zip(times.chunks(2)).map(Launch::timing).collect())
    }
}

/// A plan with its buffers.
struct Bound {
    groups: Groups,
    buffers: Arc<Vec<Arc<DeviceBuffer>>>,
    compiled: Arc<Compiled<Pipeline>>,
    queue: Arc<Queue>,
}

impl Bound {
    /// Adds the dispatches to the open batch. wgpu places the barriers.
    fn encode(&self, arguments: &[Constant]) -> BackendResult<Batch<'_>> {
        let Compiled { launches, bytes, .. } = &*self.compiled;
        let mut batch = self.queue.batch()?;
        let pass = batch.pass(self.buffers.clone(), launches.len(), *bytes);
        (0..launches.len()).for_each(|at| self.dispatch(at, pass, arguments));
        Ok(batch)
    }

    fn dispatch(&self, at: usize, pass: &mut wgpu::ComputePass<'_>, arguments: &[Constant]) {
        let launch = &self.compiled.launches[at];
        pass.set_pipeline(&launch.pipeline.raw);
        pass.set_bind_group(0, &self.groups[at], &[]);
        if launch.uniform_offset.is_none() && !launch.dispatch.params.is_empty() {
            pass.set_immediates(0, &launch.dispatch.params_for(arguments));
        }
        match launch.dispatch.workgroups {
            Grid::Direct([x, y, z]) => pass.dispatch_workgroups(x, y, z),
            Grid::Indirect { slot, offset } => {
                pass.dispatch_workgroups_indirect(self.buffers[slot].for_device(), offset);
            }
        }
    }
}

impl Recording for Bound {
    fn replay(&self) -> BackendResult<()> {
        self.encode(&[])?.submit().map(drop)
    }
}
