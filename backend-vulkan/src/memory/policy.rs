//! Chooses a memory type for each purpose, from the device's heaps alone.

use ash::vk::{self, MemoryPropertyFlags as Flags};
use heapwise_core::{Heap, UploadPath, UploadPolicy};

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Kernels read and write it.
    Tensor,
    /// The host writes it, and the device copies from it.
    Staging,
    /// The device copies to it, and the host reads it.
    Readback,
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
    upload: &UploadPolicy,
    purpose: Purpose,
) -> Vec<u32> {
    let is_home = |kind: &vk::MemoryType| upload.heap == Some(kind.heap_index as usize);
    let mut types: Vec<_> = ordinary_types(memory)
        .filter(|(_, kind)| {
            let has = |flag| kind.property_flags.contains(flag);
            // Device memory outside the home heap is a small window, which the driver needs.
            let is_window = has(Flags::DEVICE_LOCAL) && !is_home(kind);
            let only_windows =
                || host_types(memory).all(|flags| flags.contains(Flags::DEVICE_LOCAL));
            match purpose {
                Purpose::Tensor => is_home(kind),
                _ => has(Flags::HOST_VISIBLE) && (!is_window || only_windows()),
            }
        })
        .collect();
    // Each key is a list of faults, the worst first. Ties keep the driver's order.
    types.sort_by_key(|(_, kind)| {
        let [local, visible, coherent, cached] =
            [Flags::DEVICE_LOCAL, Flags::HOST_VISIBLE, Flags::HOST_COHERENT, Flags::HOST_CACHED]
                .map(|flag| kind.property_flags.contains(flag));
        match purpose {
            Purpose::Tensor => [visible != (upload.path == UploadPath::Direct), !coherent, cached],
            Purpose::Staging => [local, !coherent, cached],
            Purpose::Readback => [!cached, local, !coherent],
        }
    });
    types.into_iter().map(|(index, _)| index).collect()
}

/// The types that need no feature and suit any buffer: not protected, lazy or uncached on the device.
fn ordinary_types(
    memory: &vk::PhysicalDeviceMemoryProperties,
) -> impl Iterator<Item = (u32, &vk::MemoryType)> {
    let known =
        Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let types = (0..).zip(memory.memory_types_as_slice());
    types.filter(move |(_, kind)| known.contains(kind.property_flags))
}

fn host_types(memory: &vk::PhysicalDeviceMemoryProperties) -> impl Iterator<Item = Flags> {
    let flags = ordinary_types(memory).map(|(_, kind)| kind.property_flags);
    flags.filter(|flags| flags.contains(Flags::HOST_VISIBLE))
}

#[cfg(test)]
mod tests {
    use heapwise_core::DeviceKind::{self, Discrete, Integrated};
    use heapwise_core::backend::upload_policy;

    use super::*;

    /// Heaps are in MiB. A type is its heap and its flags: Local, Visible, Coherent, cacHed, or
    /// coherent on the Device.
    fn memory(heaps: &[u64], types: &[(u32, &str)]) -> vk::PhysicalDeviceMemoryProperties {
        let flag = |letter| match letter {
            'L' => Flags::DEVICE_LOCAL,
            'V' => Flags::HOST_VISIBLE,
            'C' => Flags::HOST_COHERENT,
            'H' => Flags::HOST_CACHED,
            _ => Flags::DEVICE_COHERENT_AMD,
        };
        let mut heaps: Vec<_> =
            heaps.iter().map(|size| vk::MemoryHeap::default().size(size << 20)).collect();
        let kind = |&(heap_index, letters): &(u32, &str)| {
            if letters.contains('L') {
                heaps[heap_index as usize].flags = vk::MemoryHeapFlags::DEVICE_LOCAL;
            }
            let property_flags = letters.chars().map(flag).fold(Flags::empty(), |a, b| a | b);
            vk::MemoryType { heap_index, property_flags }
        };
        let types: Vec<_> = types.iter().map(kind).collect();
        vk::PhysicalDeviceMemoryProperties::default().memory_heaps(&heaps).memory_types(&types)
    }

    /// The types for tensors, staging and readback.
    fn choices(kind: DeviceKind, memory: &vk::PhysicalDeviceMemoryProperties) -> [Vec<u32>; 3] {
        let upload = upload_policy(kind, &heaps(memory));
        [Purpose::Tensor, Purpose::Staging, Purpose::Readback]
            .map(|purpose| memory_types(memory, &upload, purpose))
    }

    #[test]
    fn a_small_window_on_video_memory_is_used_for_nothing() {
        let types = [(0, "L"), (2, "LVC"), (1, "VC"), (1, "VCH"), (0, "LD")];
        let memory = memory(&[20_000, 8_000, 256], &types);
        assert_eq!(choices(Discrete, &memory), [vec![0], vec![2, 3], vec![3, 2]]);
    }

    #[test]
    fn with_resizable_bar_tensors_are_mapped_and_the_rest_is_in_system_memory() {
        let memory = memory(&[32_000, 20_000], &[(1, "L"), (0, "VC"), (1, "LVC"), (0, "VCH")]);
        assert_eq!(choices(Discrete, &memory), [vec![2, 0], vec![1, 3, 2], vec![3, 1, 2]]);
        let staged = UploadPolicy::new(UploadPath::Staged, Some(1), "");
        assert_eq!(memory_types(&memory, &staged, Purpose::Tensor), [0, 2]);
    }

    #[test]
    fn an_integrated_gpu_keeps_tensors_outside_its_carve_out() {
        let memory = memory(&[768, 15_000, 256], &[(0, "L"), (1, "VC"), (2, "LVC"), (1, "VCH")]);
        assert_eq!(choices(Integrated, &memory)[0], [1, 3]);
    }

    #[test]
    fn readback_prefers_cached_memory_to_coherent_memory() {
        let memory = memory(&[8_000], &[(0, "LVC"), (0, "LVH")]);
        assert_eq!(choices(Integrated, &memory), [vec![0, 1], vec![0, 1], vec![1, 0]]);
    }

    #[test]
    fn a_window_is_used_when_nothing_else_can_be_mapped() {
        let memory = memory(&[8_000, 256], &[(0, "L"), (1, "LVC")]);
        assert_eq!(choices(Discrete, &memory), [vec![0], vec![1], vec![1]]);
    }

    #[test]
    fn a_type_that_needs_a_feature_does_not_make_its_heap_visible() {
        let memory = memory(&[8_000, 8_000], &[(0, "L"), (0, "LVCD"), (1, "VC")]);
        assert!(!heaps(&memory)[0].host_visible);
    }
}
