//! A backend that keeps buffers in vectors, and runs the six primitives one element at a time.
//!
//! ```
//! use heapwise_core::{Device, DeviceOptions, Tensor};
//!
//! let device = Device::from_backend(heapwise_minimal_backend::open(), &DeviceOptions::default())?;
//! let x = Tensor::from_slice(&device, &[1f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! assert_eq!(x.matmul(&x)?.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), heapwise_core::Error>(())
//! ```

mod expr;
mod primitives;
mod slots;

use std::sync::Arc;

use heapwise_backend::{
    Backend, BackendError, BackendResult, Buffer, Constant, DeviceInfo, DeviceKind, Download,
    Executable, Heap, Plan, Recording, Region, Step,
};
use parking_lot::Mutex;

use slots::{Memory, Slots};

/// Opens the one device.
pub fn open() -> Box<dyn Backend> {
    let mut info = DeviceInfo::new("minimal", 0, "an interpreter".into(), DeviceKind::Cpu);
    info.heaps.push(Heap::new(8 << 30, true, true));
    info.upload.heap = Some(0);
    Box::new(Minimal { info, queue: Queue::default() })
}

/// Each call does its work under this lock, which makes the device one in-order queue.
type Queue = Arc<Mutex<()>>;

struct Minimal {
    info: DeviceInfo,
    queue: Queue,
}

impl Backend for Minimal {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    /// The engine runs each fused step as its primitives.
    fn supports(&self, _: &Step) -> bool {
        false
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(bytes as usize).map_err(|_| BackendError::OutOfMemory)?;
        memory.resize(bytes as usize, 0);
        Ok(Buffer::new(bytes, Memory::new(memory)))
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        let _turn = self.queue.lock();
        buffer.native::<Memory>()?.lock()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn download(&self, _capacity: u64) -> BackendResult<Box<dyn Download>> {
        Ok(Box::new(Copied { bytes: Vec::new(), queue: self.queue.clone() }))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        Ok(Box::new(Steps { steps: plan.steps.clone().into(), queue: self.queue.clone() }))
    }

    fn wait(&self) -> BackendResult<()> {
        Ok(())
    }

    fn trim(&self) -> BackendResult<()> {
        Ok(())
    }
}

#[derive(Clone)]
struct Steps {
    steps: Arc<[Step]>,
    queue: Queue,
}

impl Executable for Steps {
    fn scratch(&self) -> &[u64] {
        &[]
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        let _turn = self.queue.lock();
        self.steps
            .iter()
            .try_for_each(|step| primitives::run(step, &mut Slots::of(step, buffers, arguments)?))
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        Ok(Box::new(Recorded(self.clone(), buffers.into())))
    }
}

struct Recorded(Steps, Vec<Buffer>);

impl Recording for Recorded {
    fn replay(&self) -> BackendResult<()> {
        self.0.run(&self.1, &[])
    }
}

struct Copied {
    bytes: Vec<u8>,
    queue: Queue,
}

impl Download for Copied {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let _turn = self.queue.lock();
        self.bytes.clear();
        for Region { buffer, offset, bytes } in regions {
            self.bytes
                .extend(&buffer.native::<Memory>()?.lock()[*offset as usize..][..*bytes as usize]);
        }
        Ok(())
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        receive(&self.bytes);
        Ok(())
    }
}
