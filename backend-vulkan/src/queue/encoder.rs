//! Adds commands to the open batch, with a barrier only where they race with earlier ones.

use std::sync::Arc;

use ash::vk;
use heapwise_backend::BackendResult;
use heapwise_shaders::host::{Backlog, MAX_IN_FLIGHT};
use parking_lot::MutexGuard;

use super::copies::CopyQueue;
use super::timeline::Timeline;
use super::{Barrier, Commands, Part, QueueRole};
use crate::device::Context;
use crate::memory::DeviceBuffer;

/// Each batch has room to hold this many objects, so that replays and downloads do not allocate.
const HELD_CAPACITY: usize = 256;

/// A ring of batches, in which batch `n` is at `n % MAX_IN_FLIGHT`.
pub struct Batches {
    // Declared first, since dropping it waits for copies that use the ring.
    copy_queue: Option<CopyQueue>,
    ring: Vec<Batch>,
    /// The batch that takes commands now.
    open: u64,
    /// Whether its command buffer has begun.
    recording: bool,
    /// Whether its uploads have begun.
    uploading: bool,
    backlog: Backlog,
    /// The last batch that has let go of what it held.
    released: u64,
    /// See [`Usage`](super::Usage).
    epoch: u64,
}

struct Batch {
    commands: Commands,
    /// Staged copies on the copy queue, which run before `commands`.
    uploads: Commands,
    held: Vec<Arc<dyn Send + Sync>>,
}

impl Batches {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        let batch = |_| {
            let commands = Commands::new(context.clone(), QueueRole::Main)?;
            let uploads = Commands::new(context.clone(), QueueRole::Copies)?;
            Ok(Batch { commands, uploads, held: Vec::with_capacity(HELD_CAPACITY) })
        };
        let ring = (0..MAX_IN_FLIGHT).map(batch).collect::<BackendResult<_>>()?;
        let (copy_queue, backlog) = (CopyQueue::new(context)?, Backlog::default());
        Ok(Self {
            copy_queue,
            ring,
            open: 1,
            recording: false,
            uploading: false,
            backlog,
            released: 0,
            epoch: 1,
        })
    }

    fn get(&mut self, batch: u64) -> &mut Batch {
        &mut self.ring[batch as usize % MAX_IN_FLIGHT]
    }
}

/// The open batch, locked.
pub struct Encoder<'a> {
    timeline: &'a Timeline,
    batches: MutexGuard<'a, Batches>,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(timeline: &'a Timeline, batches: MutexGuard<'a, Batches>) -> Self {
        Self { timeline, batches }
    }

    /// Gets ready for commands that use these buffers, each with whether it is written. The
    /// command buffer that it gives is recording.
    pub fn access<'b>(
        &mut self,
        buffers: impl Iterator<Item = (&'b Arc<DeviceBuffer>, bool)> + Clone,
    ) -> BackendResult<&mut Commands> {
        if !self.batches.recording {
            self.make_room()?;
            // SAFETY: `make_room` waited for the last batch that used these commands.
            unsafe { self.open().commands.begin(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT) }?;
            self.batches.recording = true;
        }
        let epoch = self.batches.epoch;
        if buffers.clone().any(|(buffer, writes)| buffer.usage.conflicts(epoch, writes)) {
            // SAFETY: The open batch is recording.
            unsafe { self.open().commands.barrier(Barrier::Device) };
            self.batches.epoch += 1;
        }
        for (buffer, writes) in buffers {
            buffer.usage.access(self.batches.epoch, writes);
            if buffer.usage.join(self.batches.open, QueueRole::Main) {
                self.hold(buffer.clone());
            }
        }
        Ok(&mut self.open().commands)
    }

    /// Keeps an object until the commands that follow the last [`access`](Self::access) are done.
    pub fn hold(&mut self, object: Arc<dyn Send + Sync>) {
        self.open().held.push(object);
    }

    /// Counts the commands that were just added, and submits the batch if it is due.
    pub fn added(&mut self, commands: usize, bytes: u64) -> BackendResult<()> {
        self.batches.backlog.add(commands, bytes);
        if self.batches.backlog.is_due() {
            self.submit()?;
        }
        Ok(())
    }

    /// Copies from a staging buffer: on the copy queue, unless the main queue has work on the target
    /// that must come first. The ranges must be inside the buffers.
    pub fn upload(
        &mut self,
        source: &Arc<DeviceBuffer>,
        src_offset: u64,
        target: &Arc<DeviceBuffer>,
        dst_offset: u64,
        size: u64,
    ) -> BackendResult<()> {
        let is_idle = target.usage.last_main_batch() <= self.timeline.finished();
        let commands = match is_idle && self.batches.copy_queue.is_some() {
            true => self.access_on_lane(source, target)?,
            false => self.access([(source, false), (target, true)].into_iter())?,
        };
        let range = vk::BufferCopy { src_offset, dst_offset, size };
        // SAFETY: The commands are recording, and their batch holds both buffers.
        unsafe { commands.copy(source.raw, target.raw, range) };
        self.added(1, size)
    }

    fn access_on_lane(
        &mut self,
        source: &Arc<DeviceBuffer>,
        target: &Arc<DeviceBuffer>,
    ) -> BackendResult<&mut Commands> {
        if !self.batches.uploading {
            self.make_room()?;
            // SAFETY: `make_room` waited for the last batch that used these commands.
            unsafe { self.open().uploads.begin(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT) }?;
            self.batches.uploading = true;
        } else if target.usage.last_batch() == self.batches.open {
            // SAFETY: The uploads are recording.
            unsafe { self.open().uploads.barrier(Barrier::Copies) };
        }
        for buffer in [source, target] {
            if buffer.usage.join(self.batches.open, QueueRole::Copies) {
                self.hold(buffer.clone());
            }
        }
        Ok(&mut self.open().uploads)
    }

    /// Writes a few whole words, which travel with the command.
    pub fn update(
        &mut self,
        target: &Arc<DeviceBuffer>,
        offset: u64,
        words: &[u8],
    ) -> BackendResult<()> {
        let commands = self.access([(target, true)].into_iter())?;
        // SAFETY: The commands are recording, and their batch holds the buffer.
        unsafe { commands.context.cmd_update_buffer(commands.raw, target.raw, offset, words) };
        self.added(1, words.len() as u64)
    }

    /// Submits the open batch if it has commands, and gives the number of the last one submitted.
    pub fn submit(&mut self) -> BackendResult<u64> {
        if self.batches.recording || self.batches.uploading {
            // SAFETY: There are no other commands.
            unsafe { self.submit_with(&[]) }?;
        }
        Ok(self.batches.open - 1)
    }

    /// Submits the open batch, and a recorded run after it.
    ///
    /// # Safety
    /// The parts must be executable and allow simultaneous use, and end with kernels that await
    /// every copy. Without a copy queue there must be just one. `owner` must keep them and all that
    /// they use alive, and `buffers` must be all of their buffers.
    pub unsafe fn replay(
        &mut self,
        parts: &[Part],
        buffers: &[Arc<DeviceBuffer>],
        owner: Arc<dyn Send + Sync>,
    ) -> BackendResult<()> {
        self.make_room()?;
        self.hold(owner);
        for buffer in buffers {
            buffer.usage.join(self.batches.open, QueueRole::Main);
        }
        // SAFETY: The batch now holds the owner.
        unsafe { self.submit_with(parts) }
    }

    /// Lets go of what finished batches hold, without waiting.
    pub fn release_finished(&mut self) -> BackendResult<()> {
        loop {
            let next = self.batches.released + 1;
            if next == self.batches.open || !self.timeline.poll(next)? {
                return Ok(());
            }
            self.release(next);
        }
    }

    /// Waits until the open batch's place in the ring is free.
    fn make_room(&mut self) -> BackendResult<()> {
        let previous = self.batches.open.saturating_sub(MAX_IN_FLIGHT as u64);
        self.timeline.wait(previous)?;
        for batch in self.batches.released + 1..=self.timeline.finished() {
            self.release(batch);
        }
        Ok(())
    }

    fn release(&mut self, batch: u64) {
        self.batches.get(batch).held.clear();
        self.batches.released = batch;
    }

    /// # Safety
    /// As for [`replay`](Self::replay), with the open batch as the owner.
    unsafe fn submit_with(&mut self, parts: &[Part]) -> BackendResult<()> {
        let timeline = self.timeline;
        let Batches { copy_queue, ring, open, recording, uploading, .. } = &mut *self.batches;
        let batch = &mut ring[*open as usize % MAX_IN_FLIGHT];
        let mut list = [batch.commands.raw; 2];
        let mut count = usize::from(*recording);
        // SAFETY: What is ended is recording. The lock admits one thread to the queues, and the
        // batch holds what the commands use until its fence, which is submitted last.
        unsafe {
            if *recording {
                timeline.require(batch.commands.end(), "vkEndCommandBuffer")?;
            }
            if let Some(copy_queue) = copy_queue.as_mut().filter(|_| *uploading) {
                timeline.require(batch.uploads.end(), "vkEndCommandBuffer")?;
                timeline.require(copy_queue.upload(batch.uploads.raw), "vkQueueSubmit")?;
            }
            match (parts, copy_queue) {
                (&[Part::Kernels { commands, .. }], _) => {
                    (list[count], count) = (commands, count + 1)
                }
                ([_, ..], Some(copy_queue)) => {
                    timeline.require(copy_queue.run(&list[..count], parts), "vkQueueSubmit")?;
                    count = 0;
                }
                _ => {}
            }
            timeline.submit(*open, &list[..count])?;
        }
        self.batches.open += 1;
        self.batches.epoch += 1;
        (self.batches.recording, self.batches.uploading) = (false, false);
        self.batches.backlog = Backlog::default();
        Ok(())
    }

    fn open(&mut self) -> &mut Batch {
        let open = self.batches.open;
        self.batches.get(open)
    }
}
