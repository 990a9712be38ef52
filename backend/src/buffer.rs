//! Handles to device memory.

use std::any::Any;
use std::fmt;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{BackendError, BackendResult};

/// A shared handle to one allocation of a backend. Equality is identity.
#[derive(Clone)]
pub struct Buffer {
    bytes: u64,
    heap: Option<usize>,
    host_address: Option<NonZeroUsize>,
    native: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    /// Wraps a backend's own buffer type, whose `Drop` frees the memory.
    pub fn new(bytes: u64, native: impl Any + Send + Sync) -> Self {
        Self { bytes, heap: None, host_address: None, native: Arc::new(native) }
    }

    /// Says which of the device's heaps holds the buffer, where that may not be the first choice.
    pub fn in_heap(self, heap: usize) -> Self {
        Self { heap: Some(heap), ..self }
    }

    /// Lets the CPU compute on the buffer where it is.
    ///
    /// # Safety
    /// While the buffer lives, all its bytes can be read at `address` as ordinary cached memory,
    /// and after [`Backend::wait`](crate::Backend::wait) they show all earlier writes.
    pub unsafe fn at_host_address(self, address: *mut u8) -> Self {
        Self { host_address: NonZeroUsize::new(address.expose_provenance()), ..self }
    }

    /// The heap given to [`in_heap`](Self::in_heap).
    pub fn heap(&self) -> Option<usize> {
        self.heap
    }

    /// The address given to [`at_host_address`](Self::at_host_address).
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        self.host_address.map(NonNull::with_exposed_provenance)
    }

    /// Tells this allocation from every other, while it lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.native).addr()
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
