//! Host memory. Tensors live in it, so an upload is one copy to where they stay.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_backend::{BackendError, BackendResult, Buffer, SYSTEM_MEMORY};
use memmap2::MmapMut;

use crate::simd::LINE;

/// Large buffers ask for pages of this size, which are faster both to fill and to read.
const HUGE_PAGE: usize = 2 << 20;

/// The bytes that every allocation of this process holds.
static HELD: AtomicU64 = AtomicU64::new(0);

/// Memory that starts on a cache line, and that is only reached through raw pointers.
pub struct Allocation {
    owner: Owner,
    start: *mut u8,
    bytes: usize,
}

enum Owner {
    Block(NonNull<[u8]>),
    /// Whole pages. `malloc` would keep those of a dropped tensor, and zero them on one thread for the next.
    Pages {
        _map: MmapMut,
    },
    /// A buffer that another device keeps in system memory.
    Lender {
        _buffer: Buffer,
    },
    /// Another library.
    Foreign,
}

// SAFETY: the allocation keeps its memory alive, and those who use its pointer order their accesses.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Makes zeroed memory.
    pub fn new(bytes: u64) -> BackendResult<Self> {
        // A system that overcommits would grant more than it has, and kill the process later.
        let limit = SYSTEM_MEMORY.map_or(u64::MAX, |memory| memory.ram + memory.swap);
        let reserve = |held: u64| held.checked_add(bytes).filter(|&total| total <= limit);
        HELD.fetch_update(Relaxed, Relaxed, reserve).map_err(|_| BackendError::OutOfMemory)?;
        let make = if bytes >= HUGE_PAGE as u64 { Self::pages } else { Self::block };
        usize::try_from(bytes).ok().and_then(make).ok_or_else(|| {
            HELD.fetch_sub(bytes, Relaxed);
            BackendError::OutOfMemory
        })
    }

    fn block(bytes: usize) -> Option<Self> {
        // Aligned by hand, since an allocator zeroes an aligned block by touching all its pages.
        let block = NonNull::from(Box::leak(bytemuck::try_zeroed_slice_box(bytes + LINE).ok()?));
        let start = block.as_ptr().cast::<u8>().map_addr(|at| at.next_multiple_of(LINE));
        Some(Self { owner: Owner::Block(block), start, bytes })
    }

    fn pages(bytes: usize) -> Option<Self> {
        let mut map = MmapMut::map_anon(bytes.checked_add(HUGE_PAGE)?).ok()?;
        let skipped = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // The system may refuse the advice.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, skipped, bytes - bytes % HUGE_PAGE);
        let start = map.as_mut_ptr().wrapping_add(skipped);
        Some(Self { owner: Owner::Pages { _map: map }, start, bytes })
    }

    /// The memory of another device's buffer, if the host can read it where it is.
    pub fn borrow(buffer: &Buffer) -> Option<Self> {
        let start = buffer.host_address()?.as_ptr();
        let bytes = usize::try_from(buffer.bytes()).ok()?;
        let owner = Owner::Lender { _buffer: buffer.clone() };
        start.addr().is_multiple_of(LINE).then_some(Self { owner, start, bytes })
    }

    /// # Safety
    /// The memory must start on a cache line, and outlive every use.
    pub unsafe fn foreign(start: *mut u8, bytes: usize) -> Self {
        Self { owner: Owner::Foreign, start, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The address of `bytes` bytes from `offset`, if they are all inside.
    pub fn range(&self, offset: u64, bytes: u64) -> BackendResult<*mut u8> {
        if offset.saturating_add(bytes) > self.bytes as u64 {
            let size = self.bytes;
            return Err(BackendError::Failed(format!(
                "{bytes} bytes from {offset} are outside a buffer of {size}"
            )));
        }
        Ok(self.start().wrapping_add(offset as usize))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: the block came from `Box::leak`, and is freed only here.
            Owner::Block(block) => drop(unsafe { Box::from_raw(block.as_ptr()) }),
            Owner::Pages { .. } => {}
            Owner::Lender { .. } | Owner::Foreign => return,
        }
        HELD.fetch_sub(self.bytes as u64, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_the_machine_has_is_an_error() {
        for bytes in [1 << 50, u64::MAX] {
            assert!(matches!(Allocation::new(bytes), Err(BackendError::OutOfMemory)));
        }
        assert!(Allocation::new(256).unwrap().start().addr().is_multiple_of(LINE));
    }
}
