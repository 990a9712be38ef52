//! Copies large runs of bytes on several threads. One reaches a fraction of a GPU link's speed,
//! and less while it faults a mapped file in.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{ptr, thread};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

const PIECE_BYTES: usize = 256 << 10;
const MAX_THREADS: usize = 16;

/// Not rayon's global pool, whose threads may all be waiting for a lock that the caller holds.
static COPIERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = thread::available_parallelism().ok()?.get().min(MAX_THREADS);
    let builder = ThreadPoolBuilder::new().thread_name(|index| format!("heapwise-copy-{index}"));
    builder.num_threads(threads).build().ok()
});

/// Copies `bytes` to `target`.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
pub unsafe fn copy_in_parallel(bytes: &[u8], target: *mut u8) {
    let target = AtomicPtr::new(target);
    // SAFETY: each call has its own part of the range that the caller vouches for.
    let copy = |(at, piece): (usize, &[u8])| unsafe {
        let target = target.load(Relaxed).add(at * PIECE_BYTES);
        ptr::copy_nonoverlapping(piece.as_ptr(), target, piece.len());
    };
    // A thread of another pool would take that pool's tasks while it waits, with our locks held.
    let may_wait = bytes.len() >= 4 * PIECE_BYTES && rayon::current_thread_index().is_none();
    match may_wait.then(|| COPIERS.as_ref()).flatten() {
        Some(pool) => pool.install(|| bytes.par_chunks(PIECE_BYTES).enumerate().for_each(copy)),
        None => copy((0, bytes)),
    }
}
