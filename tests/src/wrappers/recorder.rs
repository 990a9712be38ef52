//! A backend with no device, which keeps the plans that it is asked to prepare.

use std::collections::BTreeMap;

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Constant, Download, Executable, Plan, Recording,
    Step,
};
use heapwise_core::DeviceInfo;
use parking_lot::Mutex;

/// Holds no memory and runs nothing.
pub struct Recorder {
    info: DeviceInfo,
    supports: Box<dyn Fn(&Step) -> bool + Send + Sync>,
    /// Keyed by their text, so that each is kept once.
    plans: Mutex<BTreeMap<String, Plan>>,
}

impl Recorder {
    pub fn new(
        mut info: DeviceInfo,
        supports: impl Fn(&Step) -> bool + Send + Sync + 'static,
    ) -> Self {
        // Otherwise a result would have to be read back to reach host memory.
        info.reads_host_memory = true;
        Self { info, supports: Box::new(supports), plans: Mutex::default() }
    }

    pub fn take_plans(&self) -> Vec<Plan> {
        std::mem::take(&mut *self.plans.lock()).into_values().collect()
    }
}

impl Backend for Recorder {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        (self.supports)(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        Ok(Buffer::new(bytes, ()))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        self.allocate(bytes)
    }

    fn write(&self, _: &Buffer, _: u64, _: &[u8]) -> BackendResult<()> {
        Ok(())
    }

    fn download(&self, _: u64) -> BackendResult<Box<dyn Download>> {
        Err(BackendError::Failed("a backend that only records plans has nothing to read".into()))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        self.plans.lock().insert(format!("{plan:?}"), plan.clone());
        Ok(Box::new(Idle))
    }

    fn wait(&self) -> BackendResult<()> {
        Ok(())
    }

    fn trim(&self) -> BackendResult<()> {
        Ok(())
    }
}

struct Idle;

impl Executable for Idle {
    fn scratch(&self) -> &[u64] {
        &[]
    }

    fn run(&self, _: &[Buffer], _: &[Constant]) -> BackendResult<()> {
        Ok(())
    }

    fn record(&self, _: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        Ok(Box::new(Self))
    }
}

impl Recording for Idle {
    fn replay(&self) -> BackendResult<()> {
        Ok(())
    }
}
