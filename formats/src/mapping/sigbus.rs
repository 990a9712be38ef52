//! Survives the SIGBUS that a read raises once a mapped file has been truncated.
//!
//! No check beforehand can rule it out, since the file may be cut in the middle of an upload. The
//! handler puts zeros in place of the whole mapping and marks it, so the read runs to its end and
//! its result is rejected. Any other SIGBUS goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, iter, mem, ptr};

/// A place for one mapping, in a list that the handler walks with no lock. Places are used again,
/// and never freed.
#[derive(Debug, Default)]
struct Slot {
    is_taken: AtomicBool,
    /// 0 while the slot holds no mapping.
    start: AtomicUsize,
    length: AtomicUsize,
    has_faulted: AtomicBool,
    next: OnceLock<Box<Slot>>,
}

static SLOTS: OnceLock<Box<Slot>> = OnceLock::new();
/// The action that ours replaced, or else the error number from trying.
static PREVIOUS: OnceLock<Result<libc::sigaction, i32>> = OnceLock::new();

/// Covers a mapping, and must be dropped before it.
#[derive(Debug)]
pub(super) struct Guard(&'static Slot);

impl Guard {
    pub fn new(map: &memmap2::Mmap) -> io::Result<Self> {
        PREVIOUS.get_or_init(install).map_err(io::Error::from_raw_os_error)?;
        let mut slot = SLOTS.get_or_init(Box::default);
        while slot.is_taken.swap(true, SeqCst) {
            slot = slot.next.get_or_init(Box::default);
        }
        slot.has_faulted.store(false, SeqCst);
        slot.length.store(map.len(), SeqCst);
        slot.start.store(map.as_ptr().addr(), SeqCst);
        Ok(Self(slot))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.has_faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

impl Slot {
    /// Replaces the mapping with zeros if it holds this address.
    fn absorb(&self, address: usize) -> bool {
        let (start, length) = (self.start.load(SeqCst), self.length.load(SeqCst));
        // Reading `start` again rules out a length from the slot's next mapping.
        if start == 0 || address.wrapping_sub(start) >= length || self.start.load(SeqCst) != start {
            return false;
        }
        self.has_faulted.store(true, SeqCst);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
        let start = ptr::without_provenance_mut(start);
        // SAFETY: the range is one read-only mapping of ours, which the interrupted read borrows,
        // so it stays ours meanwhile. `mmap` is a bare system call, and takes no lock.
        unsafe { libc::mmap(start, length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn install() -> Result<libc::sigaction, i32> {
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let [mut ours, mut previous]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    ours.sa_sigaction = handle as Handler as usize;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: both pointers are valid, and `handle` neither allocates nor locks.
    match unsafe { libc::sigaction(libc::SIGBUS, &ours, &mut previous) } {
        0 => Ok(previous),
        _ => Err(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL)),
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() }.addr();
    let mut slots = iter::successors(SLOTS.get(), |slot| slot.next.get());
    if slots.any(|slot| slot.absorb(address)) {
        return;
    }
    let previous = PREVIOUS.get().and_then(|previous| previous.as_ref().ok());
    match previous.filter(|action| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)) {
        // SAFETY: the flag says that the handler has this signature.
        Some(action) if action.sa_flags & libc::SA_SIGINFO != 0 => unsafe {
            mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
        },
        // SAFETY: without the flag, a handler takes the signal alone.
        Some(action) => unsafe {
            mem::transmute::<usize, extern "C" fn(c_int)>(action.sa_sigaction)(signal);
        },
        // SAFETY: both calls are async-signal-safe. The signal ends the process once this returns.
        None => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
    }
}
