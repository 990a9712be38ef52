//! One open backend under many devices.

use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendResult, Buffer, Download, Executable, Loaded, Plan, Signature, Source, Step,
};
use heapwise_core::DeviceInfo;

/// Passes every call on, so that each case can have its own pools, counters and limits while
/// all share the backend's compiled kernels.
pub struct Shared(pub Arc<dyn Backend>);

impl Backend for Shared {
    fn describe(&self) -> &DeviceInfo {
        self.0.describe()
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.0.supports(kernel)
    }

    fn tilings(&self, kernel: &Step) -> Vec<u32> {
        self.0.tilings(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.allocate(bytes)
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.0.allocate_host(bytes)
    }

    fn borrow(&self, buffer: &Buffer) -> Option<Buffer> {
        self.0.as_ref().borrow(buffer)
    }

    fn free_bytes(&self, heap: usize) -> Option<u64> {
        self.0.free_bytes(heap)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.0.write(buffer, offset, bytes)
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        self.0.download(capacity)
    }

    fn load(
        &self,
        signature: &'static Signature,
        source: &Source,
    ) -> BackendResult<Option<Loaded>> {
        self.0.load(signature, source)
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        self.0.prepare(plan)
    }

    fn wait(&self) -> BackendResult<()> {
        self.0.wait()
    }

    fn trim(&self) -> BackendResult<()> {
        self.0.trim()
    }
}
