//! Brings bytes to a buffer through the browser's own staging, since a ring would have to wait.

use std::sync::Arc;

use heapwise_backend::BackendResult;
use heapwise_shaders::host::STAGING_CHUNK_BYTES;

use super::DeviceBuffer;
use crate::platform::Submission;
use crate::queue::Queue;

/// Writes `bytes`, which are not empty, to `offset`, after the work that is already queued.
pub fn write(
    queue: &Queue,
    target: &Arc<DeviceBuffer>,
    offset: u64,
    bytes: &[u8],
) -> BackendResult<()> {
    // The write goes straight to the queue, so what was encoded before it must go first.
    queue.batch()?.submit()?;
    let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    // In pieces, so that the browser needs no staging buffer as large as the tensor.
    let pieces = words.chunks(STAGING_CHUNK_BYTES as usize);
    let pieces = pieces.chain((!tail.is_empty()).then_some(&last[..]));
    queue.gpu.make(|_| {
        pieces.fold(offset, |offset, piece| {
            queue.gpu.queue.write_buffer(target.for_device(), offset, piece);
            offset + piece.len() as u64
        });
    })
}

/// Holds nothing.
#[derive(Default)]
pub struct Staging(());

impl Staging {
    pub fn around(
        &mut self,
        submit: impl FnOnce() -> BackendResult<Submission>,
    ) -> BackendResult<Submission> {
        submit()
    }

    pub fn trim(&mut self) {}
}
