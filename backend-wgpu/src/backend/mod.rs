//! The engine's view of an open device.

use std::any::Any;
use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, DeviceInfo, Download, Executable, Loaded, Plan,
    Residency, Sharing, Signature, Source, Step, UploadPath,
};
use heapwise_shaders::custom::SpirvPath;
use heapwise_shaders::host::Compiler;
use parking_lot::Mutex;
use wgpu::BufferUsages as Uses;

use crate::adapter::{self, Offer};
use crate::download::WgpuDownload;
use crate::executable::WgpuExecutable;
use crate::health::Health;
use crate::heap::{self, HeapUse};
use crate::memory::{self, DeviceBuffer, Importer, TENSOR_USES};
use crate::pipeline::Pipeline;
use crate::platform::Gpu;
use crate::queue::Queue;
use crate::tally::Tally;

/// An open wgpu device.
pub struct WgpuBackend {
    info: DeviceInfo,
    queue: Arc<Queue>,
    importer: Option<Importer>,
    /// Asks about the heap, where there is no importer to do so.
    heap_use: Box<dyn Fn() -> Option<HeapUse> + Send + Sync>,
    /// Fetches the queue's tally for a wait, if it keeps one.
    tally_reader: Option<Mutex<WgpuDownload>>,
    portable: bool,
    compiler: Compiler<Pipeline>,
}

impl WgpuBackend {
    pub async fn open(adapter: &wgpu::Adapter, offer: Offer) -> BackendResult<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("heapwise"),
            required_features: offer.features,
            required_limits: offer.limits.clone(),
            // SAFETY: The one experimental feature is cooperative matrices, which kernels use only
            // in the shapes that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: memory::BLOCK_BYTES,
            },
            ..Default::default()
        };
        let opened = adapter::open(adapter, &descriptor, &offer.capabilities).await;
        // wgpu tells the kind of this error only in its words.
        let (device, queue) = opened.map_err(|error| match error.contains("memory") {
            true => BackendError::OutOfMemory,
            false => BackendError::Failed(format!("requesting the device failed: {error}")),
        })?;
        let health = Health::watch(&device);
        Self::new(adapter, Gpu::new(device, queue, health)?, offer)
    }

    pub fn new(adapter: &wgpu::Adapter, gpu: Gpu, offer: Offer) -> BackendResult<Self> {
        let (Offer { info, capabilities, portable, .. }, queue) = (offer, Queue::new(gpu));
        let is_metal = adapter.get_info().backend == wgpu::Backend::Metal;
        let adapter = adapter.clone();
        let mut backend = Self {
            importer: Importer::new(&queue.gpu, &info)?,
            heap_use: Box::new(move || heap::query(&adapter)),
            tally_reader: None,
            compiler: Compiler::new(capabilities),
            info,
            queue,
            portable,
        };
        if is_metal {
            backend.keep_tally()?;
        }
        Ok(backend)
    }

    /// Makes every later read and wait check that all work before it ran.
    fn keep_tally(&mut self) -> BackendResult<()> {
        self.queue.batch()?.tally = Some(Tally::new(&self.queue.gpu)?);
        // Made now, since a wait is how the engine recovers from a lack of memory.
        self.tally_reader = Some(Mutex::new(self.new_download(0)?));
        Ok(())
    }

    fn new_download(&self, capacity: u64) -> BackendResult<WgpuDownload> {
        WgpuDownload::new(self.queue.clone(), capacity, |bytes, uses| self.buffer(bytes, uses))
    }

    /// A tensor's buffer, in memory of wgpu's choice.
    fn tensor_buffer(&self, gpu: &Gpu, bytes: u64) -> BackendResult<Arc<DeviceBuffer>> {
        if (self.heap_use)().is_some_and(|heap| !heap.has_room_for(bytes)) {
            return Err(BackendError::OutOfMemory);
        }
        DeviceBuffer::new(gpu, bytes, TENSOR_USES)
    }

    /// Makes a buffer. Memory that only queued work or the staging ring holds counts as free.
    fn with_free_memory<T>(&self, make: impl Fn(&Gpu) -> BackendResult<T>) -> BackendResult<T> {
        match make(&self.queue.gpu) {
            Err(BackendError::OutOfMemory) => self.trim().and_then(|()| make(&self.queue.gpu)),
            made => made,
        }
    }

    fn buffer(&self, bytes: u64, uses: Uses) -> BackendResult<Arc<DeviceBuffer>> {
        self.with_free_memory(|gpu| DeviceBuffer::new(gpu, bytes, uses))
    }
}

impl Backend for WgpuBackend {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.compiler.supports(kernel)
    }

    fn tilings(&self, kernel: &Step) -> Vec<u32> {
        self.compiler.tilings(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        let Some(importer) = self.importer.as_ref().filter(|_| !self.portable) else {
            return Ok(Buffer::new(
                bytes,
                self.with_free_memory(|gpu| self.tensor_buffer(gpu, bytes))?,
            ));
        };
        let buffer =
            self.with_free_memory(|gpu| importer.allocate(gpu, bytes, Residency::Device))?;
        if self.info.upload.path == UploadPath::Staged {
            // Counting as used keeps it from being written in place, should it be mapped.
            DeviceBuffer::of(&buffer)?.for_device();
        }
        Ok(buffer)
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        let importer = self.importer.as_ref().ok_or(BackendError::OutOfMemory)?;
        self.with_free_memory(|gpu| importer.allocate(gpu, bytes, Residency::Host))
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        match (self.heap_use)() {
            Some(only) => (heap == 0).then_some(only.free),
            None => self.importer.as_ref()?.free_bytes(heap),
        }
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        memory::write(&self.queue, DeviceBuffer::of(buffer)?, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        Ok(Box::new(self.new_download(capacity)?))
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        let build = |module: &_| Pipeline::new(&self.queue.gpu, module);
        self.compiler.load(SpirvPath::Translated, signature, source, build)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let compiled =
            self.compiler.compile(plan, |module| Pipeline::new(&self.queue.gpu, module))?;
        let mut uniforms = None;
        if !compiled.uniforms.is_empty() {
            let buffer =
                self.buffer(compiled.uniforms.len() as u64, Uses::UNIFORM | Uses::COPY_DST)?;
            memory::write(&self.queue, uniforms.insert(buffer), 0, &compiled.uniforms)?;
        }
        Ok(Box::new(WgpuExecutable::new(self.queue.clone(), compiled, uniforms)))
    }

    fn wait(&self) -> BackendResult<()> {
        let mut batch = self.queue.batch()?;
        batch.show_to_host(self.importer.as_ref().map(Importer::host_buffers).unwrap_or_default());
        let submission = batch.submit()?;
        drop(batch);
        let Some(reader) = &self.tally_reader else { return self.queue.gpu.wait(submission) };
        let mut reader = reader.lock();
        reader.start(&[])?;
        reader.finish(&mut |_| ())
    }

    fn release_kernels(&self) {
        self.compiler.release_idle();
    }

    fn trim(&self) -> BackendResult<()> {
        let mut batch = self.queue.batch()?;
        let submission = batch.submit()?;
        batch.staging.trim();
        drop(batch);
        self.queue.gpu.wait(submission)
    }
}

impl Sharing for WgpuBackend {
    unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer> {
        let raw: &wgpu::Buffer = handle.downcast_ref().ok_or_else(BackendError::foreign_handle)?;
        let (uses, most) =
            (Uses::STORAGE | Uses::COPY_SRC | Uses::COPY_DST, self.info.max_buffer_bytes);
        if !raw.usage().contains(uses) || raw.size() > most {
            let problem = format!("the buffer must have {uses:?}, and at most {most} bytes");
            return Err(BackendError::Failed(problem));
        }
        Ok(Buffer::new(bytes, DeviceBuffer::foreign(raw.clone())))
    }

    fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>> {
        self.queue.batch()?.submit()?;
        Ok(Box::new(DeviceBuffer::of(buffer)?.for_device().clone()))
    }
}

#[cfg(test)]
mod tests;
