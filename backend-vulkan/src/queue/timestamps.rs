//! Readings of the device's clock between commands.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use heapwise_backend::{BackendError, BackendResult};
use heapwise_shaders::host::elapsed;
use heapwise_vulkan_memory::During;

use super::Commands;
use crate::device::Context;

/// A pool of timestamps, which the queue must hold while commands that write them are in flight.
pub struct Timestamps {
    context: Arc<Context>,
    raw: vk::QueryPool,
    count: u32,
    valid_bits: u32,
}

impl Timestamps {
    pub fn new(context: &Arc<Context>, count: usize) -> BackendResult<Self> {
        let (adapter, count) = (&context.adapter, count as u32);
        // SAFETY: The physical device comes from this instance.
        let families = unsafe {
            adapter.instance.raw.get_physical_device_queue_family_properties(adapter.raw)
        };
        let valid_bits = families[adapter.queues.main.family as usize].timestamp_valid_bits;
        if valid_bits == 0 {
            return Err(BackendError::no_timestamps());
        }
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP);
        // SAFETY: The count is positive.
        let raw = unsafe { context.create_query_pool(&info.query_count(count), None) }
            .during("vkCreateQueryPool")?;
        Ok(Self { context: context.clone(), raw, count, valid_bits })
    }

    /// Records a reading for when all earlier commands have finished. Index 0 comes first.
    ///
    /// # Safety
    /// `commands` must be recording for the main queue, and each index must be used once.
    pub unsafe fn write(&self, commands: &mut Commands, index: usize) {
        let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
        // SAFETY: The commands are recording, and each query is reset before it is written.
        unsafe {
            if index == 0 {
                self.context.cmd_reset_query_pool(commands.raw, self.raw, 0, self.count);
            }
            self.context.cmd_write_timestamp(commands.raw, stage, self.raw, index as u32);
        }
    }

    /// The time of each reading since the first. They must all have been made.
    pub fn read(&self) -> BackendResult<Vec<Duration>> {
        let mut ticks = vec![0u64; self.count as usize];
        let flags = vk::QueryResultFlags::TYPE_64;
        // SAFETY: The pool has as many queries as there are words.
        unsafe { self.context.get_query_pool_results(self.raw, 0, &mut ticks, flags) }
            .during("vkGetQueryPoolResults")?;
        let period = self.context.adapter.properties.limits.timestamp_period;
        Ok(elapsed(&ticks, period, self.valid_bits))
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        // SAFETY: The queue holds the pool until its commands have finished.
        unsafe { self.context.destroy_query_pool(self.raw, None) };
    }
}
