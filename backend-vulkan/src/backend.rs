//! The engine's view of an open device.

use std::any::Any;
use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, DeviceInfo, Download, Executable, Loaded, Plan,
    Sharing, Signature, Source, Step,
};
use heapwise_shaders::custom::SpirvPath;
use heapwise_shaders::host::Compiler;
use heapwise_vulkan_memory::{Allocator, BoundBuffer, Purpose};

use crate::device::Context;
use crate::download::VulkanDownload;
use crate::executable::VulkanExecutable;
use crate::memory::{self, DeviceBuffer, Uploader};
use crate::pipeline::Pipeline;
use crate::queue::Queue;

/// An open Vulkan device.
pub struct VulkanBackend {
    info: DeviceInfo,
    context: Arc<Context>,
    queue: Arc<Queue>,
    allocator: Arc<Allocator>,
    uploader: Arc<Uploader>,
    compiler: Compiler<Pipeline>,
}

impl VulkanBackend {
    pub fn new(context: Arc<Context>, info: DeviceInfo) -> BackendResult<Self> {
        let allocator = memory::allocator(&context, &info)?;
        Ok(Self {
            queue: Queue::new(&context)?,
            uploader: Arc::new(Uploader::new(allocator.clone(), info.upload.path)),
            compiler: Compiler::new(context.features.capabilities.clone()),
            info,
            context,
            allocator,
        })
    }

    /// Makes a buffer. Memory that only queued work or the staging ring holds counts as free.
    fn buffer(&self, bytes: u64, purpose: Purpose) -> BackendResult<Arc<DeviceBuffer>> {
        self.queue.encoder()?.release_finished()?;
        match DeviceBuffer::new(&self.allocator, bytes, purpose) {
            Err(BackendError::OutOfMemory) => {
                self.trim()?;
                DeviceBuffer::new(&self.allocator, bytes, purpose)
            }
            made => made,
        }
    }
}

impl Backend for VulkanBackend {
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
        Ok(self.buffer(bytes, Purpose::Tensor)?.into_handle(bytes))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        Ok(self.buffer(bytes, Purpose::HostTensor)?.into_handle(bytes))
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        self.allocator.free_bytes(heap)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.uploader.write(&self.queue, DeviceBuffer::of(buffer)?, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        let target = self.buffer(capacity, Purpose::Readback)?;
        Ok(Box::new(VulkanDownload::new(self.queue.clone(), target)))
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        let build = |module: &_| Pipeline::new(&self.context, module);
        self.compiler.load(SpirvPath::Native, signature, source, build)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let compiled =
            self.compiler.compile(plan, |module| Pipeline::new(&self.context, module))?;
        let mut uniforms = None;
        if !compiled.uniforms.is_empty() {
            let buffer =
                uniforms.insert(self.buffer(compiled.uniforms.len() as u64, Purpose::Tensor)?);
            self.uploader.write(&self.queue, buffer, 0, &compiled.uniforms)?;
        }
        let (context, queue) = (self.context.clone(), self.queue.clone());
        Ok(Box::new(VulkanExecutable::new(
            context,
            queue,
            self.uploader.clone(),
            plan,
            compiled,
            uniforms,
        )))
    }

    fn wait(&self) -> BackendResult<()> {
        self.queue.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        self.uploader.trim();
        self.queue.wait()
    }

    fn release_kernels(&self) {
        self.compiler.release_idle();
    }
}

impl Sharing for VulkanBackend {
    unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer> {
        let raw = *handle.downcast_ref().ok_or_else(BackendError::foreign_handle)?;
        // SAFETY: The caller answers for it.
        let bound = unsafe { BoundBuffer::foreign(&self.allocator, raw, bytes) };
        Ok(Buffer::new(bytes, DeviceBuffer::unused(bound)))
    }

    fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>> {
        self.queue.encoder()?.submit()?;
        Ok(Box::new(DeviceBuffer::of(buffer)?.raw))
    }
}
