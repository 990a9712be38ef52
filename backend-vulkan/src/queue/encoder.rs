//! Adds commands to the open batch, with a barrier only where they race with earlier ones.

use std::sync::Arc;

use ash::vk;
use heapwise_core::backend::BackendResult;
use heapwise_shaders::host::{Backlog, MAX_IN_FLIGHT};
use parking_lot::MutexGuard;

use super::timeline::Timeline;
use super::{Barrier, Commands};
use crate::device::Context;
use crate::memory::DeviceBuffer;

/// Each batch has room to hold this many objects, so that replays and downloads do not allocate.
const HELD_CAPACITY: usize = 256;

/// A ring of batches, in which batch `n` is at `n % MAX_IN_FLIGHT`.
pub struct Batches {
    ring: Vec<Batch>,
    /// The batch that takes commands now.
    open: u64,
    /// Whether its command buffer has begun.
    recording: bool,
    backlog: Backlog,
    /// The last batch that has let go of what it held.
    released: u64,
    /// See [`Usage`](super::Usage).
    epoch: u64,
}

struct Batch {
    commands: Commands,
    held: Vec<Arc<dyn Send + Sync>>,
}

impl Batches {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        let batch = |_| {
            let commands = Commands::new(context.clone())?;
            Ok(Batch { commands, held: Vec::with_capacity(HELD_CAPACITY) })
        };
        let ring = (0..MAX_IN_FLIGHT).map(batch).collect::<BackendResult<_>>()?;
        let backlog = Backlog::default();
        Ok(Self { ring, open: 1, recording: false, backlog, released: 0, epoch: 1 })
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
            if buffer.usage.join(self.batches.open) {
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

    /// Copies between two buffers. The ranges must be inside them.
    pub fn copy(
        &mut self,
        source: &Arc<DeviceBuffer>,
        src_offset: u64,
        target: &Arc<DeviceBuffer>,
        dst_offset: u64,
        size: u64,
    ) -> BackendResult<()> {
        let commands = self.access([(source, false), (target, true)].into_iter())?;
        let region = [vk::BufferCopy { src_offset, dst_offset, size }];
        // SAFETY: The commands are recording, and their batch holds both buffers.
        unsafe { commands.context.cmd_copy_buffer(commands.raw, source.raw, target.raw, &region) };
        self.added(1, size)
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
        if self.batches.recording {
            // SAFETY: There are no other commands.
            unsafe { self.submit_with(None) }?;
        }
        Ok(self.batches.open - 1)
    }

    /// Submits the open batch, and a recorded command buffer after it.
    ///
    /// # Safety
    /// `recorded` must be executable and allow simultaneous use. `owner` must keep it and all that
    /// it uses alive, and `buffers` must be all of its buffers.
    pub unsafe fn replay(
        &mut self,
        recorded: vk::CommandBuffer,
        buffers: &[Arc<DeviceBuffer>],
        owner: Arc<dyn Send + Sync>,
    ) -> BackendResult<()> {
        self.make_room()?;
        self.hold(owner);
        for buffer in buffers {
            buffer.usage.join(self.batches.open);
        }
        // SAFETY: The batch now holds the owner.
        unsafe { self.submit_with(Some(recorded)) }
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
    /// `recorded` must be executable, and the open batch must hold it and all that it uses.
    unsafe fn submit_with(&mut self, recorded: Option<vk::CommandBuffer>) -> BackendResult<()> {
        let list = [self.open().commands.raw, recorded.unwrap_or_default()];
        let list = &list[usize::from(!self.batches.recording)..1 + usize::from(recorded.is_some())];
        if self.batches.recording {
            // SAFETY: The open batch is recording.
            let ended = unsafe { self.open().commands.end() };
            self.timeline.require(ended, "vkEndCommandBuffer")?;
        }
        // SAFETY: The lock admits one thread, and the batch holds what the commands use.
        unsafe { self.timeline.submit(self.batches.open, list) }?;
        self.batches.open += 1;
        self.batches.epoch += 1;
        self.batches.recording = false;
        self.batches.backlog = Backlog::default();
        Ok(())
    }

    fn open(&mut self) -> &mut Batch {
        let open = self.batches.open;
        self.batches.get(open)
    }
}
