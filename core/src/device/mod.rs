//! Devices.

mod counters;
mod profile;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use counters::Counters;
use heapwise_backend::{
    Backend, BackendError, BackendResult, DeviceInfo, DeviceOptions, KernelSet,
};
use parking_lot::Mutex;
pub use profile::KernelTime;

use crate::autotune::Autotuner;
use crate::error::Fault;
use crate::kernel::Library;
use crate::memory::{DownloadBuffer, Ledger, Overflow, Placement, Pool, ReplayCaches};
use crate::recovery::{Recovery, Revocable};
use crate::runtime::{Checkpoint, OpContext, PlanCache};
use crate::{Bytes, DType, Error, Memory, Residency, Result, Tensor};
use heapwise_compiler::{BUFFER_ALIGNMENT, Limits, MAX_BUFFER, Pace, Sharding};

/// A refusal of this size or less means that memory is full, not that one allocation is capped.
const SMALLEST_HIDDEN_CAP: u64 = 32 << 20;

/// The most shards in one tensor.
const MAX_SHARDS: usize = 1 << 16;

/// An open CPU or GPU. Clones share it, and it closes when the last clone and tensor are dropped.
///
/// Ops queue their work and return. Reading a tensor waits for the work before it.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>, Placement);

pub(crate) struct Shared {
    pub plans: PlanCache,
    pub replay_caches: Arc<ReplayCaches>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub library: Library,
    /// Paths to the host that no read is using.
    pub downloads: Mutex<Vec<DownloadBuffer>>,
    device_pool: Arc<Pool>,
    host_pool: Arc<Pool>,
    ledger: Arc<Ledger>,
    pub backend: Revocable,
    pub recovery: Recovery,
    pub overflow: Overflow,
    pub pace: Pace,
    pub autotuner: Autotuner,
    activity: Mutex<Counters>,
    profile: Mutex<Option<profile::Profile>>,
    max_buffer: AtomicU64,
    pub kernels: KernelSet,
}

impl Device {
    /// Makes a device of a backend that was opened with the same options.
    pub fn from_backend(backend: Box<dyn Backend>, options: &DeviceOptions) -> Result<Self> {
        let info = backend.describe();
        let max_buffer = info.max_buffer_bytes.min(options.max_buffer.unwrap_or(u64::MAX));
        if max_buffer < BUFFER_ALIGNMENT {
            let reason = format!(
                "`max_buffer` is {}, and must be at least {}",
                Bytes(max_buffer),
                Bytes(BUFFER_ALIGNMENT)
            );
            return Err(Error::unavailable(info.to_string(), reason));
        }
        let ledger = Arc::new(Ledger::new(info.heaps.iter().map(|heap| heap.bytes)));
        let (pace, period) = (Pace::new(info, options), Pace::between_interrupts(info));
        let (backend, replay_caches) = (Revocable::new(backend), Arc::<ReplayCaches>::default());
        let pool = |residency, budget| {
            Pool::new(backend.clone(), ledger.clone(), replay_caches.clone(), residency, budget)
        };
        let checkpoint = |interrupt| Checkpoint::new(interrupt, backend.clone(), period);
        let shared = Shared {
            overflow: Overflow::new(backend.describe(), options),
            plans: PlanCache::default(),
            checkpoint: options.interrupt.clone().map(checkpoint),
            library: Library::default(),
            downloads: Mutex::default(),
            device_pool: pool(Residency::Device, options.budget),
            host_pool: pool(Residency::Host, None),
            ledger,
            replay_caches,
            backend,
            recovery: Recovery::default(),
            pace,
            autotuner: Autotuner::new(options),
            activity: Mutex::default(),
            profile: Mutex::default(),
            max_buffer: (max_buffer.min(MAX_BUFFER) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT).into(),
            kernels: options.kernels,
        };
        shared.device_pool.hold_back(shared.overflow.held_back(options));
        Ok(Self(Arc::new(shared), Placement::USUAL))
    }

    /// The same device, on which constructors such as [`Tensor::from_slice`] make their tensors in
    /// this memory, where they then stay. Ops take tensors of either residency.
    pub fn with_residency(&self, residency: Residency) -> Self {
        Self(self.0.clone(), Placement::In(residency))
    }

    /// The same device, on which constructors use its own memory while that leaves `reserve` bytes
    /// for the results of ops, and host memory once it would not, or when the driver refuses.
    pub fn with_overflow(&self, reserve: u64) -> Self {
        Self(self.0.clone(), Placement::Movable { priority: 0, reserve })
    }

    /// The same device, on which constructors give their tensors this priority, and not 0. When
    /// memory is short, those with the lowest go to host memory first.
    pub fn with_priority(&self, priority: i32) -> Self {
        Self(self.0.clone(), Placement::Movable { priority, reserve: 0 })
    }

    /// The same device, as tensors hold it.
    pub(crate) fn plain(&self) -> Self {
        Self(self.0.clone(), Placement::USUAL)
    }

    /// How much memory the device holds, by residency and by heap.
    pub fn memory(&self) -> Memory {
        let mut heaps = self.0.ledger.read();
        for (heap, usage) in heaps.iter_mut().enumerate() {
            usage.driver_free = self.0.backend.free_bytes(heap);
        }
        Memory { device: self.0.device_pool.usage(), host: self.0.host_pool.usage(), heaps }
    }

    /// The device's name, memory and limits.
    pub fn info(&self) -> &DeviceInfo {
        self.0.backend.describe()
    }

    /// What the device has done since it was opened.
    pub fn counters(&self) -> Counters {
        let allocations = self.0.device_pool.allocations() + self.0.host_pool.allocations();
        Counters { allocations, recoveries: self.0.recovery.count(), ..*self.0.activity.lock() }
    }

    /// Blocks until all queued work has finished.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(&self) -> Result<()> {
        let finished = self.0.checkpoint.as_ref().map(|own| own.on_finish());
        self.0.backend.wait().map_err(|error| OpContext::on("wait", self).failed(error))?;
        finished.into_iter().for_each(|call| call());
        Ok(())
    }

    /// Waits until all queued work has finished. It yields only on the web, and blocks elsewhere.
    pub async fn wait_async(&self) -> Result<()> {
        Tensor::from_slice(self, &[0u32], &[1])?.to_vec_async::<u32>().await.map(drop)
    }

    /// Gives back the memory of dropped tensors, and the plans and kernels that no program uses.
    /// They are otherwise kept for reuse.
    pub fn trim(&self) -> Result<()> {
        self.0.plans.clear();
        // Queued work and stale recordings hold kernels too.
        self.release_idle().map_err(|fault| OpContext::on("trim", self).failed(fault))?;
        self.0.backend.release_kernels();
        // lavapipe frees a pipeline only as the next submission ends, so a second one waits for that.
        #[cfg(not(target_family = "wasm"))]
        if self.info().kind == heapwise_backend::DeviceKind::Software {
            for _ in 0..2 {
                let waited = pollster::block_on(self.wait_async());
                if let Err(Error::Interrupted { .. }) = waited {
                    return waited;
                }
            }
        }
        self.give_all_back().map_err(|fault| OpContext::on("trim", self).failed(fault))
    }

    pub(crate) fn give_all_back(&self) -> Result<(), Fault> {
        self.release_idle()?;
        // SAFETY: it has no precondition. glibc otherwise keeps freed pages in the process.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        unsafe {
            libc::malloc_trim(0)
        };
        Ok(())
    }

    fn release_idle(&self) -> Result<(), Fault> {
        self.0.downloads.lock().clear();
        self.0.host_pool.trim().and_then(|()| self.0.device_pool.trim())
    }

    /// Makes a backend call that needs memory of its own and is safe to repeat. If the driver has
    /// none, gives back what is idle and calls again.
    pub(crate) fn with_free_memory<T>(
        &self,
        mut call: impl FnMut() -> BackendResult<T>,
    ) -> Result<T, Fault> {
        match call() {
            Err(BackendError::OutOfMemory) => self.release_idle().and_then(|()| Ok(call()?)),
            outcome => Ok(outcome?),
        }
    }

    /// Where this handle's constructors put their tensors.
    pub(crate) fn placement(&self) -> Placement {
        self.1
    }

    pub(crate) fn pool(&self, residency: Residency) -> &Arc<Pool> {
        match residency {
            Residency::Device => &self.0.device_pool,
            Residency::Host => &self.0.host_pool,
        }
    }

    pub(crate) fn count(&self, update: impl FnOnce(&mut Counters)) {
        update(&mut self.0.activity.lock());
    }

    pub(crate) fn max_buffer(&self) -> u64 {
        self.0.max_buffer.load(Ordering::Relaxed)
    }

    /// Cuts a new tensor into shards, unless the device could never hold it.
    pub(crate) fn sharding(
        &self,
        limits: Limits,
        residency: Residency,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Sharding, Fault> {
        let sharding = limits.sharding(residency, dtype, shape);
        self.check_sharding(limits, sharding).map(|()| sharding)
    }

    pub(crate) fn check_sharding(&self, limits: Limits, sharding: Sharding) -> Result<(), Fault> {
        self.pool(sharding.residency).check_fits(sharding.bytes())?;
        if sharding.count() > MAX_SHARDS {
            let max_buffer = Bytes(limits.max_buffer);
            return Err(
                heapwise_compiler::Error::TooManyPieces { limit: MAX_SHARDS, max_buffer }.into()
            );
        }
        Ok(())
    }

    pub(crate) fn limits(&self) -> Limits {
        let (max_buffer, capacity) = (self.max_buffer(), self.0.device_pool.capacity);
        let reads_host_memory = self.info().reads_host_memory;
        Limits { max_buffer, capacity, max_workspace: u64::MAX, reads_host_memory }
    }

    /// Calls `attempt` with the largest size of buffer, then with smaller ones while the driver
    /// refuses a large one: some cap an allocation below what they advertise. A size that works
    /// is remembered.
    pub(crate) fn retry_smaller<T>(
        &self,
        mut attempt: impl FnMut(Limits) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut max_buffer = self.max_buffer();
        loop {
            match attempt(Limits { max_buffer, ..self.limits() }) {
                Ok(done) => {
                    if max_buffer < self.max_buffer() {
                        self.0.max_buffer.fetch_min(max_buffer, Ordering::Relaxed);
                    }
                    return Ok(done);
                }
                Err(Fault::Refused { bytes: Bytes(bytes), .. })
                    if bytes > SMALLEST_HIDDEN_CAP && bytes <= max_buffer =>
                {
                    max_buffer = 1 << (bytes - 1).ilog2();
                }
                Err(fault @ Fault::Refused { .. }) => {
                    // What the attempts did get would stay in the pools, and starve the host too.
                    return self.give_all_back().and(Err(fault));
                }
                Err(fault) => return Err(fault),
            }
        }
    }
}

/// Lets one device stand where a list of them is taken.
impl AsRef<[Device]> for Device {
    fn as_ref(&self) -> &[Device] {
        std::slice::from_ref(self)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
