//! The CPU as a device. Its queue is a lock: each call does its work before it returns.

use std::any::Any;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use heapwise_backend::{
    AddressSpace, Backend, BackendError, BackendResult, Buffer, Code, DeviceInfo, Download,
    Executable, Loaded, Plan, Region, Sharing, Signature, Source, Step,
};

use crate::executable::CpuExecutable;
use crate::kernels::{self, WORKSPACE};
use crate::memory::Allocation;
use crate::simd::Level;
use crate::thread_pool::{self, Schedule, Threads};

/// A longer write is shared among threads, since most of its time goes in page faults.
const WRITE_PIECE: usize = 2 << 20;

/// `kDLCPU`.
const DLPACK_CPU: i32 = 1;

pub struct Cpu {
    info: DeviceInfo,
    level: Level,
    queue: Arc<Queue>,
}

/// Orders the accesses to a device's buffers.
pub struct Queue {
    pub threads: Threads,
    /// One workspace for each member of the thread pool.
    workspaces: Mutex<Allocation>,
}

impl Queue {
    /// Waits for the device's earlier work, and lends the workspaces.
    pub fn lock(&self) -> BackendResult<MutexGuard<'_, Allocation>> {
        if thread_pool::is_in_closure() {
            let problem = "a kernel's closure cannot use a CPU device, which is waiting for it";
            return Err(BackendError::Rejected(problem.into()));
        }
        Ok(self.workspaces.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Cpu {
    pub fn new(info: DeviceInfo, level: Level, threads: Threads) -> BackendResult<Self> {
        let workspaces =
            Allocation::new((threads.pool.members() * WORKSPACE * size_of::<f32>()) as u64)?;
        let queue = Arc::new(Queue { threads, workspaces: Mutex::new(workspaces) });
        Ok(Self { info, level, queue })
    }
}

impl Backend for Cpu {
    fn describe(&self) -> &DeviceInfo {
        &self.info
    }

    fn supports(&self, kernel: &Step) -> bool {
        kernels::supports(kernel)
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        Ok(Buffer::new(bytes, Allocation::new(bytes)?))
    }

    fn allocate_host(&self, bytes: u64) -> BackendResult<Buffer> {
        let memory = Allocation::new(bytes)?;
        let address = memory.start();
        // SAFETY: the buffer owns the allocation, which is ordinary memory of that size.
        Ok(unsafe { Buffer::new(bytes, memory).at_host_address(address) })
    }

    fn borrow(&self, buffer: &Buffer) -> Option<Buffer> {
        Some(Buffer::new(buffer.bytes(), Allocation::borrow(buffer)?))
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        let memory = buffer.native::<Allocation>()?;
        memory.range(offset, bytes.len() as u64)?;
        let copy = |at: usize, piece: &[u8]| {
            // SAFETY: the range was checked above, the queue is locked, and pieces are disjoint.
            unsafe {
                memory.start().add(offset as usize + at).copy_from(piece.as_ptr(), piece.len())
            }
        };
        let _order = self.queue.lock()?;
        if bytes.len() <= WRITE_PIECE {
            copy(0, bytes);
            return Ok(());
        }
        self.queue.threads.run(
            &Schedule::new([bytes.len().div_ceil(WRITE_PIECE)]),
            &|_, task, _| {
                let at = task * WRITE_PIECE;
                copy(at, &bytes[at..bytes.len().min(at + WRITE_PIECE)]);
            },
        )
    }

    fn download(&self, capacity: u64) -> BackendResult<Box<dyn Download>> {
        let copy = Allocation::new(capacity)?;
        Ok(Box::new(CpuDownload { queue: self.queue.clone(), copy, filled: 0 }))
    }

    fn load(&self, _: &'static Signature, source: &Source) -> BackendResult<Option<Loaded>> {
        let Code::Closure(closure) = &source.code else { return Ok(None) };
        Ok(Some(Loaded::new(closure.clone())))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        Ok(Box::new(CpuExecutable::new(plan, self.level, self.queue.clone())?))
    }

    fn wait(&self) -> BackendResult<()> {
        self.queue.lock().map(drop)
    }

    fn trim(&self) -> BackendResult<()> {
        Ok(())
    }
}

impl Sharing for Cpu {
    fn address_space(&self) -> Option<AddressSpace> {
        Some(AddressSpace { device: (DLPACK_CPU, 0), stream: None })
    }

    unsafe fn import(&self, handle: &dyn Any, bytes: u64) -> BackendResult<Buffer> {
        let address: u64 = *handle.downcast_ref().ok_or_else(BackendError::foreign_handle)?;
        let start = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the caller answers for it.
        Ok(Buffer::new(bytes, unsafe { Allocation::foreign(start, bytes as usize) }))
    }

    fn export(&self, buffer: &Buffer) -> BackendResult<Box<dyn Any>> {
        Ok(Box::new(buffer.native::<Allocation>()?.start().expose_provenance() as u64))
    }
}

struct CpuDownload {
    queue: Arc<Queue>,
    copy: Allocation,
    filled: u64,
}

impl Download for CpuDownload {
    fn start(&mut self, regions: &[Region]) -> BackendResult<()> {
        let _order = self.queue.lock()?;
        self.filled = 0;
        for region in regions {
            let from = region.buffer.native::<Allocation>()?.range(region.offset, region.bytes)?;
            let to = self.copy.range(self.filled, region.bytes)?;
            // SAFETY: both ranges were checked, the queue is locked, and the copy is ours alone.
            unsafe { to.copy_from_nonoverlapping(from, region.bytes as usize) };
            self.filled += region.bytes;
        }
        Ok(())
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        // SAFETY: `start` checked that this much fits, and only it writes to the copy.
        receive(unsafe { std::slice::from_raw_parts(self.copy.start(), self.filled as usize) });
        Ok(())
    }
}
