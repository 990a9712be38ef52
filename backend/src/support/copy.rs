//! Copies and converts large runs of bytes on several threads. One reaches a fraction of PCIe's
//! speed, and less while it faults a mapped file in.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{ptr, thread};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::PerProcess;

const PIECE_BYTES: usize = 256 << 10;
const MAX_THREADS: usize = 16;

/// Not rayon's global pool, which does not survive a fork, and whose threads may all be waiting for
/// a lock that the caller holds.
static POOL: PerProcess<Option<ThreadPool>> = PerProcess::new();

/// Calls `work` with each number below `count`, on several threads if there are enough.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Send + Sync) {
    let start = || {
        let threads = thread::available_parallelism().ok()?.get().min(MAX_THREADS);
        let builder = ThreadPoolBuilder::new().thread_name(|at| format!("heapwise-copy-{at}"));
        builder.num_threads(threads).build().ok()
    };
    // A thread of another pool would take that pool's tasks while it waits, with our locks held.
    let may_wait = count >= 4 && rayon::current_thread_index().is_none();
    match may_wait.then(|| POOL.get_or_init(start).as_ref()).flatten() {
        Some(pool) => pool.install(|| (0..count).into_par_iter().for_each(work)),
        None => (0..count).for_each(work),
    }
}

/// Copies `bytes` to `target`.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
pub unsafe fn copy_in_parallel(bytes: &[u8], target: *mut u8) {
    let target = AtomicPtr::new(target);
    in_parallel(bytes.len().div_ceil(PIECE_BYTES), |at| {
        let start = at * PIECE_BYTES;
        let piece = &bytes[start..bytes.len().min(start + PIECE_BYTES)];
        // SAFETY: each call has its own part of the range that the caller vouches for.
        unsafe {
            ptr::copy_nonoverlapping(piece.as_ptr(), target.load(Relaxed).add(start), piece.len())
        };
    });
}
