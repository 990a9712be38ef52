//! Streams and events.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys;
use heapwise_backend::BackendResult;

use super::Context;
use crate::libraries::cu;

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
        let (_entered, mut raw) = (context.enter()?, ptr::null_mut());
        // SAFETY: the context is current, and the call writes one handle.
        unsafe {
            cu::cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
        }?;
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
        let _entered = self.context.enter()?;
        // SAFETY: both objects are alive.
        unsafe { cu::cuStreamWaitEvent(self.raw, mark.raw, 0) }
    }

    /// Holds the later work of another library's stream back until the work queued here is done.
    ///
    /// # Safety
    /// That stream must be alive.
    pub unsafe fn precede(&self, other: sys::CUstream) -> BackendResult<()> {
        let (_entered, mut status) = (self.context.enter()?, 0);
        // SAFETY: the caller vouches for the stream, and the call writes one integer.
        let asked = unsafe { cu::cuStreamIsCapturing(other, &mut status) };
        // A capture that waits for work outside it is void. So is that of a blocking stream when
        // the legacy stream is used, which the question's failure tells.
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        if asked.is_err() || status != idle {
            return self.wait();
        }
        let mark = self.mark()?;
        // SAFETY: both objects are alive.
        unsafe { cu::cuStreamWaitEvent(other, mark.raw, 0) }
    }

    /// Waits for the queued work, and gives the value that it leaves at an address.
    ///
    /// # Safety
    /// The context must be current, and the device must have a `T` there.
    pub unsafe fn read<T: bytemuck::Pod>(&self, address: u64) -> BackendResult<T> {
        let mut value = T::zeroed();
        let to = (&raw mut value).cast();
        // SAFETY: both sides hold a `T`, and a copy to pageable memory ends before it returns.
        unsafe { cu::cuMemcpyDtoHAsync_v2(to, address, size_of::<T>(), self.raw) }?;
        self.wait().map(|()| value)
    }

    /// Blocks until all queued work has finished.
    pub fn wait(&self) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: `self` owns the stream.
        unsafe { cu::cuStreamSynchronize(self.raw) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: `self` owns the stream, and the driver keeps it until its work has finished.
        self.context.destroy(|| unsafe { cu::cuStreamDestroy_v2(self.raw) });
    }
}

/// A mark in a stream. One that was never placed counts as reached.
pub struct Event {
    context: Arc<Context>,
    pub(super) raw: sys::CUevent,
}

// SAFETY: the driver locks an event for each call.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        Self::with_flags(context, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// One that reads the device's clock when it is reached.
    pub fn timestamp(context: &Arc<Context>) -> BackendResult<Self> {
        Self::with_flags(context, sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with_flags(context: &Arc<Context>, flags: sys::CUevent_flags) -> BackendResult<Self> {
        let (_entered, mut raw) = (context.enter()?, ptr::null_mut());
        // SAFETY: the context is current, and the call writes one handle.
        unsafe { cu::cuEventCreate(&mut raw, flags as u32) }?;
        Ok(Self { context: context.clone(), raw })
    }

    /// The time from an earlier timestamp to this one. Both have been reached.
    pub fn since(&self, earlier: &Self) -> BackendResult<Duration> {
        let (_entered, mut milliseconds) = (self.context.enter()?, 0.0);
        // SAFETY: both events are alive, and the call writes one number.
        unsafe { cu::cuEventElapsedTime(&mut milliseconds, earlier.raw, self.raw) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// Moves the mark behind the work queued so far.
    pub fn place(&self, stream: &Stream) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both objects are alive.
        unsafe { cu::cuEventRecord(self.raw, stream.raw) }
    }

    /// Blocks until the work before the mark has finished.
    pub fn wait(&self) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: `self` owns the event.
        unsafe { cu::cuEventSynchronize(self.raw) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event, and the driver keeps it until it is reached.
        self.context.destroy(|| unsafe { cu::cuEventDestroy_v2(self.raw) });
    }
}
