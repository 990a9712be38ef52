//! The parts of a device's description that do not depend on its API.

use heapwise_backend::{
    BackendError, BackendResult, DType, DeviceInfo, DeviceKind, UploadPath, UploadPolicy,
    upload_policy,
};

use crate::kernels::Matrices;
use crate::{Arithmetic, Capabilities};

/// The largest slot that a plan may have.
const MAX_SLOT_BYTES: u64 = (2 << 30) - 256;

/// Fills in what follows from a device's capabilities and from the largest buffer it can bind.
pub fn describe(info: &mut DeviceInfo, capabilities: &Capabilities, max_binding_bytes: u64) {
    info.max_buffer_bytes = max_binding_bytes.min(MAX_SLOT_BYTES) / 256 * 256;
    info.max_workgroups = capabilities.workgroups;
    let is_worst = capabilities.arithmetic == Arithmetic::Worst;
    if is_worst {
        // Measured tiles are kept by driver, and these timings must not serve the real one.
        info.driver += ", rewritten for the worst arithmetic";
    }
    let uses_matrices = Matrices::of(capabilities).is_some();
    let features = [
        ("f16", capabilities.shader_f16),
        ("subgroups", capabilities.subgroups.is_some()),
        ("cooperative matrices", uses_matrices),
        ("scalar block layout", capabilities.scalar_layout),
        ("f16 float controls", capabilities.arithmetic == Arithmetic::ExactF16),
        (DeviceInfo::WORST_ARITHMETIC, is_worst),
    ];
    let present = features.into_iter().filter(|&(_, present)| present);
    info.features = present.map(|(name, _)| name.to_owned()).collect();
    info.fast_dtypes =
        Vec::from_iter((uses_matrices && !capabilities.software).then_some(DType::F16));
}

/// Whether a device has the limits that WebGPU guarantees, which every kernel may assume.
pub fn has_minimum_limits(capabilities: &Capabilities) -> bool {
    let minimum = Capabilities::default();
    capabilities.storage_bindings >= minimum.storage_bindings
        && capabilities.workgroup_bytes >= minimum.workgroup_bytes
        && capabilities.workgroup_invocations >= minimum.workgroup_invocations
}

/// The policy for a device's heaps, with the caller's choice if the device offers it.
pub fn choose_upload(info: &DeviceInfo, wanted: Option<UploadPath>) -> UploadPolicy {
    let policy = upload_policy(info.kind, &info.heaps);
    if wanted == Some(UploadPath::Staged) && policy.path != UploadPath::Staged {
        return UploadPolicy::new(UploadPath::Staged, policy.heap, "the options ask for staging");
    }
    policy
}

/// Sorts devices with the best first: by kind, and then by memory.
pub fn rank(info: &DeviceInfo) -> impl Ord + use<> {
    let kinds =
        [DeviceKind::Software, DeviceKind::OtherGpu, DeviceKind::Integrated, DeviceKind::Discrete];
    let kind = kinds.iter().position(|&kind| kind == info.kind);
    std::cmp::Reverse((kind, info.upload.heap.map(|heap| info.heaps[heap].bytes)))
}

/// Takes the device at `index` from a list that is not empty.
pub fn select<D>(backend: &str, devices: Vec<D>, index: usize) -> BackendResult<D> {
    let last = devices.len().saturating_sub(1);
    devices.into_iter().nth(index).ok_or_else(|| {
        let reason = format!("there is no {backend}:{index}; the last device is {backend}:{last}");
        BackendError::Unavailable(reason)
    })
}

#[cfg(test)]
mod tests {
    use heapwise_backend::Heap;

    use super::*;

    fn device(kind: DeviceKind, gibibytes: u64, host_visible: bool) -> DeviceInfo {
        let mut info = DeviceInfo::new("test", 0, format!("{kind} {gibibytes}"), kind);
        info.heaps = vec![Heap::new(gibibytes << 30, true, host_visible)];
        info.upload = choose_upload(&info, None);
        info
    }

    #[test]
    fn the_largest_discrete_gpu_comes_first_and_software_last() {
        let mut devices = [
            device(DeviceKind::Software, 64, true),
            device(DeviceKind::Discrete, 8, false),
            device(DeviceKind::Integrated, 32, true),
            device(DeviceKind::Discrete, 24, false),
        ];
        devices.sort_by_key(rank);
        let expected =
            ["discrete GPU 24", "discrete GPU 8", "integrated GPU 32", "software driver 64"];
        assert_eq!(devices.map(|info| info.name), expected);
    }

    #[test]
    fn a_caller_chooses_only_among_the_paths_that_the_device_offers() {
        let path = |host_visible, wanted| {
            choose_upload(&device(DeviceKind::Discrete, 8, host_visible), Some(wanted)).path
        };
        assert_eq!(path(true, UploadPath::Staged), UploadPath::Staged);
        assert_eq!(path(true, UploadPath::Direct), UploadPath::Direct);
        assert_eq!(path(false, UploadPath::Direct), UploadPath::Staged);
    }
}
