//! What a Python tensor holds. A write changes it, and a trace sees every read and write.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Result;
use crate::gil::{self, Unlock};
use crate::{body, trace};

pub const HELD: &str = "only a drop or a holder of the lock takes the value";

pub struct Cell {
    /// Nobody waits for the lock with the GIL held.
    pub value: Mutex<Option<heapwise::Tensor>>,
    /// The time of its making, which no other cell has.
    pub id: u64,
    /// The trace that its thread was in then.
    pub trace: Option<u64>,
    /// How often it has been written.
    pub version: AtomicU64,
}

/// A time that is later than every one before.
pub fn tick() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    CLOCK.fetch_add(1, Relaxed)
}

impl Cell {
    pub fn new(tensor: heapwise::Tensor) -> Arc<Self> {
        let (value, version) = (Mutex::new(Some(tensor)), AtomicU64::new(0));
        Arc::new(Self { value, id: tick(), trace: trace::current(), version })
    }

    /// Looks at its own value, whatever is being traced.
    pub fn peek<T: Send>(
        &self,
        py: Python<'_>,
        look: impl Fn(&heapwise::Tensor) -> T + Sync,
    ) -> PyResult<T> {
        match self.value.try_lock() {
            Some(held) => Ok(look(held.as_ref().expect(HELD))),
            None => py.unlocked(|| Ok(look(gil::lock(&self.value)?.as_ref().expect(HELD)))),
        }
    }

    /// Its value, or what stands in for that in this thread's trace.
    pub fn read(self: &Arc<Self>, py: Python<'_>) -> Result<heapwise::Tensor> {
        let shadow = trace::shadow(py, self, false)?;
        Ok(shadow.as_ref().unwrap_or(self).peek(py, Clone::clone)?)
    }

    /// Changes what [`read`](Self::read) gives.
    pub fn write<T: Send>(
        self: &Arc<Self>,
        py: Python<'_>,
        change: impl FnOnce(&mut heapwise::Tensor) -> heapwise::Result<T> + Send,
    ) -> Result<T> {
        body::require_writable(self)?;
        let shadow = trace::shadow(py, self, true)?;
        let cell = shadow.as_ref().unwrap_or(self);
        py.unlocked(|| {
            let mut held = gil::lock(&cell.value)?;
            cell.version.fetch_add(1, Relaxed);
            Ok(change(held.as_mut().expect(HELD))?)
        })
    }

    /// [`write`](Self::write) for two cells, which must be different ones.
    pub fn write_both<T: Send>(
        py: Python<'_>,
        cells: [&Arc<Self>; 2],
        change: impl FnOnce([&mut heapwise::Tensor; 2]) -> heapwise::Result<T> + Send,
    ) -> Result<T> {
        let [first, second] = cells.map(|cell| -> Result<_> {
            body::require_writable(cell)?;
            Ok(trace::shadow(py, cell, true)?.unwrap_or_else(|| cell.clone()))
        });
        let cells = [first?, second?];
        if Arc::ptr_eq(&cells[0], &cells[1]) {
            return Err(PyValueError::new_err("one tensor is given for two that change").into());
        }
        py.unlocked(|| {
            // The older is locked first, so that two threads cannot wait for each other.
            let older = usize::from(cells[1].id < cells[0].id);
            let mut held = [gil::lock(&cells[older].value)?, gil::lock(&cells[1 - older].value)?];
            held.swap(0, older);
            cells.iter().for_each(|cell| _ = cell.version.fetch_add(1, Relaxed));
            Ok(change(held.each_mut().map(|own| own.as_mut().expect(HELD)))?)
        })
    }
}
