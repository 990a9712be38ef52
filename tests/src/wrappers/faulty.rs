//! Makes any backend refuse memory, reset and lose its device, when it is told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Constant, Download, Executable, Loaded, Plan,
    Recording, Region, Signature, Source, Step,
};
use heapwise_core::{Device, DeviceInfo, DeviceKind, DeviceOptions, Result};
use parking_lot::Mutex;

use super::Shared;

/// What a driver does wrong. Calls are counted from 1, since the fault was planted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// Refuses this one of the calls that may need memory.
    Refusal(usize),
    /// Refuses it and all after it.
    Refusals(usize),
    /// Loses the device at this one of the calls that queue work or wait for it.
    Loss(usize),
    /// The same, as CUDA's sticky errors do.
    LossForGood(usize),
    /// Resets the device when the products of one submission pass this many operations.
    Watchdog(u64),
}

/// Plants faults under the devices that it makes.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Planted>>);

#[derive(Default)]
struct Planted {
    fault: Option<Fault>,
    calls: usize,
    has_struck: bool,
    /// The load and the operations of the runs that a backend may still be gathering.
    gathered: (f64, u64),
    buffers: usize,
}

impl Faults {
    /// A device on `backend` that meets the faults, and can be recovered. It calls itself a
    /// discrete GPU with a watchdog if the planted fault is one.
    pub fn device(&self, backend: Arc<dyn Backend>, options: &DeviceOptions) -> Result<Device> {
        let mut info = backend.describe().clone();
        if let Some(Fault::Watchdog(_)) = self.0.lock().fault {
            (info.kind, info.has_watchdog) = (DeviceKind::Discrete, true);
        }
        let faults = self.clone();
        let open = move || -> Box<dyn Backend> {
            let life = Arc::new(Life { faults: faults.clone(), is_lost: AtomicBool::new(false) });
            Box::new(Faulty { backend: Shared(backend.clone()), info: info.clone(), life })
        };
        Ok(Device::from_backend(open(), options)?.reopened_by(move || Ok(open())))
    }

    /// Replaces the planted fault.
    pub fn plant(&self, fault: Fault) {
        let mut planted = self.0.lock();
        *planted = Planted { fault: Some(fault), buffers: planted.buffers, ..Planted::default() };
    }

    /// Removes the planted fault, and says whether it has struck.
    pub fn clear(&self) -> bool {
        let mut planted = self.0.lock();
        planted.fault = None;
        planted.has_struck
    }

    /// How many of the backend's buffers the engine holds.
    pub fn buffers(&self) -> usize {
        self.0.lock().buffers
    }
}

/// One opening of the device.
struct Life {
    faults: Faults,
    is_lost: AtomicBool,
}

impl Life {
    fn check(&self) -> BackendResult<()> {
        match (self.is_lost.load(SeqCst), self.faults.0.lock().fault) {
            (false, _) => Ok(()),
            (true, Some(Fault::LossForGood(_))) => Err(BackendError::LostForGood("planted".into())),
            (true, _) => Err(BackendError::Lost("planted".into())),
        }
    }

    fn allocate(&self) -> BackendResult<()> {
        self.check()?;
        let mut planted = self.faults.0.lock();
        let refused = match planted.fault {
            Some(Fault::Refusal(call)) => call..=call,
            Some(Fault::Refusals(call)) => call..=usize::MAX,
            _ => return Ok(()),
        };
        planted.calls += 1;
        if refused.contains(&planted.calls) {
            planted.has_struck = true;
            return Err(BackendError::OutOfMemory);
        }
        Ok(())
    }

    /// A backend may hold runs back until their loads add up to 1, so the watchdog assumes it does.
    fn submit(&self, (load, operations): (f64, u64)) -> BackendResult<()> {
        let mut planted = self.faults.0.lock();
        let strikes = match planted.fault {
            Some(Fault::Loss(call) | Fault::LossForGood(call)) => {
                planted.calls += 1;
                planted.calls == call
            }
            Some(Fault::Watchdog(most)) => {
                let all = (planted.gathered.0 + load, planted.gathered.1 + operations);
                planted.gathered = if all.0 < 1.0 { all } else { (0.0, 0) };
                all.1 > most
            }
            _ => false,
        };
        planted.has_struck |= strikes;
        drop(planted);
        self.is_lost.fetch_or(strikes, SeqCst);
        self.check()
    }

    fn own(self: &Arc<Self>, buffer: &Buffer) -> BackendResult<Buffer> {
        let Counted(buffer, life) = buffer.native()?;
        match Arc::ptr_eq(self, life) {
            true => Ok(buffer.clone()),
            false => Err(BackendError::Failed("the buffer belongs to a lost device".into())),
        }
    }
}

const NO_WORK: (f64, u64) = (0.0, 0);

struct Counted(Buffer, Arc<Life>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.faults.0.lock().buffers -= 1;
    }
}

struct Faulty {
    backend: Shared,
    info: DeviceInfo,
    life: Arc<Life>,
}

impl Faulty {
    fn counted(&self, allocate: impl FnOnce() -> BackendResult<Buffer>) -> BackendResult<Buffer> {
        let buffer = self.life.allocate().and_then(|()| allocate())?;
        self.life.faults.0.lock().buffers += 1;
        Ok(Buffer::new(buffer.bytes(), Counted(buffer, self.life.clone())))
    }
}

impl Backend for Faulty {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.backend.supports(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.counted(|| self.backend.allocate(bytes))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.counted(|| self.backend.allocate_host(bytes))
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.life.allocate().and_then(|()| self.life.submit(NO_WORK))?;
        self.backend.write(&self.life.own(buffer)?, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        self.life.allocate()?;
        Ok(Box::new(FaultyDownload(self.backend.download(capacity)?, self.life.clone())))
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        self.life.allocate().and_then(|()| self.backend.load(signature, source))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        self.life.allocate()?;
        let operations = plan.steps.iter().map(|step| match step {
            Step::MatMul(step) => 2 * step.a.len() as u64 * step.b.shape[2] as u64,
            Step::Linear(step) => {
                let columns = step.parts.iter().map(|part| part.weight.shape[0] as u64);
                2 * step.x.len() as u64 * columns.sum::<u64>()
            }
            _ => 0,
        });
        let (work, life) = ((plan.load, operations.sum()), self.life.clone());
        Ok(Box::new(Submitted { inner: self.backend.prepare(plan)?, work, life }))
    }

    fn wait(&self) -> BackendResult<()> {
        self.life.submit(NO_WORK).and_then(|()| self.backend.wait())
    }

    fn trim(&self) -> BackendResult<()> {
        self.life.check().and_then(|()| self.backend.trim())
    }
}

/// An executable or a recording.
struct Submitted<T> {
    inner: T,
    work: (f64, u64),
    life: Arc<Life>,
}

impl<T> Submitted<T> {
    fn own(&self, buffers: &[Buffer]) -> BackendResult<Vec<Buffer>> {
        buffers.iter().map(|buffer| self.life.own(buffer)).collect()
    }
}

impl Executable for Submitted<Box<dyn Executable>> {
    fn scratch(&self) -> &[u64] {
        self.inner.scratch()
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        self.life.submit(self.work)?;
        self.inner.run(&self.own(buffers)?, arguments)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        self.life.allocate()?;
        let inner = self.inner.record(&self.own(buffers)?)?;
        Ok(Box::new(Submitted { inner, work: self.work, life: self.life.clone() }))
    }
}

impl Recording for Submitted<Box<dyn Recording>> {
    fn replay(&self) -> BackendResult<()> {
        self.life.submit(self.work).and_then(|()| self.inner.replay())
    }
}

struct FaultyDownload(Box<dyn Download>, Arc<Life>);

impl Download for FaultyDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        self.1.submit(NO_WORK)?;
        let own = |region: &Region| Ok(Region { buffer: self.1.own(&region.buffer)?, ..*region });
        self.0.start(&regions.iter().map(own).collect::<BackendResult<Vec<_>>>()?)
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.poll_ready(context)
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.1.submit(NO_WORK).and_then(|()| self.0.finish(receive))
    }
}
