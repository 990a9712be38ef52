//! A GPU's context, and its streams and events.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result::{event, mem_get_info, primary_ctx, stream};
use cudarc::driver::sys;
use heapwise_core::backend::BackendResult;
use parking_lot::RwLock;

use super::{Card, Check};

/// Captures share this, and a wait for a context takes it alone, since the driver can crash if
/// they meet. It is one for the process, because several devices may have one context.
pub(super) static CAPTURES: RwLock<()> = RwLock::new(());

/// A GPU's primary context, which other CUDA users in the process share, or an application's own.
pub struct Context {
    pub device: sys::CUdevice,
    raw: sys::CUcontext,
    is_retained: bool,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(card: &Card) -> BackendResult<Arc<Self>> {
        // SAFETY: a card's handle came from `cuDeviceGet`.
        let raw = unsafe { primary_ctx::retain(card.handle) }.check("cuDevicePrimaryCtxRetain")?;
        Ok(Arc::new(Self { device: card.handle, raw, is_retained: true }))
    }

    /// # Safety
    /// The driver must have started, and the context must outlive this.
    pub unsafe fn borrowed(raw: sys::CUcontext) -> BackendResult<Arc<Self>> {
        let (mut context, mut device) = (Self { device: 0, raw, is_retained: false }, 0);
        let entered = context.enter()?;
        // SAFETY: a context is current, and the call writes one handle.
        unsafe { sys::cuCtxGetDevice(&mut device) }.check("cuCtxGetDevice")?;
        drop(entered);
        context.device = device;
        Ok(Arc::new(context))
    }

    /// Blocks until every stream of the context has finished.
    pub fn wait(&self) -> BackendResult<()> {
        let (_alone, _entered) = (CAPTURES.write(), self.enter()?);
        // SAFETY: a context is current.
        unsafe { sys::cuCtxSynchronize() }.check("cuCtxSynchronize")
    }

    /// Makes this the thread's context until the guard is dropped, which restores the caller's.
    pub fn enter(&self) -> BackendResult<Entered<'_>> {
        // SAFETY: `self` retains the context.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.check("cuCtxPushCurrent")?;
        Ok(Entered(PhantomData))
    }

    /// The bytes of the card's memory that nobody holds.
    pub fn free_bytes(&self) -> BackendResult<u64> {
        let _entered = self.enter()?;
        mem_get_info().map(|(free, _total)| free as u64).check("cuMemGetInfo")
    }

    /// Runs a destructor in the context. A failure is dropped, as there is no caller to tell, and
    /// the next call reports a lost device.
    pub fn destroy<T>(&self, destructor: impl FnOnce() -> T) {
        if let Ok(_entered) = self.enter() {
            destructor();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this pairs with the retain in `new`, and every object made in the context holds
        // a reference to `self`.
        let _ = self.is_retained.then(|| unsafe { primary_ctx::release(self.device) });
    }
}

/// Keeps a context current. It cannot leave its thread.
pub struct Entered<'a>(PhantomData<(&'a Context, *const ())>);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread, and the pointer is to a local.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// An in-order queue, independent of the default stream.
pub struct Stream {
    pub context: Arc<Context>,
    raw: sys::CUstream,
}

// SAFETY: the driver locks a stream for each call.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        let _entered = context.enter()?;
        let raw = stream::create(stream::StreamKind::NonBlocking).check("cuStreamCreate")?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    /// A new mark behind the work queued so far.
    pub fn mark(&self) -> BackendResult<Event> {
        let event = Event::new(&self.context)?;
        event.place(self).map(|()| event)
    }

    /// Holds later work back until another stream reaches a mark. The host does not wait.
    pub fn follow(&self, mark: &Event) -> BackendResult<()> {
        // SAFETY: `self` owns the stream.
        unsafe { mark.hold_back(self.raw) }
    }

    /// Waits for the queued work, and gives the value that it leaves at an address.
    ///
    /// # Safety
    /// The context must be current, and the device must have a `T` there.
    pub unsafe fn read<T: bytemuck::Pod>(&self, address: u64) -> BackendResult<T> {
        let mut value = T::zeroed();
        // SAFETY: both sides hold a `T`, and a copy to pageable memory ends before it returns.
        unsafe {
            sys::cuMemcpyDtoHAsync_v2((&raw mut value).cast(), address, size_of::<T>(), self.raw)
        }
        .check("cuMemcpyDtoHAsync")?;
        self.wait().map(|()| value)
    }

    /// Blocks until all queued work has finished.
    pub fn wait(&self) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: `self` owns the stream.
        unsafe { stream::synchronize(self.raw) }.check("cuStreamSynchronize")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `self` owns the stream, and the driver keeps it until its work has finished.
        self.context.destroy(|| unsafe { stream::destroy(self.raw) });
    }
}

/// A mark in a stream. One that was never placed counts as reached.
pub struct Event {
    context: Arc<Context>,
    raw: sys::CUevent,
}

// SAFETY: the driver locks an event for each call.
unsafe impl Send for Event {}

impl Event {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        Self::with_flags(context, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// A mark behind the work queued so far, which reads the device's clock. In a stream that
    /// `is_captured`, it does so when the graph runs.
    pub fn timestamp(stream: &Stream, is_captured: bool) -> BackendResult<Self> {
        let event = Self::with_flags(&stream.context, sys::CUevent_flags::CU_EVENT_DEFAULT)?;
        let _entered = stream.context.enter()?;
        let external = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        let flags = if is_captured { external } else { 0 };
        // SAFETY: both objects are alive.
        unsafe { sys::cuEventRecordWithFlags(event.raw, stream.raw, flags) }
            .check("cuEventRecordWithFlags")?;
        Ok(event)
    }

    /// The time from an earlier timestamp to this one. Both have been reached.
    pub fn since(&self, earlier: &Self) -> BackendResult<Duration> {
        let _entered = self.context.enter()?;
        // SAFETY: both events are alive.
        let milliseconds =
            unsafe { event::elapsed(earlier.raw, self.raw) }.check("cuEventElapsedTime")?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn with_flags(context: &Arc<Context>, flags: sys::CUevent_flags) -> BackendResult<Self> {
        let _entered = context.enter()?;
        Ok(Self { context: context.clone(), raw: event::create(flags).check("cuEventCreate")? })
    }

    /// Moves the mark behind the work queued so far.
    pub fn place(&self, stream: &Stream) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both objects are alive.
        unsafe { event::record(self.raw, stream.raw) }.check("cuEventRecord")
    }

    /// Makes the later work of a stream wait for the mark.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn hold_back(&self, stream: sys::CUstream) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both objects are alive.
        unsafe { sys::cuStreamWaitEvent(stream, self.raw, 0) }.check("cuStreamWaitEvent")
    }

    /// Blocks until the work before the mark has finished.
    pub fn wait(&self) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: `self` owns the event.
        unsafe { event::synchronize(self.raw) }.check("cuEventSynchronize")
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event, and the driver keeps it until it is reached.
        self.context.destroy(|| unsafe { event::destroy(self.raw) });
    }
}
