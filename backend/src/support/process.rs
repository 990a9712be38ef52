//! Survives a fork, which copies a process's memory but none of its other threads.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from those that it was forked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// Why a forked child has no GPU, and the remedy.
    pub const FORKED: &str = "a GPU's driver does not survive a fork; spawn the process instead, as \
        multiprocessing.get_context(\"spawn\") does";

    /// The calling process. It costs no system call.
    pub fn current() -> Self {
        #[cfg(unix)]
        {
            static WATCH: std::sync::Once = std::sync::Once::new();
            extern "C" fn count() {
                FORKS.fetch_add(1, Relaxed);
            }
            // SAFETY: the handler only adds to an atomic, which a forked child may do.
            WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        }
        Self(FORKS.load(Relaxed))
    }

    /// Whether this is the calling process, and not its parent.
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A value that each process makes for itself on first use, such as a pool of threads. It is never
/// dropped, since a child cannot join its parent's threads.
pub struct PerProcess<T>(AtomicPtr<(Process, T)>, PhantomData<T>);

impl<T> PerProcess<T> {
    /// Holds nothing yet.
    #[expect(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// This process's value. Threads that race may each call `make`, and all but one value is dropped.
    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        loop {
            let held = self.0.load(Acquire);
            // SAFETY: a pointer that was stored is to a box that is never freed or written.
            match unsafe { held.as_ref() } {
                Some((process, value)) if process.is_current() => return value,
                _ => {}
            }
            let new = Box::into_raw(Box::new((Process::current(), make())));
            if self.0.compare_exchange(held, new, AcqRel, Acquire).is_err() {
                // SAFETY: it is the box from above, which no other thread has seen.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
