//! Host memory that kernels reach over PCIe.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;
use heapwise_backend::{BackendResult, copy_in_parallel};

use crate::driver::Stream;
use crate::libraries::cu;

/// Page-locked memory in the device's address space. Unlike managed memory, it never migrates.
pub struct Mapped {
    stream: Arc<Stream>,
    start: *mut c_void,
    pub address: u64,
}

// SAFETY: the memory belongs to no thread, and the engine orders the accesses to it.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Mapped {
    pub fn new(stream: &Arc<Stream>, bytes: u64) -> BackendResult<Self> {
        let (_entered, mut start) = (stream.context.enter()?, ptr::null_mut());
        // SAFETY: the context is current, and the call writes one address.
        unsafe { cu::cuMemHostAlloc(&mut start, bytes as usize, sys::CU_MEMHOSTALLOC_DEVICEMAP) }?;
        let mut mapped = Self { stream: stream.clone(), start, address: 0 };
        // SAFETY: `start` was allocated for mapping, and the call writes one address.
        unsafe { cu::cuMemHostGetDevicePointer_v2(&mut mapped.address, start, 0) }?;
        Ok(mapped)
    }

    /// Where the host finds the memory.
    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    /// Waits for the work that may use the memory, then writes to it without crossing PCIe.
    ///
    /// # Safety
    /// The bytes must lie inside the allocation, which no other thread may be using.
    pub unsafe fn write(&self, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.stream.wait()?;
        // SAFETY: the stream is done with the memory, and the caller vouches for the rest.
        unsafe { copy_in_parallel(bytes, self.start().add(offset as usize)) };
        Ok(())
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let _ = self.stream.wait();
        // SAFETY: `self` owns the memory, and the work on it has finished or died with the device.
        self.stream.context.destroy(|| unsafe { cu::cuMemFreeHost(self.start) });
    }
}
