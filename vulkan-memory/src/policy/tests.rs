//! The policy on the memory of real GPUs, and on layouts that are legal but rare.

use heapwise_backend::DeviceKind::{self, Discrete, Integrated};
use heapwise_backend::UploadPath::{Direct, Staged};
use heapwise_shaders::host::choose_upload;

use super::*;

/// Heaps and types are from the Vulkan Hardware Database (vulkan.gpuinfo.org) by Sascha Willems and
/// its contributors, under CC BY 4.0. Each row starts with the number of its report. Sizes are
/// rounded down to MiB; the expected choices are ours.
#[rustfmt::skip]
const GPUS: &[Gpu] = &[
    // Adreno 730
    gpu(38845, Integrated, &[7220, 256], Direct, [4, 4, 6],
        "0L 0L 0L 0LVH 0LVC 0LVC 0LVCH 1LP 0LZ"),
    // Radeon 780M
    gpu(34721, Integrated, &[768, 15445, 256], Direct, [1, 1, 3],
        "0L 1VC 2LVC 1VCH 0LDU 1VCDU 2LVCDU 1VCHDU 0L 1VC 2LVC 1VCH 0LDU 1VCDU 2LVCDU 1VCHDU"),
    // RX 7900 XT, small BAR, RADV
    gpu(34489, Discrete, &[20224, 15851, 256], Staged, [0, 2, 5],
        "0L 0L 1VC 2LVC 2LVC 1VCH 1VCH 0LDU 1VCDU 2LVCDU 1VCHDU"),
    // RX 7900 XT, small BAR
    gpu(34863, Discrete, &[20208, 7912, 256], Staged, [0, 1, 3],
        "0L 1VC 2LVC 1VCH 0LDU 1VCDU 2LVCDU 1VCHDU 0L 1VC 2LVC 1VCH 0LDU 1VCDU 2LVCDU 1VCHDU"),
    // RX 7900 XT, resizable BAR
    gpu(38784, Discrete, &[32315, 20464], Direct, [2, 1, 3],
        "1L 0VC 1LVC 0VCH 1LDU 0VCDU 1LVCDU 0VCHDU 1L 0VC 1LVC 0VCH 1LDU 0VCDU 1LVCDU 0VCHDU"),
    // Apple M1, MoltenVK
    gpu(38614, Integrated, &[8192], Direct, [1, 1, 1],
        "0L 0LVCH 0LZ"),
    // Arc A770, on Direct3D 12
    gpu(34264, Discrete, &[98193, 16256], Staged, [9, 3, 6],
        "0 0 0 0VC 0VC 0VC 0VCH 0VCH 0VCH 1L 1L 1L"),
    // Arc A770, small BAR, ANV
    gpu(37237, Discrete, &[16032, 48249, 256], Staged, [0, 1, 1],
        "0L 1VCH 2LVC 0L 1VCH 2LVC"),
    // Arc A770, small BAR
    gpu(38823, Discrete, &[15984, 8153, 256], Staged, [0, 1, 2],
        "0L 1VC 1VCH 2LVC"),
    // Iris Xe
    gpu(38689, Integrated, &[8034], Direct, [1, 1, 2],
        "0L 0LVC 0LVCH"),
    // Mali-G710
    gpu(38728, Integrated, &[7449, 100], Direct, [0, 0, 1],
        "0LVC 0LVH 0LZ 1LP"),
    // GTX 1660 Ti
    gpu(38224, Discrete, &[6144, 36067, 246], Staged, [1, 3, 4],
        "1 0L 0L 1VC 1VCH 2LVC"),
    // Raspberry Pi 5
    gpu(38811, Integrated, &[4096], Direct, [0, 0, 0],
        "0LVC"),
];

struct Gpu {
    report: u32,
    kind: DeviceKind,
    heaps: &'static [u64],
    path: UploadPath,
    /// The types for tensors, staging and readback.
    best: [u32; 3],
    types: &'static str,
}

const fn gpu(
    report: u32,
    kind: DeviceKind,
    heaps: &'static [u64],
    path: UploadPath,
    best: [u32; 3],
    types: &'static str,
) -> Gpu {
    Gpu { report, kind, heaps, path, best, types }
}

/// Each word of `types` is a heap and a letter for each flag: Local, Visible, Coherent, cacHed,
/// laZy, Protected, coherent on the Device, Uncached on the device.
fn device(
    kind: DeviceKind,
    mebibytes: &[u64],
    types: &str,
    wanted: Option<UploadPath>,
) -> (DeviceInfo, vk::PhysicalDeviceMemoryProperties) {
    let mut sizes: Vec<_> =
        mebibytes.iter().map(|size| vk::MemoryHeap::default().size(size << 20)).collect();
    let parse = |word: &str| {
        let (heap_index, letters) = (word[..1].parse::<u32>().unwrap(), &word[1..]);
        if letters.contains('L') {
            sizes[heap_index as usize].flags = vk::MemoryHeapFlags::DEVICE_LOCAL;
        }
        let bits = letters.chars().map(|letter| 1 << "LVCHZPDU".find(letter).unwrap()).sum();
        vk::MemoryType { heap_index, property_flags: Flags::from_raw(bits) }
    };
    let types: Vec<_> = types.split(' ').map(parse).collect();
    let memory =
        vk::PhysicalDeviceMemoryProperties::default().memory_heaps(&sizes).memory_types(&types);
    let mut info = DeviceInfo::new("vulkan", 0, String::new(), kind);
    info.heaps = heaps(&memory);
    info.upload = choose_upload(&info, wanted);
    (info, memory)
}

/// A device, and the types that it may use for tensors, staging and readback.
fn choices(
    kind: DeviceKind,
    mebibytes: &[u64],
    types: &str,
    wanted: Option<UploadPath>,
) -> (DeviceInfo, [Vec<u32>; 3]) {
    let (info, memory) = device(kind, mebibytes, types, wanted);
    let chosen = [Purpose::Tensor, Purpose::Staging, Purpose::Readback]
        .map(|purpose| memory_types(&memory, &info, purpose));
    (info, chosen)
}

#[test]
fn each_real_gpu_gets_its_best_path_and_types() {
    for gpu in GPUS {
        let (info, chosen) = choices(gpu.kind, gpu.heaps, gpu.types, None);
        let best = chosen.map(|types| types[0]);
        assert_eq!((info.upload.path, best), (gpu.path, gpu.best), "report {}", gpu.report);
    }
}

#[test]
fn no_real_gpu_falls_back_on_a_small_heap_or_a_type_that_needs_a_feature() {
    for gpu in GPUS {
        let words: Vec<_> = gpu.types.split(' ').collect();
        for index in choices(gpu.kind, gpu.heaps, gpu.types, None).1.concat() {
            let (heap, flags) = words[index as usize].split_at(1);
            let large = gpu.heaps[heap.parse::<usize>().unwrap()] > 1024;
            let ordinary = !flags.contains(['Z', 'P', 'D', 'U']);
            assert!(large && ordinary, "report {}, type {index}", gpu.report);
        }
    }
}

#[test]
fn split_video_memory_is_all_used_with_the_larger_heap_first() {
    let (info, chosen) = choices(Discrete, &[512, 1024, 8000, 256], "0L 1L 2VC 3LVC", None);
    assert_eq!(chosen, [vec![1, 0], vec![2], vec![2]]);
    assert_eq!(info.capacity(Residency::Device), Some(1536 << 20));
}

#[test]
fn readback_prefers_cached_memory_to_coherent_memory() {
    let (_, [_, staging, readback]) = choices(Discrete, &[8000, 8000], "0L 1VC 1VH", None);
    assert_eq!((staging, readback), (vec![1, 2], vec![2, 1]));
}

#[test]
fn asking_for_staging_keeps_tensors_out_of_mapped_memory() {
    let tensors = |wanted| choices(Discrete, &[8000, 8000], "0L 0LVC 1VC", wanted).1[0].clone();
    assert_eq!((tensors(None), tensors(Some(Staged))), (vec![1, 0], vec![0, 1]));
}

#[test]
fn a_window_is_used_when_nothing_else_can_be_mapped() {
    assert_eq!(choices(Discrete, &[8000, 256], "0L 1LVC", None).1, [[0], [1], [1]]);
}

#[test]
fn a_type_that_needs_a_feature_does_not_make_its_heap_visible() {
    assert_eq!(choices(Discrete, &[8000, 4000], "0L 0LVCD 1VC", None).0.upload.path, Staged);
}

#[test]
fn a_host_tensor_never_takes_the_memory_of_a_discrete_gpu() {
    for gpu in GPUS {
        let (info, memory) = device(gpu.kind, gpu.heaps, gpu.types, None);
        let types = memory_types(&memory, &info, Purpose::HostTensor);
        let words: Vec<_> = gpu.types.split(' ').collect();
        let local = types.iter().any(|&index| words[index as usize].contains('L'));
        assert!(!types.is_empty() && (gpu.kind != Discrete || !local), "report {}", gpu.report);
    }
}

#[test]
fn buffers_of_the_worst_size_fill_48_gib_within_4096_allocations() {
    let (mut held, mut allocations) = (0, 0);
    while held < 48 << 30 {
        let mut sizes = (8..).map(|power| 1 << power);
        held += sizes.find(|&bytes| block_for(bytes, held).is_none()).unwrap();
        allocations += 1;
    }
    assert!(allocations < 4096, "{allocations}");
}
