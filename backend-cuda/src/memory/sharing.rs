//! Memory that other users of the context see too.

use std::any::Any;
use std::sync::Arc;

use heapwise_backend::{AddressSpace, BackendError, BackendResult, Buffer, Sharing};

use super::{Quarantine, address_of};
use crate::driver::Stream;

/// `kDLCUDA`.
const DLPACK_CUDA: i32 = 2;

/// The address of memory that someone else frees.
pub struct Foreign(pub u64);

/// The part of a device that other libraries meet.
pub struct Shared {
    pub stream: Arc<Stream>,
    /// The card's number to the driver.
    pub ordinal: i32,
    pub quarantine: Quarantine,
}

impl Sharing for Shared {
    fn address_space(&self) -> Option<AddressSpace> {
        let stream = Some(self.stream.raw().expose_provenance() as isize);
        Some(AddressSpace { device: (DLPACK_CUDA, self.ordinal), stream })
    }

    unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer> {
        match handle.downcast_ref::<u64>().ok_or_else(BackendError::foreign_handle)? {
            address if address.is_multiple_of(256) => Ok(Buffer::new(bytes, Foreign(*address))),
            _ => Err(BackendError::Failed("the address must be a multiple of 256".into())),
        }
    }

    fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>> {
        Ok(Box::new(address_of(buffer)?))
    }

    unsafe fn precede(&self, stream: isize) -> BackendResult<()> {
        // DLPack numbers the two default streams as the driver does.
        let stream = std::ptr::with_exposed_provenance_mut(stream as usize);
        // SAFETY: the caller answers for the stream.
        unsafe { self.stream.precede(stream) }
    }

    fn retire(&self, buffer: Buffer) {
        self.quarantine.hold(buffer);
    }

    fn wait_for_others(&self) -> BackendResult<()> {
        self.quarantine.wait_for_others()
    }
}
