//! Device memory.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys;
use heapwise_backend::{BackendError, BackendResult};

use crate::driver::{Card, Stream};
use crate::libraries::cu;

/// The freed memory that a pool keeps until it is trimmed, as mapping it again is slow.
const KEPT_BYTES: u64 = 64 << 20;

/// Allocates and frees in the order of a stream, so that neither waits for the device.
pub struct Pool {
    stream: Arc<Stream>,
    /// Absent where the driver has no pools, as on some virtual GPUs. Freeing then waits.
    raw: Option<sys::CUmemoryPool>,
}

// SAFETY: the driver locks a pool for each call.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    pub fn new(card: &Card, stream: &Arc<Stream>) -> BackendResult<Arc<Self>> {
        let _entered = stream.context.enter()?;
        let raw = card.has_memory_pools.then(|| {
            // SAFETY: the properties are plain data, in which zero is a value of every enum.
            let mut properties: sys::CUmemPoolProps = unsafe { mem::zeroed() };
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = card.ordinal;
            let mut raw = ptr::null_mut();
            // SAFETY: the properties name a device of the driver.
            unsafe { cu::cuMemPoolCreate(&mut raw, &properties) }.map(|()| raw)
        });
        let pool = Self { stream: stream.clone(), raw: raw.transpose()? };
        if let Some(raw) = pool.raw {
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let bytes = ptr::from_ref(&KEPT_BYTES).cast_mut().cast();
            // SAFETY: the pool is alive, and the call only reads the `u64`.
            unsafe { cu::cuMemPoolSetAttribute(raw, threshold, bytes) }?;
        }
        Ok(Arc::new(pool))
    }

    /// Memory that is aligned to 256 bytes, for work queued on the stream from now on.
    pub fn allocate(self: &Arc<Self>, bytes: u64) -> BackendResult<Allocation> {
        let _entered = self.stream.context.enter()?;
        let (mut address, bytes, stream) = (0, bytes as usize, self.stream.raw());
        let mut attempt = || match self.raw {
            // SAFETY: the pool and the stream are alive, and the call writes one address.
            Some(raw) => unsafe { cu::cuMemAllocFromPoolAsync(&mut address, bytes, raw, stream) },
            // SAFETY: the context is current, and the call writes one address.
            None => unsafe { cu::cuMemAlloc_v2(&mut address, bytes) },
        };
        match attempt() {
            // What queued work is about to free may be enough.
            Err(BackendError::OutOfMemory) => self.trim().and_then(|()| attempt()),
            other => other,
        }?;
        Ok(Allocation { pool: self.clone(), address })
    }

    /// Waits for the stream, and gives all freed memory back to the driver.
    pub fn trim(&self) -> BackendResult<()> {
        let _entered = self.stream.context.enter()?;
        self.stream.wait()?;
        // SAFETY: `self` owns the pool.
        self.raw.map_or(Ok(()), |raw| unsafe { cu::cuMemPoolTrimTo(raw, 0) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(raw) = self.raw {
            let _ = self.stream.wait();
            // SAFETY: `self` owns the pool, and every allocation holds a reference to `self`.
            self.stream.context.destroy(|| unsafe { cu::cuMemPoolDestroy(raw) });
        }
    }
}

/// Device memory, which outlives the work that was queued before it is dropped.
pub struct Allocation {
    pool: Arc<Pool>,
    pub address: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let stream = &self.pool.stream;
        stream.context.destroy(|| {
            if self.pool.raw.is_some() {
                // SAFETY: `self` owns the memory, which only this stream uses.
                return unsafe { cu::cuMemFreeAsync(self.address, stream.raw()) };
            }
            let _ = stream.wait();
            // SAFETY: `self` owns the memory, and no work on it is in flight.
            unsafe { cu::cuMemFree_v2(self.address) }
        });
    }
}
