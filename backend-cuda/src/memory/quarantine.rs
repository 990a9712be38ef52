//! Memory that was lent to another library, whose kernels may still be queued.
//!
//! DLPack does not say which streams those are on, and the stream that it names may be gone by the
//! time the tensor is freed. Only a wait for them all is sure, so that is put off until the memory
//! is needed, and then serves for many tensors.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys;
use heapwise_backend::{BackendResult, Buffer};
use parking_lot::Mutex;

use crate::driver::Context;
use crate::libraries::cu;

/// The least that a buffer counts for, which bounds how many are held.
const LEAST_BYTES: u64 = 64 << 10;

pub struct Quarantine {
    context: Arc<Context>,
    limit: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    buffers: Vec<Buffer>,
    bytes: u64,
}

impl Quarantine {
    /// It is full at a 64th of the card's memory, or of the budget.
    pub fn new(context: &Arc<Context>, memory_bytes: u64) -> Self {
        Self { context: context.clone(), limit: memory_bytes / 64, held: Mutex::default() }
    }

    /// It never waits.
    pub fn hold(&self, buffer: Buffer) {
        let mut held = self.held.lock();
        held.bytes += buffer.bytes().max(LEAST_BYTES);
        held.buffers.push(buffer);
    }

    pub fn release_if_full(&self) -> BackendResult<()> {
        let is_full = self.held.lock().bytes > self.limit;
        if is_full { self.release() } else { Ok(()) }
    }

    /// Waits for other libraries, if anything is held, and frees it.
    pub fn release(&self) -> BackendResult<()> {
        let Held { buffers, .. } = mem::take(&mut *self.held.lock());
        if buffers.is_empty() {
            return Ok(());
        }
        let waited = self.wait_for_others();
        if waited.is_err() {
            buffers.into_iter().for_each(|buffer| self.hold(buffer));
        }
        waited
    }

    /// Blocks until every stream has finished the work queued so far.
    ///
    /// The driver does so before it frees memory that is not a pool's, since any kernel might use
    /// it. Unlike `cuCtxSynchronize`, that leaves a graph capture alone.
    pub fn wait_for_others(&self) -> BackendResult<()> {
        let (_entered, mut address, mut start) = (self.context.enter()?, 0, ptr::null_mut());
        // SAFETY: the context is current, and each allocation is freed once, unused.
        unsafe {
            if cu::cuMemAlloc_v2(&mut address, 256).is_ok() {
                return cu::cuMemFree_v2(address);
            }
            // The card is full.
            cu::cuMemHostAlloc(&mut start, 256, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            cu::cuMemFreeHost(start)
        }
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
