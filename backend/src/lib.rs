//! The contract between the engine and a backend.
//!
//! The engine validates every op and turns it into a [`Plan`], so a backend trusts what it is
//! given. A device is one in-order queue: writes, runs and downloads take effect in the order of
//! their calls, which may come from any thread. The engine recycles a buffer as soon as its tensor
//! is dropped and relies on that order, so a backend keeps a buffer's memory alive until the work
//! queued on it has finished.
//!
//! No method may panic, abort or hang on a driver's refusal.

mod buffer;
mod bytes;
mod custom;
mod device;
mod dtype;
mod expr;
mod layout;
mod plan;
mod sharing;
mod step;
mod support;

use std::task::{Context, Poll};
use std::time::Duration;

pub use buffer::{Buffer, Region};
pub use bytes::Bytes;
pub use custom::*;
pub use device::*;
pub use dtype::blocks::{Blocks, Codes, Factors, Field, Plane, ScaleType};
pub use dtype::grid::{Grid, Run};
#[doc(hidden)]
pub use dtype::sealed;
pub use dtype::{DType, Element};
pub use expr::*;
pub use half::{bf16, f16};
pub use layout::{Dims, Layout, MAX_RANK};
pub use plan::{Action, Plan, Transfer, View};
pub use sharing::{AddressSpace, Sharing};
pub use step::*;
pub use support::*;

/// The result of a backend call.
pub type BackendResult<T> = Result<T, BackendError>;

/// Why a backend call failed. The engine adds the op, the shapes and the device.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    /// The driver refused memory. The device is still usable.
    #[error("out of memory")]
    OutOfMemory,
    /// There is no such driver or device. The text gives the reason and the remedy.
    #[error("{0}")]
    Unavailable(String),
    /// The device is gone, and every later call fails too.
    #[error("the device was lost: {0}")]
    Lost(String),
    /// As [`Lost`](Self::Lost), where opening the device again in this process cannot help.
    #[error("the device was lost: {0}")]
    LostForGood(String),
    /// A buffer's memory went with a device that has since been recovered. Only the engine says so.
    #[error("the memory went with a lost device")]
    Revoked,
    /// The caller asked to stop. Only the engine says so.
    #[error("interrupted")]
    Interrupted,
    /// A custom kernel does not compile, does not fit its arguments or the device, or failed.
    #[error("{0}")]
    Rejected(String),
    /// Any other refusal, with the name of the call that failed.
    #[error("{0}")]
    Failed(String),
}

impl BackendError {
    /// The answer to a [handle](Sharing) of another API.
    pub fn foreign_handle() -> Self {
        Self::Failed("the buffer is not one of this device's API".into())
    }

    /// The answer of a device that cannot time its kernels.
    pub fn no_timestamps() -> Self {
        Self::Failed("the device has no timestamps; run without a profile".into())
    }
}

/// One open device.
pub trait Backend: Send + Sync {
    /// The device's name, heaps and limits.
    fn describe(&self) -> &DeviceInfo;

    /// Whether the backend has a kernel for this fused step. Where it has none, the engine runs
    /// the step's parts. Never asked of a [primitive](Step::is_primitive) or a custom kernel.
    /// The answer must be the same for steps of one [form](Step::form).
    fn supports(&self, kernel: &Step) -> bool;

    /// The tilings that it could run a step with, by numbers of its own that keep their meaning,
    /// starting with the one that it expects to be fastest. The engine times them, and asks for
    /// one in [`Plan::tilings`]. They must all give the same bits, and need no scratch.
    fn tilings(&self, _kernel: &Step) -> Vec<u32> {
        Vec::new()
    }

    /// Makes a buffer with undefined contents. `bytes` is a positive multiple of 256, and at most
    /// [`DeviceInfo::max_buffer_bytes`].
    fn allocate(&self, bytes: u64) -> BackendResult<Buffer>;

    /// As [`allocate`](Self::allocate), but in system memory, which kernels reach over PCIe.
    /// It never takes video memory. Every call that takes a buffer takes one of these too.
    /// Called only if the device [reads host memory](DeviceInfo::reads_host_memory).
    fn allocate_host(&self, _bytes: u64) -> BackendResult<Buffer> {
        Err(BackendError::OutOfMemory)
    }

    /// A buffer on the same memory as another device's, if kernels can read it there. The engine
    /// never writes to it.
    fn borrow(&self, _buffer: &Buffer) -> Option<Buffer> {
        None
    }

    /// How it shares buffers with other libraries, if it can.
    fn sharing(&self) -> Option<&dyn Sharing> {
        None
    }

    /// How many more bytes the driver expects to grant this process in a heap, if it tells.
    fn free_bytes(&self, _heap: usize) -> Option<u64> {
        None
    }

    /// Queues a copy of `bytes` to `offset`, which is a multiple of 4. `bytes` has any length and
    /// alignment; the backend may overwrite what follows it up to a multiple of 4.
    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()>;

    /// Makes a reusable path to the host for up to `capacity` bytes, a positive multiple of 4.
    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>>;

    /// Compiles a custom kernel, after checking that it has this signature and fits the device.
    /// Gives `None` for a kind of code that the device does not run.
    fn load(&self, _signature: &'static Signature, _: &Source) -> BackendResult<Option<Loaded>> {
        Ok(None)
    }

    /// Chooses and compiles the kernels of a plan. It may be slow; the engine caches the result.
    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>>;

    /// Blocks until all queued work has finished. Not called on the web.
    fn wait(&self) -> BackendResult<()>;

    /// Gives the driver back the memory that the backend holds but does not use.
    fn trim(&self) -> BackendResult<()>;

    /// Frees the compiled kernels that no [`Executable`] uses.
    fn release_kernels(&self) {}
}

/// A plan whose kernels are ready to run.
///
/// `buffers` holds one buffer for each slot of the plan, then one for each entry of
/// [`scratch`](Self::scratch). Two slots hold the same buffer only if no step writes to either.
pub trait Executable: Send + Sync {
    /// The bytes of each buffer that the kernels need for themselves, such as partial sums. Each
    /// is at most the device's own limit. Their contents are undefined when a run starts.
    fn scratch(&self) -> &[u64];

    /// Queues one run. The backend may hold it back until the next download or wait. `arguments`
    /// are the numbers that the plan [leaves open](Uniform::Argument).
    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()>;

    /// Records a run on these buffers, without queueing it, in the form that is cheapest to repeat.
    /// The plan takes no arguments.
    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>>;

    /// Makes one run with a timestamp of the device around each kernel, and waits for it.
    fn time(&self, _buffers: &[Buffer], _arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        Err(BackendError::no_timestamps())
    }
}

/// When a kernel ran, from the start of its run.
#[derive(Clone, Debug)]
pub struct Timing {
    /// The step of the plan that it belongs to.
    pub step: usize,
    /// The backend's name for it.
    pub kernel: &'static str,
    /// Its start and its end.
    pub span: std::ops::Range<Duration>,
}

/// A recorded run. It keeps its buffers and kernels alive.
pub trait Recording: Send + Sync {
    /// Starts the run without waiting for it, even while an earlier replay is in flight.
    /// It allocates nothing on the host or the device, as far as the API allows.
    fn replay(&self) -> BackendResult<()>;
}

/// A path from device buffers to the host. Once made, it allocates nothing, as far as the API
/// allows. It may be dropped or started again while a copy is in flight.
pub trait Download: Send {
    /// Starts a copy of `regions`, packed one after another, behind the work queued so far.
    fn start(&mut self, regions: &[Region]) -> BackendResult<()>;

    /// Says whether [`finish`](Self::finish) can be called. A backend that can block is always
    /// ready; one that cannot, as in a browser, wakes the task when the copy has arrived.
    fn poll_ready(&mut self, _context: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Waits for the copy, but not for work queued after it, and lends its bytes to `receive`.
    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()>;
}
