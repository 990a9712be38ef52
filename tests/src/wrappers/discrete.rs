//! Makes any backend a discrete GPU, so that its tensors overflow to host memory.

use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Download, Executable, Loaded, Plan, Signature,
    Source, Step,
};
use heapwise_core::{DeviceInfo, DeviceKind};

/// Has no tilings, so nothing is autotuned.
pub struct Discrete {
    backend: Arc<dyn Backend>,
    info: DeviceInfo,
}

impl Discrete {
    /// Without `reads_host_memory` it is like Metal, Direct3D 12 or a browser.
    pub fn new(backend: Arc<dyn Backend>, reads_host_memory: bool) -> Self {
        let mut info = backend.describe().clone();
        info.kind = DeviceKind::Discrete;
        info.reads_host_memory &= reads_host_memory;
        Self { backend, info }
    }
}

impl Backend for Discrete {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, step: &Step) -> bool {
        self.backend.supports(step)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.backend.allocate(bytes)
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        if !self.info.reads_host_memory {
            // The engine would get round `OutOfMemory`, and hide that it had asked.
            return Err(BackendError::Failed("kernels cannot read host memory".into()));
        }
        self.backend.allocate_host(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.backend.write(buffer, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        self.backend.download(capacity)
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        self.backend.load(signature, source)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        self.backend.prepare(plan)
    }

    fn wait(&self) -> BackendResult<()> {
        self.backend.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        self.backend.trim()
    }
}
