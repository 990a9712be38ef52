//! A command buffer, with the pools that its commands and descriptor sets come from.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use heapwise_backend::BackendResult;
use heapwise_vulkan_memory::During;

use crate::device::Context;

/// What a barrier orders.
#[derive(Clone, Copy)]
pub enum Barrier {
    /// Earlier dispatches before later dispatches.
    Compute,
    /// The same, and the reads of the sizes of indirect ones.
    Indirect,
    /// Earlier dispatches and copies before later ones.
    Device,
    /// Earlier dispatches and copies before later ones, and before the host's reads and writes.
    Host,
    /// Earlier copies before later ones and before the host, which a copy engine can order.
    Copies,
}

/// A number of descriptor sets, each with at most one uniform buffer, and of their storage buffers.
#[derive(Clone, Copy, Default)]
pub struct Descriptors {
    pub sets: u32,
    pub buffers: u32,
}

/// The least size of a descriptor pool, which is enough for a batch of small plans.
const POOL: Descriptors = Descriptors { sets: 64, buffers: 512 };

/// The queue that commands are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueRole {
    Main,
    Copies,
}

/// A command buffer. Each ends with a barrier, so none needs one to follow another on its queue.
pub struct Commands {
    pub context: Arc<Context>,
    pub raw: vk::CommandBuffer,
    role: QueueRole,
    pool: vk::CommandPool,
    descriptor_pools: Vec<DescriptorPool>,
}

struct DescriptorPool {
    raw: vk::DescriptorPool,
    size: Descriptors,
    left: Descriptors,
}

impl Commands {
    pub fn new(context: Arc<Context>, role: QueueRole) -> BackendResult<Self> {
        let queues = context.adapter.queues;
        let queue = if role == QueueRole::Main { queues.main } else { queues.copies };
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(queue.family);
        // SAFETY: The device was opened with this queue family.
        let pool =
            unsafe { context.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let raw = vk::CommandBuffer::null();
        let mut commands = Self { context, raw, role, pool, descriptor_pools: Vec::new() };
        commands.raw = commands.allocate()?;
        Ok(commands)
    }

    fn allocate(&mut self) -> BackendResult<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        // SAFETY: `&mut self` excludes other users of the pool.
        let made = unsafe { self.context.allocate_command_buffers(&info) };
        Ok(made.during("vkAllocateCommandBuffers")?[0])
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
            self.barrier(if self.role == QueueRole::Main {
                Barrier::Host
            } else {
                Barrier::Copies
            });
            self.context.end_command_buffer(self.raw)
        }
    }

    /// Ends the command buffer and gives it, and begins another from the same pools. Both allow
    /// simultaneous use, and last as long as `self`.
    ///
    /// # Safety
    /// The buffer must be recording.
    pub unsafe fn cut(&mut self) -> BackendResult<vk::CommandBuffer> {
        // SAFETY: The buffer is recording.
        unsafe { self.end() }.during("vkEndCommandBuffer")?;
        let next = self.allocate()?;
        let usage = vk::CommandBufferUsageFlags::SIMULTANEOUS_USE;
        let info = vk::CommandBufferBeginInfo::default().flags(usage);
        // SAFETY: The buffer is new, and `&mut self` excludes other users of its pool.
        unsafe { self.context.begin_command_buffer(next, &info) }.during("vkBeginCommandBuffer")?;
        Ok(std::mem::replace(&mut self.raw, next))
    }

    /// Records a copy between two buffers.
    ///
    /// # Safety
    /// The buffer must be recording. The ranges must be inside the buffers, which must live until
    /// the copy has finished.
    pub unsafe fn copy(&mut self, source: vk::Buffer, target: vk::Buffer, range: vk::BufferCopy) {
        // SAFETY: The caller answers for it.
        unsafe { self.context.cmd_copy_buffer(self.raw, source, target, &[range]) };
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
        let indirect =
            (compute.0 | Stage::DRAW_INDIRECT, compute.1 | Access::INDIRECT_COMMAND_READ);
        let copies = (Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
        let host_access = Access::HOST_READ | Access::HOST_WRITE;
        let host = (device.0 | Stage::HOST, device.1 | host_access);
        let (before, after) = match barrier {
            Barrier::Compute => (compute, compute),
            Barrier::Indirect => (indirect, indirect),
            Barrier::Device => (device, device),
            Barrier::Host => (device, host),
            Barrier::Copies => (copies, (copies.0 | Stage::HOST, copies.1 | host_access)),
        };
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(before.1 & (Access::SHADER_WRITE | Access::TRANSFER_WRITE))
            .dst_access_mask(after.1)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: The buffer is recording, and the copy queue is given only its own stages.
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
