//! The CPU backend of heapwise: kernels on rayon, with SIMD chosen at run time.
//!
//! `kernels` turns each step of a plan into phases of independent tasks, and `pool` runs them on
//! all cores. Kernels reach memory through `operand`, and are compiled once for each instruction
//! set in `simd`. They compute in f32, and convert f16 and bf16 as they load and store.

mod closure;
mod device;
mod executable;
mod kernels;
mod memory;
mod operand;
mod simd;
mod thread_pool;

use std::sync::LazyLock;

use heapwise_backend::{
    Backend, BackendError, BackendResult, DeviceInfo, DeviceKind, DeviceOptions, Heap, KernelSet,
    SYSTEM_MEMORY, UploadPath, UploadPolicy, upload_policy,
};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::device::Cpu;
use crate::simd::Level;
use crate::thread_pool::{POOL, ThreadPool};

/// The largest slot that a plan may have.
const MAX_BUFFER_BYTES: u64 = (1 << 31) - 256;

static NAME: LazyLock<String> = LazyLock::new(|| {
    let cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(cpus).ok();
    let brand =
        system.as_ref().and_then(|system| system.cpus().first()).map(|cpu| cpu.brand().trim());
    brand.filter(|brand| !brand.is_empty()).unwrap_or(std::env::consts::ARCH).to_owned()
});

/// Lists the one CPU device, which has all the cores that this process may use.
pub fn list() -> BackendResult<Vec<DeviceInfo>> {
    Ok(vec![describe(Level::fastest(), thread_pool::cores())])
}

/// Opens the CPU, whose index is 0.
pub fn open(index: usize, options: &DeviceOptions) -> BackendResult<Box<dyn Backend>> {
    if index != 0 {
        let reason = format!("there is no cpu:{index}; all cores belong to cpu:0");
        return Err(BackendError::Unavailable(reason));
    }
    let level =
        if options.kernels == KernelSet::Portable { Level::BASELINE } else { Level::fastest() };
    open_with(level, &POOL, options)
}

/// Opens the CPU with the narrowest vectors above the baseline, and `threads` threads that live as
/// long as the process. Tests reach with it what [`open`] would choose only on other machines.
#[doc(hidden)]
pub fn narrowest_opener(
    threads: usize,
) -> impl Fn(&DeviceOptions) -> BackendResult<Box<dyn Backend>> + Send + Sync {
    let wide = Level::available().filter(|level| !matches!(level, Level::Baseline(_)));
    let level = wide.last().unwrap_or(Level::BASELINE);
    let pool: &'static ThreadPool = Box::leak(Box::new(ThreadPool::new(threads)));
    move |options| open_with(level, pool, options)
}

fn open_with(
    level: Level,
    pool: &'static ThreadPool,
    options: &DeviceOptions,
) -> BackendResult<Box<dyn Backend>> {
    let threads = pool.threads(options.threads);
    let mut info = describe(level, threads.count);
    if options.kernels == KernelSet::Portable {
        info.max_workgroups = DeviceInfo::PORTABLE_WORKGROUPS;
    }
    Ok(Box::new(Cpu::new(info, level, threads)?))
}

fn describe(level: Level, threads: usize) -> DeviceInfo {
    let mut info = DeviceInfo::new("cpu", 0, NAME.clone(), DeviceKind::Cpu);
    info.driver = format!("rayon, {threads} {}", if threads == 1 { "thread" } else { "threads" });
    info.heaps.extend(SYSTEM_MEMORY.map(|memory| Heap::new(memory.ram, true, true)));
    info.reads_host_memory = true;
    info.max_buffer_bytes = MAX_BUFFER_BYTES;
    info.max_workgroups = [u32::MAX; 3];
    let heap = upload_policy(info.kind, &info.heaps).heap;
    info.upload = UploadPolicy::new(UploadPath::Direct, heap, "tensors live in host memory");
    info.features.push(level.name().into());
    info
}
