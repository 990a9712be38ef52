//! The copy queue: a second queue, whose copies run beside the main queue's kernels.
//!
//! Each queue counts its submissions on a semaphore that the other waits for. Every batch ends on
//! the main queue, behind all its copies, so one fence still tells when the batch has finished.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use heapwise_backend::BackendResult;
use heapwise_vulkan_memory::During;

use crate::device::Context;

/// One submission of a recorded run.
#[derive(Clone, Copy)]
pub enum Part {
    /// Kernels, which start once this many of the run's copies have finished.
    Kernels { commands: vk::CommandBuffer, awaits: u64 },
    /// A copy, which starts once all the kernels before it have finished.
    Copy(vk::CommandBuffer),
}

/// A queue, and the count of its submissions.
struct Counted {
    queue: vk::Queue,
    semaphore: vk::Semaphore,
    submitted: u64,
}

/// Both queues. Whoever submits through it holds the lock of the batches.
pub struct CopyQueue {
    context: Arc<Context>,
    main: Counted,
    copies: Counted,
}

impl CopyQueue {
    /// `None` if the device's semaphores cannot count.
    pub fn new(context: &Arc<Context>) -> BackendResult<Option<Self>> {
        if !context.features.timelines {
            return Ok(None);
        }
        let queues = context.adapter.queues;
        let [main, copies] = [queues.main, queues.copies].map(|id| Counted {
            // SAFETY: The device was opened with both queues.
            queue: unsafe { context.get_device_queue(id.family, id.index) },
            semaphore: vk::Semaphore::null(),
            submitted: 0,
        });
        let mut copy_queue = Self { context: context.clone(), main, copies };
        for counted in [&mut copy_queue.main, &mut copy_queue.copies] {
            let mut kind =
                vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
            // SAFETY: The device was opened with timeline semaphores.
            counted.semaphore =
                unsafe { context.create_semaphore(&info, None) }.during("vkCreateSemaphore")?;
        }
        Ok(Some(copy_queue))
    }

    /// Submits uploads, which wait for nothing, and holds the main queue's later work behind them.
    ///
    /// # Safety
    /// The commands must be executable, and live with all that they use until a fence that is
    /// submitted later on the main queue has been signalled.
    pub unsafe fn upload(&mut self, commands: vk::CommandBuffer) -> VkResult<()> {
        let Self { context, main, copies } = self;
        // SAFETY: The caller answers for the commands.
        unsafe {
            copies.submit(context, &[commands], main.semaphore, 0)?;
            main.submit(context, &[], copies.semaphore, copies.submitted)
        }
    }

    /// Submits a recorded run behind all earlier work.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload). The last part must be kernels that await every copy.
    pub unsafe fn run(&mut self, earlier: &[vk::CommandBuffer], parts: &[Part]) -> VkResult<()> {
        let Self { context, main, copies } = self;
        let before = copies.submitted;
        // SAFETY: The caller answers for the commands. Each wait is for a submission that has been
        // made, so the two may even be one queue.
        unsafe {
            main.submit(context, earlier, copies.semaphore, before)?;
            parts.iter().try_for_each(|&part| match part {
                Part::Kernels { commands, awaits } => {
                    main.submit(context, &[commands], copies.semaphore, before + awaits)
                }
                Part::Copy(commands) => {
                    copies.submit(context, &[commands], main.semaphore, main.submitted)
                }
            })
        }
    }
}

impl Counted {
    /// Submits commands that start, like all after them, once `other` has counted to `count`.
    ///
    /// # Safety
    /// No other thread may be using the queue, and the commands must be executable on it.
    unsafe fn submit(
        &mut self,
        context: &Context,
        commands: &[vk::CommandBuffer],
        other: vk::Semaphore,
        count: u64,
    ) -> VkResult<()> {
        let (waits, counts) = ([other], [count]);
        let (signals, next) = ([self.semaphore], [self.submitted + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&counts)
            .signal_semaphore_values(&next);
        let work = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::ALL_COMMANDS])
            .command_buffers(commands)
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: The caller answers for the queue and the commands, and the count only rises.
        unsafe { context.queue_submit(self.queue, &[work], vk::Fence::null()) }?;
        self.submitted += 1;
        Ok(())
    }
}

impl Drop for CopyQueue {
    fn drop(&mut self) {
        // SAFETY: The copy queue goes with the main one, which nothing else uses by then. When the waits
        // return, even with the device lost, no semaphore is in use.
        unsafe {
            let both = [&self.copies, &self.main];
            both.iter().for_each(|counted| _ = self.context.queue_wait_idle(counted.queue));
            both.iter().for_each(|counted| self.context.destroy_semaphore(counted.semaphore, None));
        }
    }
}
