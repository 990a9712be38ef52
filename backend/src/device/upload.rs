//! Chooses the heap that tensors live in, and how their bytes get there.

use crate::{Bytes, DeviceKind, Heap, UploadPath, UploadPolicy};

/// The policy for a device with these heaps.
///
/// It judges by sizes: a host-visible heap counts only if it is the one that tensors live in, so a
/// small BAR is never filled.
pub fn upload_policy(kind: DeviceKind, heaps: &[Heap]) -> UploadPolicy {
    let largest = |wanted: fn(&Heap) -> bool| {
        let candidates = heaps.iter().enumerate().filter(|(_, heap)| wanted(heap));
        candidates.max_by_key(|(_, heap)| (heap.bytes, heap.host_visible))
    };
    // An integrated GPU's own heap may be a small carve-out of the same chips as the host's.
    let shares_memory = kind != DeviceKind::Discrete && kind != DeviceKind::OtherGpu;
    let local = largest(|heap| heap.device_local);
    let Some((index, home)) = local.filter(|_| !shares_memory).or(largest(|_| true)) else {
        let reason = "the heaps are unknown, and staging is safe on any device";
        return UploadPolicy::new(UploadPath::Staged, None, reason);
    };
    let size = Bytes(home.bytes);
    let bar = largest(|heap| heap.device_local && heap.host_visible);
    let reason = match (home.host_visible, bar) {
        (true, _) if shares_memory => format!("the device shares {size} of memory with the host"),
        (true, _) => format!("the host can write to all {size} of device memory"),
        (false, Some((_, bar))) => {
            format!("the host can write to only {} beside the {size} heap", Bytes(bar.bytes))
        }
        (false, None) => format!("the host cannot write to the {size} of device memory"),
    };
    let path = if home.host_visible { UploadPath::Direct } else { UploadPath::Staged };
    UploadPolicy::new(path, Some(index), reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Heap = heap(16 << 10, false, true);

    const fn heap(mebibytes: u64, device_local: bool, host_visible: bool) -> Heap {
        Heap { bytes: mebibytes << 20, device_local, host_visible }
    }

    fn choice(kind: DeviceKind, heaps: &[Heap]) -> (UploadPath, Option<usize>) {
        let policy = upload_policy(kind, heaps);
        (policy.path, policy.heap)
    }

    #[test]
    fn a_small_bar_is_not_used() {
        let heaps = [heap(8 << 10, true, false), heap(256, true, true), HOST];
        assert_eq!(choice(DeviceKind::Discrete, &heaps), (UploadPath::Staged, Some(0)));
        assert!(upload_policy(DeviceKind::Discrete, &heaps).reason.contains("only 256 MiB"));
    }

    #[test]
    fn resizable_bar_is_written_directly() {
        let heaps = [HOST, heap(8 << 10, true, true)];
        assert_eq!(choice(DeviceKind::Discrete, &heaps), (UploadPath::Direct, Some(1)));
    }

    #[test]
    fn an_integrated_gpu_looks_past_its_carve_out() {
        let heaps = [heap(768, true, false), HOST, heap(256, true, true)];
        assert_eq!(choice(DeviceKind::Integrated, &heaps), (UploadPath::Direct, Some(1)));
    }

    #[test]
    fn unknown_heaps_are_staged() {
        assert_eq!(choice(DeviceKind::OtherGpu, &[]), (UploadPath::Staged, None));
    }
}
