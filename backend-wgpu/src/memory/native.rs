//! Brings bytes to a buffer: in place if it is new and can be mapped, else through a small ring.
//!
//! `Queue::write_buffer` is not used: it allocates staging for each call, with no bound, and loses
//! the device when that fails.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use heapwise_backend::{BackendError, BackendResult, copy_in_parallel};
use heapwise_shaders::host::{STAGING_CHUNK_BYTES, STAGING_CHUNKS};
use wgpu::{BufferUsages, COPY_BUFFER_ALIGNMENT, MAP_ALIGNMENT, MapMode};

use super::DeviceBuffer;
use crate::platform::{Gpu, Submission};
use crate::queue::Queue;

/// Writes `bytes`, which are not empty, to `offset`, after the work that is already queued.
pub fn write(
    queue: &Queue,
    target: &Arc<DeviceBuffer>,
    mut offset: u64,
    mut bytes: &[u8],
) -> BackendResult<()> {
    let gpu = &queue.gpu;
    if let Some(imported) = target.imported.as_ref().filter(|_| !target.used.load(Ordering::Relaxed))
        // SAFETY: No command has named the buffer, and the engine writes only to a buffer that it
        // holds exclusively.
        && let Some(written) = unsafe { imported.write(offset, bytes) }
    {
        return written;
    }
    let mut batch = queue.batch()?;
    while !bytes.is_empty() {
        if batch.staging.is_full() {
            batch.submit()?;
        }
        let (chunk, start, length) = batch.staging.put(gpu, bytes)?;
        let padded = length.next_multiple_of(COPY_BUFFER_ALIGNMENT);
        batch.copy(&chunk, start, target, offset, padded);
        (offset, bytes) = (offset + length, &bytes[length as usize..]);
    }
    batch.submit_if_due()
}

/// Staging buffers, made as they are needed.
#[derive(Default)]
pub struct Staging {
    /// The chunk that is mapped, and the bytes of it that are taken.
    open: Option<(Arc<DeviceBuffer>, u64)>,
    /// The others, oldest first, each with the submission that last read it.
    closed: VecDeque<(Arc<DeviceBuffer>, Submission)>,
}

impl Staging {
    /// Unmaps the open chunk for the submission that `submit` makes.
    pub fn around(
        &mut self,
        submit: impl FnOnce() -> BackendResult<Submission>,
    ) -> BackendResult<Submission> {
        let chunk = self.open.take().map(|(chunk, _)| chunk).inspect(|chunk| chunk.raw.unmap());
        let submission = submit()?;
        self.closed.extend(chunk.map(|chunk| (chunk, submission)));
        Ok(submission)
    }

    /// Frees the chunks that have been submitted.
    pub fn trim(&mut self) {
        self.closed.clear();
    }

    fn is_full(&self) -> bool {
        self.open.as_ref().is_some_and(|&(_, taken)| taken == STAGING_CHUNK_BYTES)
    }

    /// Copies in as many of `bytes` as fit, and gives their chunk, their start and their number.
    fn put(&mut self, gpu: &Gpu, bytes: &[u8]) -> BackendResult<(Arc<DeviceBuffer>, u64, u64)> {
        let (chunk, taken) = match &mut self.open {
            Some(open) => open,
            None => {
                let chunk = self.next_chunk(gpu)?;
                gpu.map(&chunk.raw, MapMode::Write, 0..STAGING_CHUNK_BYTES)?;
                self.open.insert((chunk, 0))
            }
        };
        let (start, length) = (*taken, (bytes.len() as u64).min(STAGING_CHUNK_BYTES - *taken));
        fill(&chunk.raw, start, &bytes[..length as usize])?;
        *taken += length.next_multiple_of(MAP_ALIGNMENT);
        Ok((chunk.clone(), start, length))
    }

    fn next_chunk(&mut self, gpu: &Gpu) -> BackendResult<Arc<DeviceBuffer>> {
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let fresh = match self.closed.len() < STAGING_CHUNKS {
            true => DeviceBuffer::new(gpu, STAGING_CHUNK_BYTES, usage),
            false => Err(BackendError::OutOfMemory),
        };
        // A shorter ring is slower, but it works.
        fresh.or_else(|error| {
            let (chunk, submission) = self.closed.pop_front().ok_or(error)?;
            gpu.wait(submission).map(|()| chunk)
        })
    }
}

/// Copies `bytes` to `offset` in a mapped buffer.
fn fill(buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
    let skipped = offset % MAP_ALIGNMENT;
    let end = offset + (bytes.len() as u64).next_multiple_of(COPY_BUFFER_ALIGNMENT);
    let mut view = buffer.get_mapped_range_mut(offset - skipped..end).map_err(|error| {
        BackendError::Failed(format!("writing to a mapped buffer failed: {error}"))
    })?;
    let mut place = view.slice(skipped as usize..skipped as usize + bytes.len());
    // SAFETY: The place is as long as `bytes`, and is borrowed exclusively.
    unsafe { copy_in_parallel(bytes, place.as_raw_element_ptr().as_ptr()) };
    Ok(())
}
