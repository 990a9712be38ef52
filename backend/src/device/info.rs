//! What a device says about itself.

use std::fmt;

use crate::{DType, Residency};

/// A device's name, memory and limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend: `cpu`, `cuda`, `vulkan` or `wgpu`.
    pub backend: &'static str,
    /// The device's place among those of its backend.
    pub index: usize,
    /// The name that the driver gives.
    pub name: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// The driver and its version.
    pub driver: String,
    /// The memory that the device can use. Empty where the API does not tell.
    pub heaps: Vec<Heap>,
    /// The most bytes that one kernel operand may span. Larger tensors are held in shards.
    pub max_buffer_bytes: u64,
    /// The most workgroups that a launch of a custom kernel may have along x, y and z.
    pub max_workgroups: [u32; 3],
    /// Whether the driver may reset the device when one submission takes seconds.
    pub has_watchdog: bool,
    /// Whether kernels can read and write tensors in host memory. Where they cannot, the engine
    /// uploads such a tensor again for each use.
    pub reads_host_memory: bool,
    /// How weights reach the device, and why.
    pub upload: UploadPolicy,
    /// The 16-bit types in which this device computes faster than in f32, the best first.
    pub fast_dtypes: Vec<DType>,
    /// The optional capabilities that kernels use here, such as `subgroups`.
    pub features: Vec<String>,
}

impl DeviceInfo {
    /// The workgroups that every device allows.
    pub const PORTABLE_WORKGROUPS: [u32; 3] = [65_535; 3];

    /// The [feature](Self::features) of a device on which
    /// [`worst_arithmetic`](crate::DeviceOptions::worst_arithmetic) has taken effect.
    pub const WORST_ARITHMETIC: &str = "worst arithmetic";

    /// Describes a device with the limits that WebGPU guarantees; a backend fills in the rest.
    pub fn new(backend: &'static str, index: usize, name: String, kind: DeviceKind) -> Self {
        Self {
            backend,
            index,
            name,
            kind,
            driver: String::new(),
            heaps: Vec::new(),
            max_buffer_bytes: 128 << 20,
            max_workgroups: Self::PORTABLE_WORKGROUPS,
            has_watchdog: !matches!(kind, DeviceKind::Cpu | DeviceKind::Software),
            reads_host_memory: false,
            upload: crate::upload_policy(kind, &[]),
            fast_dtypes: Vec::new(),
            features: Vec::new(),
        }
    }

    /// The heaps that hold tensors of a residency, as indices into [`heaps`](Self::heaps), in the
    /// order in which they fill. Where the device shares the host's memory, both get the same heap.
    pub fn heaps_for(&self, residency: Residency) -> Vec<usize> {
        let heaps = || self.heaps.iter().enumerate();
        let home = self.upload.heap.filter(|&home| home < self.heaps.len());
        match residency {
            // Beside the first choice, all video memory that is not the BAR.
            Residency::Device => {
                let others = heaps().filter(|&(index, heap)| {
                    let is_video_memory = self.kind == DeviceKind::Discrete && heap.device_local;
                    is_video_memory && !heap.host_visible && home != Some(index)
                });
                home.into_iter().chain(others.map(|(index, _)| index)).collect()
            }
            Residency::Host => {
                let system = heaps().filter(|(_, heap)| heap.host_visible && !heap.device_local);
                let largest = system.max_by_key(|(_, heap)| heap.bytes).map(|(index, _)| index);
                largest.or(home.filter(|&home| self.heaps[home].host_visible)).into_iter().collect()
            }
        }
    }

    /// The size of the heaps that hold tensors of this residency, if it is known.
    pub fn capacity(&self, residency: Residency) -> Option<u64> {
        let heaps = self.heaps_for(residency).into_iter();
        heaps.map(|index| self.heaps[index].bytes).reduce(u64::saturating_add)
    }

    /// The name that opens this device, such as `vulkan:0`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.backend, self.index)
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id(), self.name)
    }
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU that is virtual, or that does not say which it is, as in a browser.
    OtherGpu,
    /// A GPU driver that computes on the CPU, such as lavapipe.
    Software,
    /// The CPU itself.
    Cpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete GPU",
            Self::Integrated => "integrated GPU",
            Self::OtherGpu => "GPU",
            Self::Software => "software driver",
            Self::Cpu => "CPU",
        })
    }
}

/// One pool of physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Heap {
    /// Its size.
    pub bytes: u64,
    /// Whether it is the device's own, fast memory.
    pub device_local: bool,
    /// Whether the host can write to it directly.
    pub host_visible: bool,
}

impl Heap {
    /// Describes a heap.
    pub fn new(bytes: u64, device_local: bool, host_visible: bool) -> Self {
        Self { bytes, device_local, host_visible }
    }
}

/// How the bytes of a tensor reach a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UploadPolicy {
    /// The way that they take.
    pub path: UploadPath,
    /// The heap that tensors live in, as an index into [`DeviceInfo::heaps`], if it is known.
    pub heap: Option<usize>,
    /// Why, in one sentence.
    pub reason: String,
}

impl UploadPolicy {
    /// States a policy.
    pub fn new(path: UploadPath, heap: Option<usize>, reason: impl Into<String>) -> Self {
        Self { path, heap, reason: reason.into() }
    }
}

/// The way that bytes take to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UploadPath {
    /// The host writes them where they will live.
    Direct,
    /// They pass through a small ring of buffers in system memory.
    Staged,
}

impl fmt::Display for UploadPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Staged => "staged",
        })
    }
}
