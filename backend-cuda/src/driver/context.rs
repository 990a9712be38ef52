//! A GPU's context.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use heapwise_backend::BackendResult;

use super::Card;
use crate::libraries::cu;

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
        let mut raw = ptr::null_mut();
        // SAFETY: a card's handle came from `cuDeviceGet`, and the call writes one handle.
        unsafe { cu::cuDevicePrimaryCtxRetain(&mut raw, card.handle) }?;
        Ok(Arc::new(Self { device: card.handle, raw, is_retained: true }))
    }

    /// # Safety
    /// The context must outlive this.
    pub unsafe fn borrowed(raw: sys::CUcontext) -> BackendResult<Arc<Self>> {
        let (mut context, mut device) = (Self { device: 0, raw, is_retained: false }, 0);
        let entered = context.enter()?;
        // SAFETY: a context is current, and the call writes one handle.
        unsafe { cu::cuCtxGetDevice(&mut device) }?;
        drop(entered);
        context.device = device;
        Ok(Arc::new(context))
    }

    /// A number that no other context of this process has had, or will have.
    pub fn id(&self) -> BackendResult<u64> {
        let mut id = 0;
        // SAFETY: `self` retains the context, and the call writes one integer.
        unsafe { cu::cuCtxGetId(self.raw, &mut id) }.map(|()| id)
    }

    /// Makes this the thread's context until the guard is dropped, which restores the caller's.
    ///
    /// It also relaxes the thread's capture mode. Otherwise to allocate, free or wait, even on our
    /// own stream, would void a graph that another library is capturing on any thread.
    pub fn enter(&self) -> BackendResult<Entered<'_>> {
        // SAFETY: `self` retains the context.
        unsafe { cu::cuCtxPushCurrent_v2(self.raw) }?;
        let mut entered = Entered { callers_mode: None, context: PhantomData };
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps one mode for another.
        unsafe { cu::cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        entered.callers_mode = Some(mode);
        Ok(entered)
    }

    /// The bytes of the card's memory that nobody holds.
    pub fn free_bytes(&self) -> BackendResult<u64> {
        let _entered = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: a context is current, and the call writes two integers.
        unsafe { cu::cuMemGetInfo_v2(&mut free, &mut total) }.map(|()| free as u64)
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
        let _ = self.is_retained.then(|| unsafe { cu::cuDevicePrimaryCtxRelease_v2(self.device) });
    }
}

/// Keeps a context current. It cannot leave its thread.
pub struct Entered<'a> {
    callers_mode: Option<CUstreamCaptureMode>,
    context: PhantomData<(&'a Context, *const ())>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.callers_mode {
            // SAFETY: the call swaps one mode for another.
            let _ = unsafe { cu::cuThreadExchangeStreamCaptureMode(mode) };
        }
        // SAFETY: `enter` pushed a context on this thread, and the pointer is to a local.
        let _ = unsafe { cu::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}
