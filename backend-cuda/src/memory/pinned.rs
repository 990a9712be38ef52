//! Host memory that the device copies to and from while the host does other work.

use std::sync::Arc;
use std::{ptr, slice};

use heapwise_backend::{BackendError, BackendResult};

use crate::driver::{Event, Stream};
use crate::libraries::cu;

/// Page-locked memory, and a mark behind the copies that use it.
pub struct Pinned {
    stream: Arc<Stream>,
    start: *mut u8,
    pub capacity: usize,
    /// Owns the memory where the system would pin no more. Copies then make the host wait.
    pageable: Option<Vec<u8>>,
    copied: Event,
    /// Whether a copy was queued after the mark was last placed.
    unmarked: bool,
}

// SAFETY: the memory has one owner, and belongs to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(stream: &Arc<Stream>, capacity: usize) -> BackendResult<Self> {
        let _entered = stream.context.enter()?;
        let copied = Event::new(&stream.context)?;
        let (mut start, mut pageable) = (ptr::null_mut(), None);
        // SAFETY: the context is current. No flags means cached memory, which is quick to read.
        match unsafe { cu::cuMemHostAlloc(&mut start, capacity, 0) } {
            Err(BackendError::OutOfMemory) => {
                let memory = pageable.insert(Vec::<u8>::new());
                memory.try_reserve_exact(capacity).or(Err(BackendError::OutOfMemory))?;
                start = memory.as_mut_ptr().cast();
            }
            other => other?,
        }
        let (stream, start) = (stream.clone(), start.cast());
        Ok(Self { stream, start, capacity, pageable, copied, unmarked: false })
    }

    /// The address of byte `offset`, for a copy that is about to be queued on the stream.
    pub fn lend(&mut self, offset: usize) -> *mut u8 {
        self.unmarked = true;
        self.start.wrapping_add(offset)
    }

    /// Marks the end of the copies queued so far, so that `wait` need not wait for later work.
    pub fn mark(&mut self) -> BackendResult<()> {
        if self.unmarked {
            self.copied.place(&self.stream)?;
            self.unmarked = false;
        }
        Ok(())
    }

    /// Blocks until no copy uses the memory.
    pub fn wait(&mut self) -> BackendResult<()> {
        self.mark()?;
        self.copied.wait()
    }

    /// Waits for the copies, and lends the first `length` bytes.
    ///
    /// # Safety
    /// Copies must have been queued to all of those bytes.
    pub unsafe fn read(&mut self, length: usize) -> BackendResult<&[u8]> {
        self.wait()?;
        // SAFETY: the copies have filled the bytes, and no other can start during the borrow.
        Ok(unsafe { slice::from_raw_parts(self.start, length) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.wait();
        if self.pageable.is_none() {
            // SAFETY: `self` owns the memory, and its copies have finished or died with the device.
            self.stream.context.destroy(|| unsafe { cu::cuMemFreeHost(self.start.cast()) });
        }
    }
}
