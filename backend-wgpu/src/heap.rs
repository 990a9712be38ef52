//! The size and free memory of a Metal or Direct3D 12 device, which WebGPU does not tell.
//!
//! Such a device has one heap here, since wgpu can neither map a tensor nor keep one in host memory.

use heapwise_backend::Heap;

/// A device's heap, and how full it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapUse {
    pub heap: Heap,
    /// The bytes of it that this process holds.
    pub used: u64,
    /// The bytes that the system expects to grant beyond those.
    pub free: u64,
}

impl HeapUse {
    /// Whether the heap could hold so many more bytes. Both APIs grant more than it holds: Direct3D
    /// then pages, and Metal pages or fails a later command buffer. The budget is no limit here,
    /// since it moves with other programs' needs.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.used.saturating_add(bytes) <= self.heap.bytes
    }

    /// `None` for a heap of no size, which is how a driver says that it does not know.
    #[cfg(any(test, windows, target_os = "macos"))]
    fn new(bytes: u64, budget: u64, used: u64) -> Option<Self> {
        let heap = Heap::new(bytes, true, false);
        (bytes > 0).then_some(Self { heap, used, free: budget.saturating_sub(used) })
    }

    /// From `recommendedMaxWorkingSetSize` and `currentAllocatedSize`.
    #[cfg(any(test, target_os = "macos"))]
    pub fn of_metal(working_set: u64, allocated: u64) -> Option<Self> {
        Self::new(working_set, working_set, allocated)
    }
}

/// What DXGI tells of an adapter and of its local segment group.
#[cfg(any(test, windows))]
struct Dxgi {
    is_discrete: bool,
    /// Video memory, and system memory that is set aside for the adapter.
    dedicated: u64,
    /// The system memory that it may borrow.
    shared: u64,
    budget: u64,
    used: u64,
}

#[cfg(any(test, windows))]
impl Dxgi {
    fn heap_use(&self) -> Option<HeapUse> {
        // A discrete card's shared memory is across PCIe. Elsewhere it is nearly all that there is.
        let shared = if self.is_discrete { 0 } else { self.shared };
        let bytes = self.dedicated.saturating_add(shared).max(self.budget);
        HeapUse::new(bytes, self.budget, self.used)
    }
}

/// Asks the driver. `None` if the adapter is not a Metal one.
#[cfg(target_os = "macos")]
pub fn query(adapter: &wgpu::Adapter) -> Option<HeapUse> {
    use objc2_metal::MTLDevice;

    // SAFETY: The adapter is only queried, and is not destroyed.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = adapter.raw_device();
    HeapUse::of_metal(device.recommendedMaxWorkingSetSize(), device.currentAllocatedSize() as u64)
}

/// Asks the driver. `None` if the adapter is not a Direct3D 12 one.
#[cfg(windows)]
pub fn query(adapter: &wgpu::Adapter) -> Option<HeapUse> {
    use windows::Win32::Graphics::Dxgi::DXGI_MEMORY_SEGMENT_GROUP_LOCAL;

    // SAFETY: The adapter is only queried, and is not destroyed.
    let own = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // SAFETY: The interface is alive, and the call takes no argument.
    let about = unsafe { own.raw_adapter().GetDesc1() }.ok()?;
    let local = own.raw_adapter().query_video_memory_info(DXGI_MEMORY_SEGMENT_GROUP_LOCAL).ok()?;
    let told = Dxgi {
        is_discrete: adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu,
        dedicated: about.DedicatedVideoMemory as u64 + about.DedicatedSystemMemory as u64,
        shared: about.SharedSystemMemory as u64,
        budget: local.Budget,
        used: local.CurrentUsage,
    };
    told.heap_use()
}

/// This system has neither API.
#[cfg(not(any(windows, target_os = "macos")))]
pub fn query(_adapter: &wgpu::Adapter) -> Option<HeapUse> {
    None
}

#[cfg(test)]
mod tests {
    use heapwise_backend::{DeviceInfo, DeviceKind, Residency, UploadPath};
    use heapwise_shaders::host::choose_upload;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn size_and_free(heap: Option<HeapUse>) -> Option<(u64, u64)> {
        heap.map(|own| (own.heap.bytes / GIB, own.free / GIB))
    }

    fn dxgi(is_discrete: bool, [dedicated, shared, budget, used]: [u64; 4]) -> Option<HeapUse> {
        let [dedicated, shared, budget, used] = [dedicated, shared, budget, used].map(|n| n * GIB);
        Dxgi { is_discrete, dedicated, shared, budget, used }.heap_use()
    }

    #[test]
    fn metal_has_its_working_set() {
        assert_eq!(size_and_free(HeapUse::of_metal(12 * GIB, 5 * GIB)), Some((12, 7)));
        assert_eq!(size_and_free(HeapUse::of_metal(12 * GIB, 13 * GIB)), Some((12, 0)));
    }

    #[test]
    fn only_an_integrated_gpu_counts_shared_memory() {
        assert_eq!(size_and_free(dxgi(true, [8, 16, 7, 2])), Some((8, 5)));
        assert_eq!(size_and_free(dxgi(false, [2, 16, 15, 2])), Some((18, 13)));
        assert_eq!(size_and_free(dxgi(false, [0, 8, 7, 0])), Some((8, 7)));
    }

    #[test]
    fn a_heap_is_never_smaller_than_its_budget() {
        assert_eq!(size_and_free(dxgi(true, [0, 16, 6, 1])), Some((6, 5)));
    }

    #[test]
    fn a_driver_that_tells_nothing_has_no_heap() {
        assert_eq!(HeapUse::of_metal(0, GIB), None);
        assert_eq!(dxgi(true, [0, 16, 0, 0]), None);
    }

    #[test]
    fn room_ends_with_the_heap_and_not_with_the_budget() {
        let squeezed = dxgi(true, [8, 16, 2, 3]).unwrap();
        assert_eq!(squeezed.free, 0);
        assert!(squeezed.has_room_for(5 * GIB));
        assert!(!squeezed.has_room_for(5 * GIB + 1) && !squeezed.has_room_for(u64::MAX));
    }

    #[test]
    fn the_engine_gets_a_capacity_and_stages_its_uploads() {
        for kind in [DeviceKind::Discrete, DeviceKind::Integrated, DeviceKind::Software] {
            let mut info = DeviceInfo::new("wgpu", 0, "a GPU".into(), kind);
            info.heaps.extend(HeapUse::of_metal(12 * GIB, 0).map(|own| own.heap));
            info.upload = choose_upload(&info, None);
            assert_eq!(info.upload.path, UploadPath::Staged);
            assert_eq!(info.capacity(Residency::Device), Some(12 * GIB));
            assert_eq!(info.capacity(Residency::Host), None);
        }
    }
}
