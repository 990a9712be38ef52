//! Handles to device memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{BackendError, BackendResult};

/// A shared handle to one allocation of a backend. Equality is identity.
#[derive(Clone)]
pub struct Buffer {
    bytes: u64,
    native: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    /// Wraps a backend's own buffer type, whose `Drop` frees the memory.
    pub fn new(bytes: u64, native: impl Any + Send + Sync) -> Self {
        Self { bytes, native: Arc::new(native) }
    }

    /// The size of the allocation.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The value given to [`new`](Self::new), for a backend that has several types of buffer.
    pub fn try_native<T: Any>(&self) -> Option<&T> {
        self.native.downcast_ref()
    }

    /// The value given to [`new`](Self::new).
    pub fn native<T: Any>(&self) -> BackendResult<&T> {
        self.try_native()
            .ok_or_else(|| BackendError::Failed("the buffer belongs to another backend".into()))
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.native, &other.native)
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.bytes, Arc::as_ptr(&self.native).cast::<()>())
    }
}

/// Part of a buffer.
#[derive(Clone, Debug)]
pub struct Region {
    /// The buffer.
    pub buffer: Buffer,
    /// The first byte, a multiple of 4.
    pub offset: u64,
    /// The length, a positive multiple of 4.
    pub bytes: u64,
}
