//! WebGPU in a browser, where nothing may block and errors arrive late.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use heapwise_backend::BackendResult;
use parking_lot::Mutex;

use super::Submission;
use crate::health::{Health, Scopes, explain};

/// An open device.
pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub health: Health,
    /// The error scopes that the browser has yet to answer. No result is given before it has.
    scopes: Pending,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, health: Health) -> BackendResult<Self> {
        Ok(Self { health, device, queue, scopes: Pending::default() })
    }

    /// Reading timestamps would block.
    pub fn timestamp_period(&self) -> Option<f32> {
        None
    }

    /// Makes objects. A failure is known only after they have been used, so it loses the device.
    pub fn make<T>(&self, make: impl FnOnce(&wgpu::Device) -> T) -> BackendResult<T> {
        let scopes = Scopes::open(&self.device);
        let made = make(&self.device);
        let (caught, health, answer) = (scopes.close(), self.health.clone(), self.scopes.add());
        wasm_bindgen_futures::spawn_local(async move {
            if let Some(error) = caught.await {
                health.lose(explain(&error));
            }
            answer();
        });
        self.health.check().map(|()| made)
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> BackendResult<Submission> {
        self.make(|_| self.queue.submit([commands])).map(|_| 0)
    }

    /// Cannot wait. The browser bounds queued work and frees memory by itself.
    pub fn wait(&self, _submission: Submission) -> BackendResult<()> {
        self.health.check()
    }
}

/// The mapping of a copy's target.
#[derive(Default)]
pub struct Readback {
    request: Pending,
}

impl Readback {
    /// Frees the buffer for another copy.
    pub fn cancel(&mut self, buffer: &wgpu::Buffer) {
        buffer.unmap();
    }

    /// Notes that a copy to the buffer has been submitted.
    pub fn start(&mut self, buffer: &wgpu::Buffer, bytes: u64, _submission: Submission) {
        let answer = self.request.add();
        // A refusal leaves the buffer unmapped, which reading it reports.
        buffer.map_async(wgpu::MapMode::Read, 0..bytes, move |_| answer());
    }

    /// Whether [`map`](Self::map) may be called.
    pub fn poll_ready(&mut self, gpu: &Gpu, context: &mut Context<'_>) -> Poll<()> {
        std::task::ready!(self.request.poll(context));
        gpu.scopes.poll(context)
    }

    /// Leaves the copied bytes mapped.
    pub fn map(&mut self, gpu: &Gpu, _buffer: &wgpu::Buffer, _bytes: u64) -> BackendResult<()> {
        gpu.health.check()
    }
}

/// Counts the answers that the browser owes, and wakes tasks when none is left.
#[derive(Default)]
struct Pending(Arc<Mutex<(usize, Vec<Waker>)>>);

impl Pending {
    /// Counts one more, until the function that it gives is called.
    fn add(&self) -> impl FnOnce() + use<> {
        self.0.lock().0 += 1;
        let shared = self.0.clone();
        move || {
            let (owed, wakers) = &mut *shared.lock();
            *owed -= 1;
            if *owed == 0 {
                mem::take(wakers).into_iter().for_each(Waker::wake);
            }
        }
    }

    fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let (owed, wakers) = &mut *self.0.lock();
        if *owed == 0 {
            return Poll::Ready(());
        }
        if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}
