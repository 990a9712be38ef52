//! wgpu in a native process.

use std::mem;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use heapwise_backend::{BackendError, BackendResult};
use wgpu::wgc;
use wgpu::wgt::PollType;

use super::Submission;
use crate::health::{Health, Scopes, explain};

/// An open device.
pub struct Gpu {
    pub device: wgpu::Device,
    pub health: Health,
    // `wgpu::Device::poll` panics on a lost device; the layer below it returns an error.
    core_device: Arc<wgc::device::Device>,
    core_queue: Arc<wgc::device::queue::Queue>,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, health: Health) -> BackendResult<Self> {
        let (core_device, core_queue) = device
            .as_core()
            .zip(queue.as_core())
            .ok_or_else(|| BackendError::Failed("the device is not one of wgpu-core's".into()))?;
        Ok(Self { health, device, core_device, core_queue })
    }

    /// The nanoseconds in a tick of the device's timestamps, if it has any.
    pub fn timestamp_period(&self) -> Option<f32> {
        let has_any = self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        has_any.then(|| self.core_queue.get_timestamp_period())
    }

    /// Makes objects. If that fails, the device stays usable.
    pub fn make<T>(&self, make: impl FnOnce(&wgpu::Device) -> T) -> BackendResult<T> {
        let scopes = Scopes::open(&self.device);
        let made = make(&self.device);
        // Outside a browser, the answer is ready at once.
        let caught = pin!(scopes.close()).poll(&mut Context::from_waker(Waker::noop()));
        self.health.check()?;
        match caught {
            Poll::Ready(Some(wgpu::Error::OutOfMemory { .. })) => Err(BackendError::OutOfMemory),
            Poll::Ready(Some(error)) => Err(BackendError::Failed(explain(&error))),
            _ => Ok(made),
        }
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> BackendResult<Submission> {
        let submission = self.core_queue.submit(commands.as_core().as_slice());
        self.health.check()?;
        submission.ok_or_else(|| self.health.lose("wgpu refused a submission"))
    }

    /// Blocks until a submission has finished, and frees what only finished work held.
    pub fn wait(&self, submission: Submission) -> BackendResult<()> {
        self.poll(PollType::Wait { submission_index: Some(submission), timeout: None })
    }

    /// Maps part of a buffer, all of whose work has finished.
    pub fn map(
        &self,
        buffer: &wgpu::Buffer,
        mode: wgpu::MapMode,
        range: Range<u64>,
    ) -> BackendResult<()> {
        let (sender, answer) = mpsc::sync_channel(1);
        buffer.map_async(mode, range, move |result| drop(sender.send(result)));
        // Another thread's poll may be the one that answers, so this one's may find nothing to do.
        self.poll(PollType::Poll)?;
        match answer.recv() {
            Ok(Ok(())) => Ok(()),
            _ => Err(self.health.lose("a buffer could not be mapped")),
        }
    }

    fn poll(&self, how: PollType<Submission>) -> BackendResult<()> {
        self.core_device
            .poll(how)
            .map_err(|error| self.health.lose(format!("waiting failed: {error}")))?;
        self.health.check()
    }
}

/// The mapping of a copy's target. It begins only when the copy has finished, since wgpu may
/// answer a second request with the completion of a first one that was cancelled.
#[derive(Default)]
pub struct Readback {
    submission: Submission,
    mapped: bool,
}

impl Readback {
    /// Frees the buffer for another copy.
    pub fn cancel(&mut self, buffer: &wgpu::Buffer) {
        if mem::take(&mut self.mapped) {
            buffer.unmap();
        }
    }

    /// Notes that a copy to the buffer has been submitted.
    pub fn start(&mut self, _buffer: &wgpu::Buffer, _bytes: u64, submission: Submission) {
        self.submission = submission;
    }

    /// Whether [`map`](Self::map) may be called.
    pub fn poll_ready(&mut self, _gpu: &Gpu, _context: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Leaves the copied bytes mapped.
    pub fn map(&mut self, gpu: &Gpu, buffer: &wgpu::Buffer, bytes: u64) -> BackendResult<()> {
        if !self.mapped {
            gpu.wait(self.submission)?;
            gpu.map(buffer, wgpu::MapMode::Read, 0..bytes)?;
            self.mapped = true;
        }
        Ok(())
    }
}
