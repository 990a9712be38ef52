//! Host memory. Tensors live in it, so an upload is one copy to where they stay.

use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_core::backend::{BackendError, BackendResult};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::simd::LINE;

/// Large buffers ask for pages of this size, which are faster both to fill and to read.
const HUGE_PAGE: usize = 2 << 20;

/// The bytes that every allocation of this process holds.
static HELD: AtomicU64 = AtomicU64::new(0);

/// The memory that this process may use, if the system tells.
pub static INSTALLED: LazyLock<Option<Installed>> = LazyLock::new(|| {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(memory).ok()?;
    let ram = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (ram > 0).then(|| Installed { ram, swap: system.total_swap() })
});

#[derive(Clone, Copy)]
pub struct Installed {
    pub ram: u64,
    pub swap: u64,
}

/// Zeroed memory that starts on a cache line, and that is only reached through raw pointers.
pub struct Allocation {
    block: NonNull<[u8]>,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the allocation owns its block, and those who use its pointer order their accesses.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub fn new(bytes: u64) -> BackendResult<Self> {
        // A system that overcommits would grant more than it has, and kill the process later.
        let limit = INSTALLED.map_or(u64::MAX, |installed| installed.ram + installed.swap);
        let reserve = |held: u64| held.checked_add(bytes).filter(|&total| total <= limit);
        HELD.fetch_update(Relaxed, Relaxed, reserve).map_err(|_| BackendError::OutOfMemory)?;
        // Aligned by hand, since an allocator zeroes an aligned block by touching all its pages.
        let alignment = if bytes >= HUGE_PAGE as u64 { HUGE_PAGE } else { LINE };
        let padded = usize::try_from(bytes).ok().and_then(|bytes| bytes.checked_add(alignment));
        let Some(block) = padded.and_then(|len| bytemuck::try_zeroed_slice_box(len).ok()) else {
            HELD.fetch_sub(bytes, Relaxed);
            return Err(BackendError::OutOfMemory);
        };
        let (block, bytes) = (NonNull::from(Box::leak(block)), bytes as usize);
        let start = block.as_ptr().cast::<u8>().map_addr(|at| at.next_multiple_of(alignment));
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE {
            // SAFETY: the range is whole pages of the block, and the advice, which the system may
            // refuse, does not change their contents.
            unsafe { libc::madvise(start.cast(), bytes - bytes % HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { block, start, bytes })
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
        // SAFETY: the block came from `Box::leak`, and is freed only here.
        drop(unsafe { Box::from_raw(self.block.as_ptr()) });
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
