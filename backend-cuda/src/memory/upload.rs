//! The path from the host to the device.

use std::sync::Arc;

use heapwise_backend::{BackendResult, copy_in_parallel};

use super::pinned::Pinned;
use crate::driver::Stream;
use crate::libraries::cu;

const SEGMENTS: usize = 4;
const SEGMENT_BYTES: usize = 16 << 20;
/// Copies start at multiples of this, which the copy engine reads fastest.
const ALIGNMENT: usize = 256;

/// A ring of pinned segments. The host fills one while the device drains the others, and small
/// uploads share a segment, so an upload waits only when the whole ring is in flight.
pub struct UploadRing {
    stream: Arc<Stream>,
    /// Made when first needed, as pinning memory is slow.
    segments: Vec<Pinned>,
    current: usize,
    used: usize,
}

impl UploadRing {
    pub fn new(stream: &Arc<Stream>) -> Self {
        Self { stream: stream.clone(), segments: Vec::new(), current: 0, used: SEGMENT_BYTES }
    }

    /// Queues a copy of `bytes` to the device.
    ///
    /// # Safety
    /// `address` must start that many bytes of an allocation of this stream.
    pub unsafe fn write(&mut self, mut address: u64, mut bytes: &[u8]) -> BackendResult<()> {
        let stream = self.stream.clone();
        let _entered = stream.context.enter()?;
        while !bytes.is_empty() {
            if self.used == SEGMENT_BYTES {
                self.advance()?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(SEGMENT_BYTES - self.used));
            let staged = self.segments[self.current].lend(self.used);
            self.used += piece.len().next_multiple_of(ALIGNMENT);
            // SAFETY: the piece fits in the rest of the segment, which no copy has used since
            // `advance` waited for it. The caller vouches for the destination.
            unsafe {
                copy_in_parallel(piece, staged);
                cu::cuMemcpyHtoDAsync_v2(address, staged.cast(), piece.len(), stream.raw())
            }?;
            address += piece.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Moves on to the next segment, once the device has drained it.
    fn advance(&mut self) -> BackendResult<()> {
        let mut next = 0;
        if let Some(full) = self.segments.get_mut(self.current) {
            full.mark()?;
            next = (self.current + 1) % SEGMENTS;
        }
        match self.segments.get_mut(next) {
            Some(segment) => segment.wait()?,
            None => self.segments.push(Pinned::new(&self.stream, SEGMENT_BYTES)?),
        }
        (self.current, self.used) = (next, 0);
        Ok(())
    }
}
