//! Memory that another library, or the application, uses too.

use std::any::Any;

use crate::{BackendResult, Buffer};

/// Where the addresses of a backend point, as DLPack names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressSpace {
    /// The `DLDeviceType` and the index.
    pub device: (i32, i32),
    /// The stream that the backend queues its work on, where there are streams.
    pub stream: Option<isize>,
}

/// The part of a backend that shares buffers. A handle is the API's own name for one, and a `u64`
/// where that is an address.
pub trait Sharing {
    /// `None` unless handles are addresses.
    fn address_space(&self) -> Option<AddressSpace> {
        None
    }

    /// A buffer on memory that the backend does not own. `bytes` is a positive multiple of 256.
    ///
    /// # Safety
    /// The memory is this device's, starts at a multiple of 256, has so many bytes, and lives as
    /// long as work is queued on it.
    unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer>;

    /// The handle of a buffer, once all queued work has been handed to the driver.
    fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>>;

    /// Holds the later work of another stream back until the work queued so far has finished.
    ///
    /// # Safety
    /// The stream is a live one of this device.
    unsafe fn precede(&self, _stream: isize) -> BackendResult<()> {
        Ok(())
    }

    /// Takes an exported buffer that the engine is done with, while another library's streams may
    /// still have work on it. It frees the buffer later, by the next trim, and must not wait now.
    fn retire(&self, _buffer: Buffer) {}

    /// Blocks until other libraries' streams are done with what was exported. It must leave their
    /// graph captures alone.
    fn wait_for_others(&self) -> BackendResult<()> {
        Ok(())
    }
}
