//! The engine's view of an open device.

use std::any::Any;
use std::sync::Arc;

use heapwise_core::backend::{
    Backend, BackendError, BackendResult, Buffer, Download, Executable, Kernel, Loaded, Plan,
    Sharing, Signature, Source,
};
use heapwise_core::{DeviceInfo, Residency, UploadPath};
use heapwise_shaders::custom::SpirvPath;
use heapwise_shaders::host::Compiler;
use wgpu::BufferUsages as Uses;

use crate::adapter::{self, Offer};
use crate::download::WgpuDownload;
use crate::executable::WgpuExecutable;
use crate::health::Health;
use crate::memory::{self, DeviceBuffer, Importer, TENSOR_USES};
use crate::pipeline::Pipeline;
use crate::platform::Gpu;
use crate::queue::Queue;

/// An open wgpu device.
pub struct WgpuBackend {
    info: DeviceInfo,
    queue: Arc<Queue>,
    importer: Option<Importer>,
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
        Self::new(Gpu::new(device, queue, health)?, offer)
    }

    pub fn new(gpu: Gpu, offer: Offer) -> BackendResult<Self> {
        let (Offer { info, capabilities, portable, .. }, queue) = (offer, Queue::new(gpu));
        let importer = Importer::new(&queue.gpu, &info)?;
        Ok(Self { info, queue, importer, portable, compiler: Compiler::new(capabilities) })
    }

    /// Makes a buffer. Memory that only queued work or the staging ring holds counts as free.
    fn with_room<T>(&self, make: impl Fn(&Gpu) -> BackendResult<T>) -> BackendResult<T> {
        match make(&self.queue.gpu) {
            Err(BackendError::OutOfMemory) => self.trim().and_then(|()| make(&self.queue.gpu)),
            made => made,
        }
    }

    fn buffer(&self, bytes: u64, uses: Uses) -> BackendResult<Arc<DeviceBuffer>> {
        self.with_room(|gpu| DeviceBuffer::new(gpu, bytes, uses))
    }
}

impl Backend for WgpuBackend {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Kernel) -> bool {
        self.compiler.supports(kernel)
    }

    fn tilings(&self, kernel: &Kernel) -> Vec<u32> {
        self.compiler.tilings(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        let Some(importer) = self.importer.as_ref().filter(|_| !self.portable) else {
            return Ok(Buffer::new(bytes, self.buffer(bytes, TENSOR_USES)?));
        };
        let buffer = self.with_room(|gpu| importer.allocate(gpu, bytes, Residency::Device))?;
        if self.info.upload.path == UploadPath::Staged {
            // Counting as used keeps it from being written in place, should it be mapped.
            DeviceBuffer::of(&buffer)?.for_device();
        }
        Ok(buffer)
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        let importer = self.importer.as_ref().ok_or(BackendError::OutOfMemory)?;
        self.with_room(|gpu| importer.allocate(gpu, bytes, Residency::Host))
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        self.importer.as_ref()?.free_bytes(heap)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        memory::write(&self.queue, DeviceBuffer::of(buffer)?, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        let target = self.buffer(capacity, Uses::MAP_READ | Uses::COPY_DST)?;
        Ok(Box::new(WgpuDownload::new(self.queue.clone(), target)))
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
        self.queue.gpu.wait(submission)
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
