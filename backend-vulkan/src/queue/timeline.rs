//! Submits numbered batches, and tells which have finished.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use ash::prelude::VkResult;
use ash::vk;
use heapwise_backend::{BackendError, BackendResult};
use heapwise_shaders::host::MAX_IN_FLIGHT;
use heapwise_vulkan_memory::During;
use parking_lot::RwLock;

use crate::device::Context;

/// The device's queue, with a fence for each batch in flight.
pub struct Timeline {
    context: Arc<Context>,
    queue: vk::Queue,
    /// Any thread may wait for a fence under the read lock; reusing it takes the write lock.
    fences: Vec<RwLock<Fence>>,
    finished: AtomicU64,
    lost: OnceLock<String>,
}

struct Fence {
    raw: vk::Fence,
    batch: u64,
}

impl Timeline {
    pub fn new(context: Arc<Context>) -> BackendResult<Self> {
        let main = context.adapter.queues.main;
        // SAFETY: The device was opened with this queue.
        let queue = unsafe { context.get_device_queue(main.family, main.index) };
        let (finished, lost) = Default::default();
        let mut timeline = Self { context, queue, fences: Vec::new(), finished, lost };
        let info = vk::FenceCreateInfo::default().flags(vk::FenceCreateFlags::SIGNALED);
        for _ in 0..MAX_IN_FLIGHT {
            // SAFETY: The call has no preconditions.
            let raw =
                unsafe { timeline.context.create_fence(&info, None) }.during("vkCreateFence")?;
            timeline.fences.push(RwLock::new(Fence { raw, batch: 0 }));
        }
        Ok(timeline)
    }

    /// Fails if the device has been lost.
    pub fn check(&self) -> BackendResult<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(BackendError::Lost(reason.clone())))
    }

    /// Loses the device if a call failed that queued work depends on, since every later result
    /// could be wrong.
    pub fn require<T>(&self, result: VkResult<T>, call: &str) -> BackendResult<T> {
        result.map_err(|code| {
            BackendError::Lost(self.lost.get_or_init(|| format!("{call} gave {code:?}")).clone())
        })
    }

    /// The last batch that is known to have finished.
    pub fn finished(&self) -> u64 {
        self.finished.load(Ordering::Acquire)
    }

    /// Submits the next batch.
    ///
    /// # Safety
    /// One thread at a time may call this. The command buffers must be executable, and they and
    /// all that they use must live until the batch has finished.
    pub unsafe fn submit(&self, batch: u64, commands: &[vk::CommandBuffer]) -> BackendResult<()> {
        let mut fence = self.fence(batch).write();
        let work = [vk::SubmitInfo::default().command_buffers(commands)];
        // SAFETY: The lock gives this thread the fence, which is idle once it has been waited for.
        // The caller answers for the queue and the commands.
        let submitted = unsafe {
            self.context
                .wait_for_fences(&[fence.raw], true, u64::MAX)
                .and_then(|()| self.context.reset_fences(&[fence.raw]))
                .and_then(|()| self.context.queue_submit(self.queue, &work, fence.raw))
        };
        self.require(submitted, "vkQueueSubmit")?;
        fence.batch = batch;
        Ok(())
    }

    /// Blocks until a submitted batch has finished.
    pub fn wait(&self, batch: u64) -> BackendResult<()> {
        self.wait_at_most(batch, u64::MAX).map(drop)
    }

    /// Whether a submitted batch has finished.
    pub fn poll(&self, batch: u64) -> BackendResult<bool> {
        self.wait_at_most(batch, 0)
    }

    fn wait_at_most(&self, batch: u64, nanoseconds: u64) -> BackendResult<bool> {
        if batch <= self.finished() {
            return self.check().map(|()| true);
        }
        let fence = self.fence(batch).read();
        // Checked under the lock: after a failed submission, the fence would never be signalled.
        self.check()?;
        // A fence passes to a later batch only when its own has finished.
        if fence.batch == batch {
            // SAFETY: The read lock keeps the fence from being reset.
            match unsafe { self.context.wait_for_fences(&[fence.raw], true, nanoseconds) } {
                Err(vk::Result::TIMEOUT) if nanoseconds == 0 => return Ok(false),
                result => self.require(result, "vkWaitForFences")?,
            }
        }
        self.finished.fetch_max(batch, Ordering::AcqRel);
        Ok(true)
    }

    fn fence(&self, batch: u64) -> &RwLock<Fence> {
        &self.fences[batch as usize % MAX_IN_FLIGHT]
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: `&mut self` excludes other users of the queue. When the wait returns, even with
        // the device lost, no fence is in use.
        unsafe {
            let _ = self.context.queue_wait_idle(self.queue);
            for fence in &mut self.fences {
                self.context.destroy_fence(fence.get_mut().raw, None);
            }
        }
    }
}
