//! The engine's view of an open device.

use std::sync::Arc;

use heapwise_core::backend::{
    Backend, BackendError, BackendResult, Buffer, Download, Executable, Kernel, Plan,
};
use heapwise_core::{DeviceInfo, UploadPath};
use heapwise_shaders::host::Compiler;
use wgpu::BufferUsages as Uses;

use crate::adapter::Offer;
use crate::download::WgpuDownload;
use crate::executable::WgpuExecutable;
use crate::memory::{self, DeviceBuffer};
use crate::pipeline::Pipeline;
use crate::platform::Gpu;
use crate::queue::Queue;

/// An open wgpu device.
pub struct WgpuBackend {
    info: DeviceInfo,
    queue: Arc<Queue>,
    compiler: Compiler<Pipeline>,
}

impl WgpuBackend {
    pub async fn open(adapter: &wgpu::Adapter, offer: Offer) -> BackendResult<Self> {
        let Offer { info, capabilities, features, limits } = offer;
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("heapwise"),
            required_features: features,
            required_limits: limits,
            // SAFETY: The one experimental feature is cooperative matrices, which kernels use only
            // in the shapes that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: memory::BLOCK_BYTES,
            },
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await.map_err(|error| {
            BackendError::Failed(format!("requesting the device failed: {error}"))
        })?;
        let queue = Queue::new(Gpu::new(device, queue)?);
        Ok(Self { info, queue, compiler: Compiler::new(capabilities) })
    }

    /// Makes a buffer. Memory that only queued work or the staging ring holds counts as free.
    fn buffer(&self, bytes: u64, uses: Uses) -> BackendResult<Arc<DeviceBuffer>> {
        match DeviceBuffer::new(&self.queue.gpu, bytes, uses) {
            Err(BackendError::OutOfMemory) => {
                self.trim()?;
                DeviceBuffer::new(&self.queue.gpu, bytes, uses)
            }
            made => made,
        }
    }

    /// Makes a buffer for kernels. wgpu puts it in host-visible memory if it may be mapped.
    fn resident_buffer(&self, bytes: u64, binding: Uses) -> BackendResult<Arc<DeviceBuffer>> {
        let mut uses = binding | Uses::COPY_SRC | Uses::COPY_DST;
        uses.set(Uses::MAP_WRITE, self.info.upload.path == UploadPath::Direct);
        self.buffer(bytes, uses)
    }
}

impl Backend for WgpuBackend {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Kernel) -> bool {
        self.compiler.supports(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        Ok(Buffer::new(bytes, self.resident_buffer(bytes, Uses::STORAGE)?))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        if !self.queue.gpu.device.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS) {
            return Err(BackendError::OutOfMemory);
        }
        // wgpu puts a buffer that the host may read, but not write, in system memory.
        let uses = Uses::STORAGE | Uses::COPY_SRC | Uses::COPY_DST | Uses::MAP_READ;
        Ok(Buffer::new(bytes, self.buffer(bytes, uses)?))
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

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let compiled =
            self.compiler.compile(plan, |module| Pipeline::new(&self.queue.gpu, module))?;
        let mut uniforms = None;
        if !compiled.uniforms.is_empty() {
            let buffer = self.resident_buffer(compiled.uniforms.len() as u64, Uses::UNIFORM)?;
            memory::write(&self.queue, uniforms.insert(buffer), 0, &compiled.uniforms)?;
        }
        Ok(Box::new(WgpuExecutable::new(self.queue.clone(), compiled, uniforms)))
    }

    fn wait(&self) -> BackendResult<()> {
        let submission = self.queue.batch()?.submit()?;
        self.queue.gpu.wait(submission)
    }

    fn trim(&self) -> BackendResult<()> {
        let mut batch = self.queue.batch()?;
        let submission = batch.submit()?;
        batch.staging.trim();
        drop(batch);
        self.queue.gpu.wait(submission)
    }
}
