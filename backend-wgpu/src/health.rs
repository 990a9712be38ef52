//! Collects the errors that wgpu reports out of band, which would otherwise be panics.

use std::sync::{Arc, OnceLock};

use heapwise_backend::{BackendError, BackendResult};

/// The first fault after which a device's results cannot be trusted.
#[derive(Clone, Default)]
pub struct Health(Arc<OnceLock<String>>);

impl Health {
    /// Listens for the loss of a device, and for the errors that no scope catches. Those come from
    /// queued work, which wgpu then drops.
    pub fn watch(device: &wgpu::Device) -> Self {
        let health = Self::default();
        let (on_error, on_loss) = (health.clone(), health.clone());
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.lose(explain(&error)))));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.lose(format!("{message} ({reason:?})"));
        });
        health
    }

    /// Fails if the device has been lost.
    pub fn check(&self) -> BackendResult<()> {
        self.0.get().map_or(Ok(()), |reason| Err(BackendError::Lost(reason.clone())))
    }

    /// Gives up on the device. The error tells the first reason.
    pub fn lose(&self, reason: impl Into<String>) -> BackendError {
        BackendError::Lost(self.0.get_or_init(|| reason.into()).clone())
    }
}

/// A scope for each kind of error, in the order in which they close.
pub struct Scopes([wgpu::ErrorScopeGuard; 3]);

impl Scopes {
    /// Starts to catch the errors of this thread's calls.
    pub fn open(device: &wgpu::Device) -> Self {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let mut scopes =
            [Validation, Internal, OutOfMemory].map(|kind| device.push_error_scope(kind));
        scopes.reverse();
        Self(scopes)
    }

    /// Stops, and gives the error if there was one.
    pub fn close(self) -> impl Future<Output = Option<wgpu::Error>> {
        let [memory, internal, validation] = self.0.map(wgpu::ErrorScopeGuard::pop);
        async { memory.await.or(internal.await).or(validation.await) }
    }
}

/// An error's text, on one line.
pub fn explain(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
