//! An open device.

use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendResult, Buffer, DType, DeviceInfo, DeviceKind, DeviceOptions, Download,
    Executable, KernelSet, Loaded, Plan, Sharing, Signature, Source, Step,
};
use parking_lot::Mutex;

use crate::blas::Blas;
use crate::compiler::Compiler;
use crate::custom;
use crate::driver::{Card, Context, Stream};
use crate::executable::{Launches, Queue};
use crate::libraries::cu;
use crate::memory::{self, Downloads, Mapped, Pool, Quarantine, Shared, UploadRing};
use crate::schedule::{self, Schedule, Target};

fn has_tensor_cores(card: &Card, kernels: KernelSet) -> bool {
    card.capability >= 75 && kernels != KernelSet::Portable
}

fn overlaps_kernels(card: &Card, kernels: KernelSet) -> bool {
    card.capability >= 90 && cu::has_programmatic_edges() && kernels != KernelSet::Portable
}

/// What a card says about itself when opened with these kernels.
pub fn describe(index: usize, card: &Card, kernels: KernelSet) -> DeviceInfo {
    let kind = if card.integrated { DeviceKind::Integrated } else { DeviceKind::Discrete };
    let mut info = DeviceInfo::new("cuda", index, card.name.clone(), kind);
    info.driver = format!("CUDA {}", card.driver);
    info.reads_host_memory = true;
    info.has_watchdog = card.has_watchdog;
    memory::describe(&mut info, card.memory_bytes);
    if kernels != KernelSet::Portable {
        info.max_workgroups[0] = i32::MAX as u32;
    }
    // Most weights are stored in bf16, and cuBLASLt takes them as they are only beside bf16.
    info.fast_dtypes =
        if card.capability >= 80 { vec![DType::BF16, DType::F16] } else { vec![DType::F16] };
    info.features.push(format!("sm_{}", card.capability));
    info.features.extend(has_tensor_cores(card, kernels).then(|| "tensor cores".into()));
    info.features.extend(overlaps_kernels(card, kernels).then(|| "dependent launch".into()));
    info
}

pub struct Device {
    info: DeviceInfo,
    target: Target,
    queue: Arc<Queue>,
    pool: Arc<Pool>,
    shared: Shared,
    uploads: Mutex<UploadRing>,
    downloads: Arc<Downloads>,
    compiler: Compiler,
    /// Started by the first plan that needs it, as that is slow and takes memory.
    blas: Mutex<Option<Arc<Blas>>>,
}

impl Device {
    pub fn open(
        index: usize,
        card: &Card,
        context: &Arc<Context>,
        options: &DeviceOptions,
    ) -> BackendResult<Self> {
        let (stream, kernels) = (Arc::new(Stream::new(context)?), options.kernels);
        let overlap = overlaps_kernels(card, kernels);
        let mut info = describe(index, card, kernels);
        memory::limit_pinning(&mut info, card, &stream);
        let usable_bytes = card.memory_bytes.min(options.budget.unwrap_or(u64::MAX));
        let quarantine = Quarantine::new(context, usable_bytes);
        Ok(Self {
            info,
            shared: Shared { stream: stream.clone(), ordinal: card.ordinal, quarantine },
            target: Target {
                capability: card.capability,
                multiprocessors: card.multiprocessors,
                tensor_cores: has_tensor_cores(card, kernels),
            },
            pool: Pool::new(card, &stream)?,
            uploads: Mutex::new(UploadRing::new(&stream)),
            downloads: Downloads::new(&stream),
            compiler: Compiler::new(card, &stream, options)?,
            blas: Mutex::default(),
            queue: Arc::new(Queue::new(stream, overlap, !options.no_cuda_graphs)?),
        })
    }

    fn blas(&self) -> BackendResult<Arc<Blas>> {
        let mut started = self.blas.lock();
        if let Some(blas) = &*started {
            return Ok(blas.clone());
        }
        let blas = Blas::new(self.target.capability, &self.queue.stream.context, &self.pool)?;
        Ok(started.insert(Arc::new(blas)).clone())
    }
}

impl Backend for Device {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        schedule::supports(self.target, kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.shared.quarantine.release_if_full()?;
        Ok(Buffer::new(bytes, self.pool.allocate(bytes)?))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.shared.quarantine.release_if_full()?;
        let mapped = Mapped::new(&self.queue.stream, bytes)?;
        let start = mapped.start();
        // SAFETY: the buffer owns the memory, which is cached, as it is not write-combined, and
        // which shows the device's writes once the stream has been waited for.
        Ok(unsafe { Buffer::new(bytes, mapped).at_host_address(start) })
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&self.shared)
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        memory::free_bytes(&self.info, &self.queue.stream.context, heap)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        if let Some(mapped) = buffer.try_native::<Mapped>() {
            // SAFETY: the engine writes inside the buffer, and only while it alone holds it.
            return unsafe { mapped.write(offset, bytes) };
        }
        let address = memory::address_of(buffer)? + offset;
        // SAFETY: the engine writes inside the buffer, which it got from this device.
        unsafe { self.uploads.lock().write(address, bytes) }
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        self.downloads.make(capacity)
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        custom::load(&self.compiler, &self.queue.stream, signature, source)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let schedule = Schedule::new(self.target, plan)?;
        Ok(Box::new(Launches::new(schedule, &self.queue, &self.compiler, || self.blas())?))
    }

    fn wait(&self) -> BackendResult<()> {
        self.queue.stream.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        // The workspace goes with the last executable that uses it.
        self.blas.lock().take_if(|blas| Arc::strong_count(blas) == 1);
        self.downloads.trim();
        self.shared.quarantine.release()?;
        self.pool.trim()
    }

    fn release_kernels(&self) {
        self.compiler.loaded.release_idle();
    }
}
