//! Catches kernels that write outside their outputs, or rely on what a fresh buffer holds.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll};

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Constant, Download, Executable, Loaded, Plan,
    Recording, Region, Signature, Source, Step, View,
};
use heapwise_core::DeviceInfo;
use parking_lot::Mutex;

/// The bytes added to the end of each buffer.
const MARGIN: u64 = 256;
/// The most bytes that one copy to the host takes.
const WINDOW: u64 = 1 << 20;

/// Fills fresh buffers and scratch with NaN, and compares every buffer before and after each run.
///
/// That waits for the device twice a run, which would hide a fault of ordering, so the cases
/// about order run without it.
pub struct Guard(Arc<Watcher>);

struct Watcher {
    backend: Arc<dyn Backend>,
    download: Mutex<Box<dyn Download>>,
    poisonings: AtomicU8,
}

impl Guard {
    pub fn new(backend: Arc<dyn Backend>) -> BackendResult<Self> {
        let download = Mutex::new(backend.download(WINDOW)?);
        Ok(Self(Arc::new(Watcher { backend, download, poisonings: AtomicU8::new(0) })))
    }
}

impl Backend for Guard {
    fn describe(&self) -> &DeviceInfo {
        self.0.backend.describe()
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.0.backend.supports(kernel)
    }

    fn tilings(&self, kernel: &Step) -> Vec<u32> {
        self.0.backend.tilings(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.surround(bytes, |bytes| self.0.backend.allocate(bytes))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.surround(bytes, |bytes| self.0.backend.allocate_host(bytes))
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.0.backend.write(buffer.native()?, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        Ok(Box::new(GuardedDownload(self.0.backend.download(capacity)?)))
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        self.0.backend.load(signature, source)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let executable = self.0.backend.prepare(plan)?;
        let plan = Arc::new(plan.clone());
        Ok(Box::new(GuardedExecutable { watcher: self.0.clone(), plan, executable }))
    }

    fn wait(&self) -> BackendResult<()> {
        self.0.backend.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        self.0.backend.trim()
    }
}

impl Watcher {
    /// Makes a poisoned buffer with a margin.
    fn surround(
        &self,
        bytes: u64,
        allocate: impl FnOnce(u64) -> BackendResult<Buffer>,
    ) -> BackendResult<Buffer> {
        let has_room = bytes + MARGIN <= self.backend.describe().max_buffer_bytes;
        let whole = allocate(if has_room { bytes + MARGIN } else { bytes })?;
        self.poison(&whole)?;
        Ok(Buffer::new(bytes, whole))
    }

    /// The pattern is NaN in every float type. It differs from one buffer to the next, so that a
    /// copy that overruns both of its operands shows.
    fn poison(&self, buffer: &Buffer) -> BackendResult<()> {
        let payload = 0xc0 | self.poisonings.fetch_add(1, Ordering::Relaxed);
        self.backend.write(buffer, 0, &[payload, 0x7f].repeat(buffer.bytes() as usize / 2))
    }

    /// The bytes of the buffers, one after another.
    fn snapshot(&self, buffers: &[Buffer]) -> BackendResult<Vec<u8>> {
        let mut download = self.download.lock();
        let mut contents = Vec::new();
        let mut regions = buffers.iter().flat_map(windows).peekable();
        while regions.peek().is_some() {
            let (mut batch, mut room) = (Vec::new(), WINDOW);
            while let Some(region) = regions.next_if(|region| region.bytes <= room) {
                room -= region.bytes;
                batch.push(region);
            }
            download.start(&batch)?;
            download.finish(&mut |bytes| contents.extend_from_slice(bytes))?;
        }
        Ok(contents)
    }

    fn watch(
        &self,
        plan: &Plan,
        buffers: &[Buffer],
        run: impl FnOnce() -> BackendResult<()>,
    ) -> BackendResult<()> {
        let (slots, scratch) = buffers.split_at(plan.slots.len());
        scratch.iter().try_for_each(|buffer| self.poison(buffer))?;
        let mut expected = self.snapshot(slots)?;
        run()?;
        let actual = self.snapshot(slots)?;

        let mut starts = vec![0];
        for (slot, buffer) in slots.iter().enumerate() {
            starts.push(starts[slot] + buffer.bytes() as usize);
        }
        for view in plan.steps.iter().flat_map(Step::outputs) {
            let start = starts[view.slot];
            for_each_run(view, 0, view.offset, &mut |bytes| {
                expected[start..][bytes.clone()].copy_from_slice(&actual[start..][bytes]);
            });
        }
        if expected == actual {
            return Ok(());
        }
        let stray = expected.iter().zip(&actual).take_while(|(a, b)| a == b).count();
        let slot = starts.partition_point(|&start| start <= stray) - 1;
        Err(stray_write(plan, slot, stray - starts[slot]))
    }
}

fn windows(buffer: &Buffer) -> impl Iterator<Item = Region> {
    (0..buffer.bytes()).step_by(WINDOW as usize).map(|offset| Region {
        buffer: buffer.clone(),
        offset,
        bytes: WINDOW.min(buffer.bytes() - offset),
    })
}

/// Visits the bytes of a view, from `axis` inwards.
fn for_each_run(view: &View, axis: usize, first: usize, visit: &mut dyn FnMut(Range<usize>)) {
    let size = view.dtype.size();
    match (&view.shape[axis..], &view.strides[axis..]) {
        ([length], [1]) => visit(first * size..(first + length) * size),
        (&[length, ..], [stride, ..]) => {
            (0..length).for_each(|i| for_each_run(view, axis + 1, first + i * stride, visit));
        }
        _ => visit(first * size..(first + 1) * size),
    }
}

fn stray_write(plan: &Plan, slot: usize, byte: usize) -> BackendError {
    let writers = plan.steps.iter().flat_map(|step| {
        let outputs = step.outputs().into_iter().filter(|view| view.slot == slot);
        outputs.map(|view| format!("{} to {} {:?}", step.name(), view.dtype, view.layout))
    });
    BackendError::Failed(format!(
        "a kernel wrote outside its outputs, at byte {byte} of slot {slot}, whose writers are [{}]",
        Vec::from_iter(writers).join(", ")
    ))
}

/// The backend's own buffers, margins and all.
fn whole_buffers(buffers: &[Buffer]) -> BackendResult<Vec<Buffer>> {
    buffers.iter().map(|buffer| buffer.native().cloned()).collect()
}

struct GuardedExecutable {
    watcher: Arc<Watcher>,
    plan: Arc<Plan>,
    executable: Box<dyn Executable>,
}

impl Executable for GuardedExecutable {
    fn scratch(&self) -> &[u64] {
        self.executable.scratch()
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        let buffers = whole_buffers(buffers)?;
        self.watcher.watch(&self.plan, &buffers, || self.executable.run(&buffers, arguments))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let buffers = whole_buffers(buffers)?;
        let recording = self.executable.record(&buffers)?;
        let (watcher, plan) = (self.watcher.clone(), self.plan.clone());
        Ok(Box::new(GuardedRecording { watcher, plan, buffers, recording }))
    }
}

struct GuardedRecording {
    watcher: Arc<Watcher>,
    plan: Arc<Plan>,
    buffers: Vec<Buffer>,
    recording: Box<dyn Recording>,
}

impl Recording for GuardedRecording {
    fn replay(&self) -> BackendResult<()> {
        self.watcher.watch(&self.plan, &self.buffers, || self.recording.replay())
    }
}

struct GuardedDownload(Box<dyn Download>);

impl Download for GuardedDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let unwrap =
            |region: &Region| Ok(Region { buffer: region.buffer.native().cloned()?, ..*region });
        self.0.start(&regions.iter().map(unwrap).collect::<BackendResult<Vec<_>>>()?)
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.poll_ready(context)
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.0.finish(receive)
    }
}
