//! A backend that checks each plan against the contract, and runs nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use heapwise_backend::*;
use heapwise_core::{Device, DeviceInfo, DeviceKind, DeviceOptions};

#[derive(Clone)]
pub struct Dry {
    pub info: DeviceInfo,
    pub supports: fn(&Step) -> bool,
    /// Refuses larger allocations, whatever `info` says.
    pub hidden_cap: u64,
    pub capacity: u64,
    /// Refuses larger allocations of host memory.
    pub host_cap: u64,
    /// Whether a download gives zeros. Otherwise it loses the device.
    pub can_download: bool,
    pub tally: Arc<Tally>,
}

#[derive(Default)]
pub struct Tally {
    pub held: AtomicU64,
    pub refusals: AtomicU64,
    pub runs: AtomicU64,
    pub replays: AtomicU64,
    pub waits: AtomicU64,
    pub last_plan: Mutex<Plan>,
    /// While it is held, a run is counted and does not return.
    pub gate: Mutex<()>,
}

impl Default for Dry {
    fn default() -> Self {
        let mut info = DeviceInfo::new("dry", 0, "Dry".into(), DeviceKind::Discrete);
        info.max_buffer_bytes = 4 << 30;
        info.reads_host_memory = true;
        Self {
            info,
            supports: |_| true,
            hidden_cap: u64::MAX,
            capacity: u64::MAX,
            host_cap: u64::MAX,
            can_download: false,
            tally: Arc::default(),
        }
    }
}

impl Dry {
    pub fn open(&self, configure: impl FnOnce(&mut DeviceOptions)) -> Device {
        let mut options = DeviceOptions::default();
        configure(&mut options);
        Device::from_backend(Box::new(self.clone()), &options).unwrap()
    }
}

struct Allocation(u64, Arc<Tally>);

impl Drop for Allocation {
    fn drop(&mut self) {
        self.1.held.fetch_sub(self.0, Relaxed);
    }
}

impl Backend for Dry {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        assert!(!kernel.is_primitive());
        (self.supports)(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        assert!(bytes > 0 && bytes.is_multiple_of(256) && bytes < 1 << 31);
        if bytes > self.hidden_cap || self.tally.held.load(Relaxed) + bytes > self.capacity {
            self.tally.refusals.fetch_add(1, Relaxed);
            return Err(BackendError::OutOfMemory);
        }
        self.tally.held.fetch_add(bytes, Relaxed);
        Ok(Buffer::new(bytes, Allocation(bytes, self.tally.clone())))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        assert!(self.info.reads_host_memory);
        if bytes > self.host_cap {
            return Err(BackendError::OutOfMemory);
        }
        Ok(Buffer::new(bytes, ()))
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        assert!(offset + bytes.len() as u64 <= buffer.bytes());
        Ok(())
    }

    fn download(&self, _: u64) -> BackendResult<Box<dyn Download>> {
        match self.can_download {
            true => Ok(Box::new(Zeros(0))),
            false => Err(BackendError::Lost("it has no values".into())),
        }
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        // As a driver does, it needs some memory of its own.
        self.allocate(256)?;
        for step in &plan.steps {
            assert!(step.is_primitive() || (self.supports)(step), "{step:?}");
            for view in step.operands() {
                let end = view.dtype.bytes(view.offset + view.span());
                assert!(!view.is_empty() && end <= plan.slots[view.slot], "{step:?}");
                assert!(view.axes().all(|(length, stride)| length.max(stride) < 1 << 31));
            }
            for out in step.outputs() {
                assert_eq!(step.operands().iter().filter(|view| view.slot == out.slot).count(), 1);
                let repeats = out.axes().any(|(length, stride)| length > 1 && stride == 0);
                assert_eq!(repeats, matches!(step, Step::Reduce(_)), "{step:?}");
            }
            if let Some(map) = step.elementwise() {
                assert!(map.inputs.len() <= Map::MAX_INPUTS && map.out.len() < 1 << 31, "{step:?}");
                assert!(map.counters.len() <= Map::MAX_COUNTERS, "{step:?}");
                assert!(
                    map.constants.len() <= Map::MAX_CONSTANTS && map.out.rank() > 0,
                    "{step:?}"
                );
            }
        }
        *self.tally.last_plan.lock().unwrap() = plan.clone();
        Ok(Box::new(Checked(plan.clone(), self.tally.clone())))
    }

    fn wait(&self) -> BackendResult<()> {
        self.tally.waits.fetch_add(1, Relaxed);
        Ok(())
    }

    fn trim(&self) -> BackendResult<()> {
        Ok(())
    }
}

/// A download of so many bytes.
struct Zeros(u64);

impl Download for Zeros {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        assert!(regions.iter().all(|region| region.offset + region.bytes <= region.buffer.bytes()));
        self.0 = regions.iter().map(|region| region.bytes).sum();
        Ok(())
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        receive(&vec![0; self.0 as usize]);
        Ok(())
    }
}

#[derive(Clone)]
struct Checked(Plan, Arc<Tally>);

impl Checked {
    fn check(&self, buffers: &[Buffer]) {
        assert_eq!(buffers.len(), self.0.slots.len());
        assert!(buffers.iter().zip(&self.0.slots).all(|(buffer, &least)| buffer.bytes() >= least));
        for out in self.0.steps.iter().flat_map(Step::outputs) {
            assert_eq!(buffers.iter().filter(|&buffer| *buffer == buffers[out.slot]).count(), 1);
        }
    }
}

impl Executable for Checked {
    fn scratch(&self) -> &[u64] {
        &[]
    }

    fn run(&self, buffers: &[Buffer], _: &[Constant]) -> BackendResult<()> {
        self.check(buffers);
        self.1.runs.fetch_add(1, Relaxed);
        drop(self.1.gate.lock());
        Ok(())
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        self.check(buffers);
        Ok(Box::new(self.clone()))
    }
}

impl Recording for Checked {
    fn replay(&self) -> BackendResult<()> {
        self.1.replays.fetch_add(1, Relaxed);
        Ok(())
    }
}
