//! The settings of a device.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::{Interrupt, UploadPath};

/// How to open a device. Start from `default()` and set the fields that matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// The most bytes of device memory to hold. Tensors that do not fit go to host memory, which
    /// does not count.
    pub budget: Option<u64>,
    /// Makes it an error when the device or its budget is full, where tensors would otherwise go
    /// to host memory.
    pub no_host_overflow: bool,
    /// The most bytes in one buffer, if less than the device allows; at least 256. Larger tensors
    /// are held in shards.
    pub max_buffer: Option<u64>,
    /// The most estimated operations in one submission, for a GPU so slow that its driver still
    /// resets it. The default is 2^36 on a discrete GPU, 2^34 on others, and none with no watchdog.
    pub submission_flops: Option<u64>,
    /// Lets long calls be stopped. The device then cuts large steps into pieces, and queues only a
    /// fraction of a second of work at a time.
    pub interrupt: Option<Interrupt>,
    /// Overrides the device's choice of upload path, where it offers both.
    pub upload: Option<UploadPath>,
    /// Which kernels may run. The slower sets are for finding faults in a kernel or a driver.
    pub kernels: KernelSet,
    /// For tests: rewrites every WGSL kernel, custom ones too, to do the worst that the specs
    /// allow. Subnormals are flushed, conversions to f16 truncate, and comparisons with infinity
    /// or NaN are wrong. It is slow, and has no effect on `cpu`, on `cuda` or in a browser.
    pub worst_arithmetic: bool,
    /// How large matrix products get their tiles. No choice changes a result.
    pub tiles: Tiles,
    /// The most threads that the CPU works with. The default, and the limit, is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Makes CUDA launch kernels one by one, which is slower, for a debugger or a profiler.
    pub no_cuda_graphs: bool,
    /// Where compiled kernels and measured tiles are kept. The default is `heapwise` in the user's
    /// cache folder.
    pub cache_folder: Option<PathBuf>,
}

/// How a step gets its tiles, where the backend offers several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tiles {
    /// The fastest on this device. They are timed when a program first meets a shape, or an eager op has
    /// met it often, and the answer is kept in the cache folder. Browsers and software drivers take the
    /// backend's estimate instead.
    #[default]
    Measured,
    /// Those at this place in the backend's list, or its last. Its estimate is at 0.
    Nth(usize),
}

/// Which kernels a device may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelSet {
    /// The fastest that the device can run.
    #[default]
    Fastest,
    /// Only those that need no optional capability: WebGPU's default features and limits, no
    /// tensor cores outside cuBLASLt, and the CPU's baseline instructions.
    Portable,
    /// Only primitives: each fused op runs as its parts.
    Primitive,
}
