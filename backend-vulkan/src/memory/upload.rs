//! Brings bytes to a buffer: in place if that is safe, else with a command or through a ring.

use std::collections::VecDeque;
use std::sync::Arc;

use heapwise_backend::{BackendError, BackendResult, UploadPath};
use heapwise_shaders::host::{STAGING_CHUNK_BYTES, STAGING_CHUNKS};
use heapwise_vulkan_memory::{ATOM_BYTES, Allocator, Purpose};
use parking_lot::Mutex;

use super::DeviceBuffer;
use crate::queue::Queue;

/// Up to this many bytes travel in the command buffer itself.
const INLINE_BYTES: usize = 1024;

/// The ways from the host to one device.
pub struct Uploader {
    path: UploadPath,
    allocator: Arc<Allocator>,
    ring: Mutex<Ring>,
}

/// Staging buffers, made as they are needed. The last is being filled, and the first is oldest.
#[derive(Default)]
struct Ring {
    chunks: VecDeque<Arc<DeviceBuffer>>,
    /// The bytes left at the end of the last chunk.
    room: u64,
}

impl Uploader {
    pub fn new(allocator: Arc<Allocator>, path: UploadPath) -> Self {
        Self { path, allocator, ring: Mutex::default() }
    }

    /// Writes `bytes` to `offset`, after the work that is already queued.
    pub fn write(
        &self,
        queue: &Queue,
        target: &Arc<DeviceBuffer>,
        offset: u64,
        bytes: &[u8],
    ) -> BackendResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let in_place = self.path == UploadPath::Direct || target.purpose == Purpose::HostTensor;
        if in_place && target.is_mapped() && queue.is_done_with(target)? {
            // SAFETY: No queued work uses the buffer, and the engine writes only to a buffer that
            // it holds exclusively.
            return unsafe { target.write(offset, bytes) };
        }
        if bytes.len() <= INLINE_BYTES {
            let mut words = [0; INLINE_BYTES];
            words[..bytes.len()].copy_from_slice(bytes);
            return queue.encoder()?.update(
                target,
                offset,
                &words[..bytes.len().next_multiple_of(4)],
            );
        }
        self.stage(queue, target, offset, bytes)
    }

    /// Lets go of the ring. The queue keeps each chunk until its copies are done.
    pub fn trim(&self) {
        *self.ring.lock() = Ring::default();
    }

    fn stage(
        &self,
        queue: &Queue,
        target: &Arc<DeviceBuffer>,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> BackendResult<()> {
        let mut ring = self.ring.lock();
        while !bytes.is_empty() {
            if ring.room == 0 {
                self.advance(&mut ring, queue)?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(ring.room as usize));
            let length = (piece.len() as u64).next_multiple_of(4);
            let start = STAGING_CHUNK_BYTES - ring.room;
            ring.room -= length.next_multiple_of(ATOM_BYTES);
            let chunk = &ring.chunks[ring.chunks.len() - 1];
            // SAFETY: The device was done with the chunk when it became the last, no range of it
            // has been given out twice since, and the ring's lock keeps other threads away.
            unsafe { chunk.write(start, piece) }?;
            queue.encoder()?.upload(chunk, start, target, offset, length)?;
            (offset, bytes) = (offset + length, rest);
        }
        Ok(())
    }

    /// Starts the copies from the full chunk, and moves on to an empty one.
    fn advance(&self, ring: &mut Ring, queue: &Queue) -> BackendResult<()> {
        queue.encoder()?.submit()?;
        let fresh = match ring.chunks.len() < STAGING_CHUNKS {
            true => DeviceBuffer::new(&self.allocator, STAGING_CHUNK_BYTES, Purpose::Staging),
            false => Err(BackendError::OutOfMemory),
        };
        // A shorter ring is slower, but it works.
        let chunk = fresh.or_else(|error| ring.chunks.pop_front().ok_or(error))?;
        queue.wait_for(chunk.usage.last_batch())?;
        ring.chunks.push_back(chunk);
        ring.room = STAGING_CHUNK_BYTES;
        Ok(())
    }
}
