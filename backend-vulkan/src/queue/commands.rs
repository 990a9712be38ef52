//! A command buffer, with the pools that its commands and descriptor sets come from.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use heapwise_core::backend::BackendResult;

use crate::device::Context;
use crate::error::During;

/// What a barrier orders.
#[derive(Clone, Copy)]
pub enum Barrier {
    /// Earlier dispatches before later dispatches.
    Compute,
    /// Earlier dispatches and copies before later ones.
    Device,
    /// Earlier dispatches and copies before later ones, and before the host's reads and writes.
    Host,
}

/// A number of descriptor sets, each with at most one uniform buffer, and of their storage buffers.
#[derive(Clone, Copy, Default)]
pub struct Descriptors {
    pub sets: u32,
    pub buffers: u32,
}

/// The least size of a descriptor pool, which is enough for a batch of small plans.
const POOL: Descriptors = Descriptors { sets: 64, buffers: 512 };

/// One command buffer. Each ends with a barrier, so none needs one to follow another.
pub struct Commands {
    pub context: Arc<Context>,
    pub raw: vk::CommandBuffer,
    pool: vk::CommandPool,
    descriptor_pools: Vec<DescriptorPool>,
}

struct DescriptorPool {
    raw: vk::DescriptorPool,
    size: Descriptors,
    left: Descriptors,
}

impl Commands {
    pub fn new(context: Arc<Context>) -> BackendResult<Self> {
        let info =
            vk::CommandPoolCreateInfo::default().queue_family_index(context.adapter.queue_family);
        // SAFETY: The device was opened with this queue family.
        let pool =
            unsafe { context.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut commands =
            Self { context, raw: vk::CommandBuffer::null(), pool, descriptor_pools: Vec::new() };
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        // SAFETY: No other thread knows the pool.
        commands.raw = unsafe { commands.context.allocate_command_buffers(&info) }
            .during("vkAllocateCommandBuffers")?[0];
        Ok(commands)
    }

    /// Forgets the commands and descriptor sets, and starts to record.
    ///
    /// # Safety
    /// The earlier commands must not be in flight.
    pub unsafe fn begin(&mut self, usage: vk::CommandBufferUsageFlags) -> BackendResult<()> {
        let device = &self.context;
        let info = vk::CommandBufferBeginInfo::default().flags(usage);
        // SAFETY: `&mut self` excludes other users of the pools, and the device is done with them.
        unsafe {
            for pool in
                self.descriptor_pools.iter_mut().filter(|pool| pool.left.sets < pool.size.sets)
            {
                device
                    .reset_descriptor_pool(pool.raw, Default::default())
                    .during("vkResetDescriptorPool")?;
                pool.left = pool.size;
            }
            device
                .reset_command_pool(self.pool, Default::default())
                .during("vkResetCommandPool")?;
            device.begin_command_buffer(self.raw, &info).during("vkBeginCommandBuffer")
        }
    }

    /// Makes the commands ready to submit.
    ///
    /// # Safety
    /// The buffer must be recording.
    pub unsafe fn end(&mut self) -> VkResult<()> {
        // SAFETY: The buffer is recording, and `&mut self` excludes other users of its pool.
        unsafe {
            self.barrier(Barrier::Host);
            self.context.end_command_buffer(self.raw)
        }
    }

    /// Records one global memory barrier, which costs less than a list of buffers.
    ///
    /// # Safety
    /// The buffer must be recording.
    pub unsafe fn barrier(&mut self, barrier: Barrier) {
        let compute = (Stage::COMPUTE_SHADER, Access::SHADER_READ | Access::SHADER_WRITE);
        let device = (
            compute.0 | Stage::TRANSFER,
            compute.1 | Access::UNIFORM_READ | Access::TRANSFER_READ | Access::TRANSFER_WRITE,
        );
        let host = (device.0 | Stage::HOST, device.1 | Access::HOST_READ | Access::HOST_WRITE);
        let (before, after) = match barrier {
            Barrier::Compute => (compute, compute),
            Barrier::Device => (device, device),
            Barrier::Host => (device, host),
        };
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(before.1 & (Access::SHADER_WRITE | Access::TRANSFER_WRITE))
            .dst_access_mask(after.1)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: The buffer is recording, and a compute queue has all of these stages.
        unsafe {
            self.context.cmd_pipeline_barrier(self.raw, before.0, after.0, flags, &memory, &[], &[])
        };
    }

    /// Makes a descriptor set for each layout. They last until the next [`begin`](Self::begin).
    pub fn descriptor_sets(
        &mut self,
        layouts: &[vk::DescriptorSetLayout],
        needed: Descriptors,
    ) -> BackendResult<Vec<vk::DescriptorSet>> {
        if layouts.is_empty() {
            return Ok(Vec::new());
        }
        let fits = |pool: &DescriptorPool| {
            pool.left.sets >= needed.sets && pool.left.buffers >= needed.buffers
        };
        let index = match self.descriptor_pools.iter().position(fits) {
            Some(index) => index,
            None => self.add_descriptor_pool(needed)?,
        };
        let pool = &mut self.descriptor_pools[index];
        pool.left.sets -= needed.sets;
        pool.left.buffers -= needed.buffers;
        let info =
            vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool.raw).set_layouts(layouts);
        // SAFETY: The pool has room, and `&mut self` excludes its other users.
        unsafe { self.context.allocate_descriptor_sets(&info) }.during("vkAllocateDescriptorSets")
    }

    fn add_descriptor_pool(&mut self, needed: Descriptors) -> BackendResult<usize> {
        // Powers of two keep the pools few when plans of many sizes pass through.
        let size = Descriptors {
            sets: needed.sets.max(POOL.sets).next_power_of_two(),
            buffers: needed.buffers.max(POOL.buffers).next_power_of_two(),
        };
        let sizes = [
            (vk::DescriptorType::STORAGE_BUFFER, size.buffers),
            (vk::DescriptorType::UNIFORM_BUFFER, size.sets),
        ]
        .map(|(ty, descriptor_count)| vk::DescriptorPoolSize { ty, descriptor_count });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(size.sets).pool_sizes(&sizes);
        // SAFETY: Every count is positive.
        let raw = unsafe { self.context.create_descriptor_pool(&info, None) }
            .during("vkCreateDescriptorPool")?;
        self.descriptor_pools.push(DescriptorPool { raw, size, left: size });
        Ok(self.descriptor_pools.len() - 1)
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // SAFETY: The queue holds commands until they have finished.
        unsafe {
            self.context.destroy_command_pool(self.pool, None);
            for pool in &self.descriptor_pools {
                self.context.destroy_descriptor_pool(pool.raw, None);
            }
        }
    }
}
