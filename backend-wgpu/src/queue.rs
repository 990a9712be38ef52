//! The device's one in-order queue.
//!
//! Commands gather in one encoder, and dispatches in one pass of it, until they are due or
//! something needs their results.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use heapwise_backend::BackendResult;
use heapwise_shaders::host::{Backlog, MAX_IN_FLIGHT};
use parking_lot::{Mutex, MutexGuard};

use crate::memory::{DeviceBuffer, Staging};
use crate::platform::{Gpu, Submission};
use crate::tally::Tally;

/// A queue that any thread may use.
pub struct Queue {
    state: Mutex<State>,
    pub gpu: Gpu,
}

/// The commands that have not been submitted, and what is known of those that have.
#[derive(Default)]
pub struct State {
    // Declared before its encoder, which it must not outlive.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// Whether a run of commands outside any pass is open.
    is_copying: bool,
    held: Vec<Arc<dyn Send + Sync>>,
    backlog: Backlog,
    /// The latest submissions, oldest first.
    recent: VecDeque<Submission>,
    pub staging: Staging,
    pub tally: Option<Tally>,
}

impl Queue {
    pub fn new(gpu: Gpu) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), gpu })
    }

    /// Locks the open batch, to add commands to it.
    pub fn batch(&self) -> BackendResult<Batch<'_>> {
        let state = self.state.lock();
        self.gpu.health.check()?;
        Ok(Batch { gpu: &self.gpu, state })
    }
}

/// The open batch, locked.
pub struct Batch<'a> {
    gpu: &'a Gpu,
    state: MutexGuard<'a, State>,
}

impl Batch<'_> {
    /// The pass for so many dispatches over so many bytes. `buffers` must hold all that they bind.
    pub fn pass(
        &mut self,
        buffers: Arc<dyn Send + Sync>,
        dispatches: usize,
        bytes: u64,
    ) -> &mut wgpu::ComputePass<'static> {
        self.held.push(buffers);
        self.backlog.add(dispatches, bytes);
        match self.pass.take() {
            Some(open) => self.pass.insert(open),
            None => self.begin_pass(&Default::default()),
        }
    }

    /// A pass of its own, which the next command outside it ends.
    pub fn begin_pass(
        &mut self,
        descriptor: &wgpu::ComputePassDescriptor<'_>,
    ) -> &mut wgpu::ComputePass<'static> {
        self.end_run();
        let pass = self.open_encoder().begin_compute_pass(descriptor).forget_lifetime();
        self.pass.insert(pass)
    }

    pub fn copy(
        &mut self,
        source: &Arc<DeviceBuffer>,
        from: u64,
        target: &Arc<DeviceBuffer>,
        to: u64,
        bytes: u64,
    ) {
        self.held.extend([source.clone() as Arc<_>, target.clone() as Arc<_>]);
        self.backlog.add(1, bytes);
        self.encoder().copy_buffer_to_buffer(
            source.for_device(),
            from,
            target.for_device(),
            to,
            bytes,
        );
    }

    /// Lets the host see what earlier commands write to these buffers, once they have finished.
    pub fn show_to_host(&mut self, buffers: Vec<Arc<DeviceBuffer>>) {
        for buffer in buffers.into_iter().filter(|buffer| buffer.used.load(Ordering::Relaxed)) {
            let state = wgpu::BufferUses::MAP_READ;
            let transition = [wgpu::BufferTransition { buffer: &buffer.raw, state }];
            self.encoder().transition_resources(transition.into_iter(), std::iter::empty());
            self.held.push(buffer);
        }
    }

    /// Copies the tally, if there is one, to the start of `target`, and gives what it must total.
    pub fn read_tally(&mut self, target: &DeviceBuffer) -> Option<u32> {
        self.tally.as_ref()?;
        // A run of its own raises the total, so that an earlier reading cannot pass for this one.
        self.encoder();
        self.end_run();
        let State { tally, encoder, .. } = &mut *self.state;
        Some(tally.as_ref()?.read(encoder.as_mut()?, target.for_device()))
    }

    pub fn submit_if_due(&mut self) -> BackendResult<()> {
        if self.backlog.is_due() {
            self.submit()?;
        }
        Ok(())
    }

    /// Submits the commands if there are any, and gives the last submission.
    pub fn submit(&mut self) -> BackendResult<Submission> {
        self.end_run();
        let (gpu, state) = (self.gpu, &mut *self.state);
        if let Some(encoder) = state.encoder.take() {
            let commands = encoder.finish();
            let submission = state.staging.around(|| gpu.submit(commands))?;
            state.held.clear();
            state.backlog = Backlog::default();
            state.recent.push_back(submission);
            if state.recent.len() == MAX_IN_FLIGHT {
                state.recent.pop_front().map_or(Ok(()), |oldest| gpu.wait(oldest))?;
            }
        }
        Ok(state.recent.back().copied().unwrap_or(0))
    }

    /// The encoder, outside any pass.
    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        if !self.is_copying {
            if self.pass.is_none() && self.tally.as_ref().is_some_and(Tally::needs_pass) {
                self.begin_pass(&Default::default());
            }
            self.end_run();
            self.is_copying = true;
        }
        self.open_encoder()
    }

    fn open_encoder(&mut self) -> &mut wgpu::CommandEncoder {
        let device = &self.gpu.device;
        self.state.encoder.get_or_insert_with(|| device.create_command_encoder(&Default::default()))
    }

    /// Ends the pass, or the run of copies.
    fn end_run(&mut self) {
        let State { pass, encoder, is_copying, tally, .. } = &mut *self.state;
        let (pass, was_copying) = (pass.take(), mem::take(is_copying));
        match (tally, pass, encoder) {
            (Some(tally), Some(mut pass), _) => tally.count_pass(&mut pass),
            (Some(tally), None, Some(encoder)) if was_copying => tally.count_copies(encoder),
            _ => {}
        }
    }

    /// Loses the commands since the last submission without a word, as Metal's failures do.
    #[cfg(test)]
    pub fn drop_commands(&mut self) {
        self.end_run();
        self.encoder = None;
        self.open_encoder();
    }
}

impl Deref for Batch<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Batch<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
