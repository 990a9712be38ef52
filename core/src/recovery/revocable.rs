//! Stands between the engine and a backend, so that the backend can be replaced under it.
//!
//! The engine holds only handles. Replacing the backend empties them all, which frees the lost
//! device. Kernels and downloads fill theirs again on their next use, and a buffer stays empty
//! unless it is [refilled](Revocable::refill).
//!
//! A forked child never calls a GPU's driver, whose threads it lacks: not even to free an object.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Constant, Download, Executable, Loaded, Plan,
    Process, Recording, Region, Sharing, Signature, Source, Step, Timing,
};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::{DeviceInfo, DeviceKind, Residency};

#[derive(Clone)]
pub(crate) struct Revocable(Arc<Shared>);

struct Shared {
    info: DeviceInfo,
    owner: Owner,
    /// Held for reading through each call, so that no call mixes the objects of two backends.
    current: RwLock<Current>,
    handles: Mutex<Vec<Weak<dyn Revoke>>>,
}

struct Current {
    backend: Option<Box<dyn Backend>>,
    /// The first loss, which every later call gives too.
    loss: OnceLock<BackendError>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.owner.dispose(self.current.get_mut().backend.take());
    }
}

/// The one process that may use a backend's objects, unless any may.
#[derive(Clone, Copy)]
struct Owner(Option<Process>);

impl Owner {
    fn is_here(self) -> bool {
        self.0.is_none_or(Process::is_current)
    }

    fn dispose<T>(self, object: T) {
        if !self.is_here() {
            std::mem::forget(object);
        }
    }
}

type Handle<T> = Arc<Slot<T>>;

struct Slot<T>(Mutex<Option<T>>, Owner);

impl<T> Slot<T> {
    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.0.lock()
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.1.dispose(self.0.get_mut().take());
    }
}

trait Revoke: Send + Sync {
    fn revoke(&self);
}

impl<T: Send> Revoke for Slot<T> {
    fn revoke(&self) {
        *self.lock() = None;
    }
}

/// What a handle holds, after making it again if it was emptied.
fn renewed<T: Clone>(
    handle: &Handle<T>,
    make: impl FnOnce() -> BackendResult<T>,
) -> BackendResult<T> {
    let mut held = handle.lock();
    match &*held {
        Some(object) => Ok(object.clone()),
        None => Ok(held.insert(make()?).clone()),
    }
}

fn inner(buffer: &Buffer) -> BackendResult<Buffer> {
    buffer.native::<Handle<Buffer>>()?.lock().clone().ok_or(BackendError::Revoked)
}

fn inners(buffers: &[Buffer]) -> BackendResult<smallvec::SmallVec<[Buffer; 4]>> {
    let mut all = smallvec::SmallVec::new();
    buffers.iter().try_for_each(|buffer| inner(buffer).map(|own| all.push(own)))?;
    Ok(all)
}

/// Whether a buffer's memory went with a lost device.
pub(crate) fn is_revoked(buffer: &Buffer) -> bool {
    buffer.native::<Handle<Buffer>>().is_ok_and(|handle| handle.lock().is_none())
}

impl Revocable {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        let info = backend.describe().clone();
        let current = RwLock::new(Current { backend: Some(backend), loss: OnceLock::new() });
        let owner = Owner((info.kind != DeviceKind::Cpu).then(Process::current));
        Self(Arc::new(Shared { info, owner, current, handles: Mutex::default() }))
    }

    pub fn loss(&self) -> Option<BackendError> {
        self.0.current.read_recursive().loss.get().cloned()
    }

    /// Frees the lost backend and all that was made on it, and then opens another.
    pub fn replace(
        &self,
        open: impl FnOnce() -> BackendResult<Box<dyn Backend>>,
    ) -> BackendResult<()> {
        let mut current = self.0.current.write();
        let handles = Vec::from_iter(self.0.handles.lock().iter().filter_map(Weak::upgrade));
        handles.iter().for_each(|handle| handle.revoke());
        current.backend = None;
        let backend = open()?;
        let (new, old) = (backend.describe(), &self.0.info);
        if new.name != old.name || new.max_buffer_bytes < old.max_buffer_bytes {
            return Err(BackendError::Unavailable(format!("{} has taken its place", new.name)));
        }
        *current = Current { backend: Some(backend), loss: OnceLock::new() };
        Ok(())
    }

    /// Gives a revoked buffer new memory, which no kernel sees until it holds `bytes`.
    pub fn refill(&self, buffer: &Buffer, residency: Residency, bytes: &[u8]) -> BackendResult<()> {
        let handle = buffer.native::<Handle<Buffer>>()?;
        self.call(|backend| {
            let fresh = match residency {
                Residency::Device => backend.allocate(buffer.bytes()),
                Residency::Host => backend.allocate_host(buffer.bytes()),
            }?;
            backend.write(&fresh, 0, bytes).map(|()| *handle.lock() = Some(fresh))
        })
    }

    fn call<T>(&self, call: impl FnOnce(&dyn Backend) -> BackendResult<T>) -> BackendResult<T> {
        let current = self.0.current.read_recursive();
        let outcome = match (&current.backend, current.loss.get()) {
            _ if !self.0.owner.is_here() => Err(BackendError::LostForGood(Process::FORKED.into())),
            (Some(backend), None) => call(&**backend),
            _ => Err(BackendError::Revoked),
        };
        if let Err(error @ (BackendError::Lost(_) | BackendError::LostForGood(_))) = &outcome {
            current.loss.get_or_init(|| error.clone());
        }
        // What arrives after another thread has seen the loss cannot be trusted either.
        current.loss.get().map_or(outcome, |loss| Err(loss.clone()))
    }

    fn watch<T: Send + 'static>(&self, handle: &Handle<T>) {
        let mut handles = self.0.handles.lock();
        if handles.len() == handles.capacity() {
            handles.retain(|handle| handle.strong_count() > 0);
            let live = handles.len();
            handles.reserve(live);
        }
        handles.push(Arc::downgrade(handle) as _);
    }

    /// Only inside a [`call`](Self::call), so that no replacement passes the object by.
    fn handle<T: Send + 'static>(&self, object: T) -> Handle<T> {
        let handle = Arc::new(Slot(Mutex::new(Some(object)), self.0.owner));
        self.watch(&handle);
        handle
    }

    fn wrap(&self, buffer: Buffer) -> Buffer {
        let heap = buffer.heap();
        heap.into_iter().fold(Buffer::new(buffer.bytes(), self.handle(buffer)), Buffer::in_heap)
    }

    /// Calls the part of the backend that shares buffers.
    pub fn share<T>(
        &self,
        call: impl FnOnce(&dyn Sharing) -> BackendResult<T>,
    ) -> BackendResult<T> {
        let unable = || BackendError::Failed("the backend shares no buffers".into());
        self.call(|backend| call(backend.sharing().ok_or_else(unable)?))
    }

    /// # Safety
    /// As [`Sharing::import`].
    pub unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer> {
        // SAFETY: the caller answers for it.
        self.share(|sharing| Ok(self.wrap(unsafe { sharing.import(handle, bytes) }?)))
    }

    pub fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>> {
        self.share(|sharing| sharing.export(&inner(buffer)?))
    }

    /// Empties a buffer, so that no pool lends it again, and [retires](Sharing::retire) its memory.
    pub fn retire(&self, buffer: &Buffer) {
        let _ = self.share(|sharing| {
            let memory = buffer.native::<Handle<Buffer>>()?.lock().take();
            memory.into_iter().for_each(|memory| sharing.retire(memory));
            Ok(())
        });
    }

    /// Has this backend's loss empty a buffer that another has borrowed from it.
    #[cfg(not(target_family = "wasm"))]
    pub fn lend(&self, borrowed: &Buffer) {
        borrowed.native::<Handle<Buffer>>().into_iter().for_each(|handle| self.watch(handle));
    }
}

impl Backend for Revocable {
    fn describe(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.0.current.read_recursive().backend.as_ref().is_some_and(|own| own.supports(kernel))
    }

    fn tilings(&self, kernel: &Step) -> Vec<u32> {
        let current = self.0.current.read_recursive();
        current.backend.as_ref().map(|own| own.tilings(kernel)).unwrap_or_default()
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.call(|backend| Ok(self.wrap(backend.allocate(bytes)?)))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.call(|backend| Ok(self.wrap(backend.allocate_host(bytes)?)))
    }

    fn borrow(&self, buffer: &Buffer) -> Option<Buffer> {
        let borrow = |backend: &dyn Backend| {
            Ok(Backend::borrow(backend, &inner(buffer)?).map(|b| self.wrap(b)))
        };
        self.call(borrow).ok()?
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        self.call(|backend| Ok(backend.free_bytes(heap))).ok()?
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.call(|backend| backend.write(&inner(buffer)?, offset, bytes))
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        let handle = self.call(|backend| Ok(self.handle(backend.download(capacity)?)))?;
        Ok(Box::new(KeptDownload {
            revocable: self.clone(),
            handle,
            capacity,
            regions: Vec::new(),
        }))
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        let keep = |loaded: Loaded| {
            let least = loaded.least_bytes().to_vec();
            let kernel = KeptKernel { handle: self.handle(loaded), source: source.clone() };
            Loaded::with_least_bytes(kernel, least)
        };
        self.call(|backend| Ok(backend.load(signature, source)?.map(keep)))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        self.call(|backend| {
            let prepared = prepare(backend, plan)?;
            let (revocable, plan, scratch) =
                (self.clone(), plan.clone(), prepared.scratch().into());
            Ok(Box::new(KeptPlan { handle: self.handle(prepared), revocable, plan, scratch }) as _)
        })
    }

    fn wait(&self) -> BackendResult<()> {
        self.call(|backend| backend.wait())
    }

    fn trim(&self) -> BackendResult<()> {
        self.call(|backend| backend.trim())
    }

    fn release_kernels(&self) {
        let _ = self.call(|backend| {
            backend.release_kernels();
            Ok(())
        });
    }
}

struct KeptKernel {
    handle: Handle<Loaded>,
    source: Source,
}

fn prepare(backend: &dyn Backend, plan: &Plan) -> BackendResult<Arc<dyn Executable>> {
    let mut plan = std::borrow::Cow::Borrowed(plan);
    for at in 0..plan.steps.len() {
        if matches!(plan.steps[at], Step::Custom(_))
            && let Step::Custom(step) = &mut plan.to_mut().steps[at]
        {
            let KeptKernel { handle, source } = step.loaded.native()?;
            let load = || backend.load(step.signature, source)?.ok_or_else(changed);
            step.loaded = renewed(handle, load)?;
        }
    }
    backend.prepare(&plan).map(Arc::from)
}

fn changed() -> BackendError {
    BackendError::Failed("the device came back with other capabilities".into())
}

struct KeptPlan {
    handle: Handle<Arc<dyn Executable>>,
    plan: Plan,
    scratch: Vec<u64>,
    revocable: Revocable,
}

impl KeptPlan {
    fn on<T>(
        &self,
        buffers: &[Buffer],
        call: impl FnOnce(&dyn Executable, &[Buffer]) -> BackendResult<T>,
    ) -> BackendResult<T> {
        self.revocable.call(|backend| {
            let is_alike = |again: &Arc<dyn Executable>| again.scratch() == self.scratch;
            let again = || Some(prepare(backend, &self.plan)?).filter(is_alike).ok_or_else(changed);
            let buffers = inners(buffers)?;
            call(&*renewed(&self.handle, again)?, &buffers)
        })
    }
}

impl Executable for KeptPlan {
    fn scratch(&self) -> &[u64] {
        &self.scratch
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        self.on(buffers, |executable, buffers| executable.run(buffers, arguments))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        let handle =
            self.on(buffers, |own, buffers| Ok(self.revocable.handle(own.record(buffers)?)))?;
        Ok(Box::new(KeptRecording { handle, revocable: self.revocable.clone() }))
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        self.on(buffers, |executable, buffers| executable.time(buffers, arguments))
    }
}

struct KeptRecording {
    handle: Handle<Box<dyn Recording>>,
    revocable: Revocable,
}

impl Recording for KeptRecording {
    fn replay(&self) -> BackendResult<()> {
        self.revocable.call(|_| self.handle.lock().as_ref().ok_or(BackendError::Revoked)?.replay())
    }
}

struct KeptDownload {
    handle: Handle<Box<dyn Download>>,
    capacity: u64,
    /// Empty between calls, and kept for its capacity.
    regions: Vec<Region>,
    revocable: Revocable,
}

impl Download for KeptDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let started = self.revocable.call(|backend| {
            for region in regions {
                self.regions.push(Region { buffer: inner(&region.buffer)?, ..*region });
            }
            let mut held = self.handle.lock();
            let download = held.take().map_or_else(|| backend.download(self.capacity), Ok)?;
            held.insert(download).start(&self.regions)
        });
        self.regions.clear();
        started
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.handle.lock().as_mut().map_or(Poll::Ready(()), |own| own.poll_ready(context))
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        self.revocable
            .call(|_| self.handle.lock().as_mut().ok_or(BackendError::Revoked)?.finish(receive))
    }
}
