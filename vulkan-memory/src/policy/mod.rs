//! Chooses a memory type for each purpose, from the device's heaps alone.

use ash::vk::{self, MemoryPropertyFlags as Flags};
use heapwise_backend::{DeviceInfo, Heap, Residency, UploadPath};

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Kernels read and write it.
    Tensor,
    /// The host writes it, and the device copies from it.
    Staging,
    /// The device copies to it, and the host reads it.
    Readback,
    /// Kernels read and write it, in system memory.
    HostTensor,
}

/// The device's heaps, in its own order.
pub fn heaps(memory: &vk::PhysicalDeviceMemoryProperties) -> Vec<Heap> {
    let heap = |(index, heap): (u32, &vk::MemoryHeap)| {
        let host_visible = ordinary_types(memory).any(|(_, kind)| {
            kind.heap_index == index && kind.property_flags.contains(Flags::HOST_VISIBLE)
        });
        Heap::new(heap.size, heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), host_visible)
    };
    (0..).zip(memory.memory_heaps_as_slice()).map(heap).collect()
}

/// The memory types that suit a purpose, best first.
pub fn memory_types(
    memory: &vk::PhysicalDeviceMemoryProperties,
    info: &DeviceInfo,
    purpose: Purpose,
) -> Vec<u32> {
    let homes = info.heaps_for(Residency::Device);
    let place =
        |kind: &vk::MemoryType| homes.iter().position(|&heap| heap == kind.heap_index as usize);
    // Other device memory is a small BAR, which the driver needs for itself.
    let is_window = |kind: &vk::MemoryType| {
        kind.property_flags.contains(Flags::DEVICE_LOCAL) && place(kind).is_none()
    };
    let mut types: Vec<_> = ordinary_types(memory)
        .filter(|(_, kind)| match purpose {
            Purpose::Tensor => place(kind).is_some(),
            _ => kind.property_flags.contains(Flags::HOST_VISIBLE),
        })
        .collect();
    if !types.iter().all(|(_, kind)| is_window(kind)) {
        types.retain(|(_, kind)| !is_window(kind));
    }
    let is_local = |kind: &vk::MemoryType| kind.property_flags.contains(Flags::DEVICE_LOCAL);
    if purpose == Purpose::HostTensor && !types.iter().all(|(_, kind)| is_local(kind)) {
        types.retain(|(_, kind)| !is_local(kind));
    }
    let direct = info.upload.path == UploadPath::Direct;
    // Each key is a list of faults, the worst first. Ties keep the driver's order.
    types.sort_by_key(|(_, kind)| {
        let [local, visible, coherent, cached] =
            [Flags::DEVICE_LOCAL, Flags::HOST_VISIBLE, Flags::HOST_COHERENT, Flags::HOST_CACHED]
                .map(|flag| kind.property_flags.contains(flag));
        match purpose {
            Purpose::Tensor => vec![place(kind) != Some(0), visible != direct, !coherent, cached],
            Purpose::Staging => vec![local, !coherent, cached],
            // The CPU may compute on these too.
            Purpose::HostTensor => vec![local, !coherent, !cached],
            Purpose::Readback => vec![!cached, local, !coherent],
        }
    });
    types.into_iter().map(|(index, _)| index).collect()
}

/// The sizes of the blocks that small buffers share.
pub const BLOCK_BYTES: [u64; 4] = [4 << 20, 16 << 20, 64 << 20, 256 << 20];

/// Which of [`BLOCK_BYTES`] a buffer shares in a heap that holds `held` bytes, or `None` for memory
/// of its own. A block is at most 1/32 of what is held, so a half-empty one wastes little, and it
/// grows with that, so 48 GiB fit in the 4,096 allocations that some drivers allow.
pub fn block_for(bytes: u64, held: u64) -> Option<usize> {
    let size = BLOCK_BYTES.iter().rposition(|&block| block <= held / 32).unwrap_or(0);
    (bytes < BLOCK_BYTES[size] / 8).then_some(size)
}

/// The types that need no feature and suit any buffer, unlike protected or lazy memory.
fn ordinary_types(
    memory: &vk::PhysicalDeviceMemoryProperties,
) -> impl Iterator<Item = (u32, &vk::MemoryType)> {
    let known =
        Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let types = (0..).zip(memory.memory_types_as_slice());
    types.filter(move |(_, kind)| known.contains(kind.property_flags))
}

#[cfg(test)]
mod tests;
