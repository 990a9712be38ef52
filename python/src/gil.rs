//! How a call leaves the GIL and comes back, so that Ctrl-C and `fork` find it in a safe state.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

const NAP: Duration = Duration::from_micros(200);

/// The threads that are in the engine, whose locks a forked child would find held for ever.
static BUSY: AtomicUsize = AtomicUsize::new(0);
static IS_FORKING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread counts in `BUSY`, or is the one that forks.
    static IS_ADMITTED: Cell<bool> = const { Cell::new(false) };
    static IN_SIGNAL_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// What a signal's handler raised, until the call that it stopped has returned.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Counts this thread as busy or not, and undoes that when dropped.
struct Presence(bool);

impl Presence {
    fn set(is_busy: bool) -> Self {
        Self(Self::replace(is_busy))
    }

    fn replace(is_busy: bool) -> bool {
        let was_busy = IS_ADMITTED.replace(is_busy);
        match (was_busy, is_busy) {
            (true, false) => _ = BUSY.fetch_sub(1, SeqCst),
            (false, true) => loop {
                BUSY.fetch_add(1, SeqCst);
                if !IS_FORKING.load(SeqCst) {
                    break;
                }
                BUSY.fetch_sub(1, SeqCst);
                thread::sleep(NAP);
            },
            _ => {}
        }
        was_busy
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        Self::replace(self.0);
    }
}

pub trait Unlock {
    /// Calls the engine without the GIL.
    fn unlocked<T: Send>(self, call: impl FnOnce() -> T + Send) -> T;
}

impl Unlock for Python<'_> {
    fn unlocked<T: Send>(self, call: impl FnOnce() -> T + Send) -> T {
        self.detach(|| {
            let _busy = Presence::set(true);
            call()
        })
    }
}

/// Calls Python from inside [`Unlock::unlocked`], where the engine holds no lock.
pub fn call_back<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
    let _away = Presence::set(false);
    Python::attach(call)
}

/// Stops a device's call when a signal's handler raises.
pub fn interrupt() -> heapwise::Interrupt {
    heapwise::Interrupt::new(|| {
        let was_inside = IN_SIGNAL_HANDLER.replace(true);
        let raised = call_back(|py| py.check_signals()).err();
        IN_SIGNAL_HANDLER.set(was_inside);
        raised.map(|error| RAISED.set(Some(error))).is_some()
    })
}

/// What stopped the call that has just been interrupted.
pub fn take_raised() -> Option<PyErr> {
    RAISED.take()
}

/// Waits for a lock, unless the call that a signal has paused may be what holds it.
pub fn lock<T>(mutex: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    match IN_SIGNAL_HANDLER.get() {
        false => Ok(mutex.lock()),
        true => mutex.try_lock().ok_or_else(|| {
            PyRuntimeError::new_err(
                "a signal's handler cannot use a tensor that the paused call is writing; raise an \
                 exception there, and use the tensor where that is caught",
            )
        }),
    }
}

/// Waits until no other thread is in the engine, and keeps them out until [`after_fork`].
#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    py.detach(|| {
        while IS_FORKING.swap(true, SeqCst) {
            thread::sleep(NAP);
        }
        while BUSY.load(SeqCst) > 0 {
            thread::sleep(NAP);
        }
    });
    IS_ADMITTED.set(true);
}

#[pyfunction]
pub fn after_fork(in_child: bool) {
    if in_child {
        BUSY.store(0, SeqCst);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        crate::exit::skip_inherited_handlers();
    }
    IS_ADMITTED.set(false);
    IS_FORKING.store(false, SeqCst);
}
