//! The capabilities of some kinds of device.

use heapwise_backend::DType;
use heapwise_shaders::{Arithmetic, Capabilities, MatrixShape, SubgroupSizes};

fn with_subgroups(min: u32, max: u32) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.subgroups = Some(SubgroupSizes { min, max });
    capabilities.shader_f16 = true;
    capabilities
}

/// A native device with cooperative matrices and one subgroup size.
pub fn with_matrices([m, n, k]: [u32; 3], subgroup: u32) -> Capabilities {
    let mut capabilities = with_subgroups(subgroup, subgroup);
    let (input, accumulator) = (DType::F16, DType::F32);
    capabilities.matrices = vec![MatrixShape { m, n, k, input, accumulator }];
    capabilities.subgroup_ids = true;
    capabilities.immediate_bytes = 256;
    capabilities.storage_bindings = 32;
    capabilities.workgroup_bytes = 48 << 10;
    capabilities.workgroup_invocations = 1024;
    capabilities
}

/// The device, with sums in f16 too.
pub fn with_half_sums(mut capabilities: Capabilities) -> Capabilities {
    capabilities.matrices.push(MatrixShape { accumulator: DType::F16, ..capabilities.matrices[0] });
    capabilities
}

pub fn h100() -> Capabilities {
    let mut capabilities = with_half_sums(with_matrices([16; 3], 32));
    capabilities.arithmetic = Arithmetic::ExactF16;
    capabilities.compute_units = Some(132);
    capabilities
}

pub fn lavapipe() -> Capabilities {
    let mut capabilities = with_matrices([8; 3], 8);
    capabilities.workgroup_bytes = 32 << 10;
    capabilities.software = true;
    capabilities
}

/// A device that runs any of several subgroup sizes, whichever it reports.
pub fn varying(min: u32, max: u32) -> Capabilities {
    let mut capabilities = with_subgroups(min, max);
    capabilities.matrices = h100().matrices;
    capabilities.subgroup_ids = true;
    capabilities.immediate_bytes = 128;
    capabilities
}

pub fn browser() -> Capabilities {
    let mut capabilities = with_subgroups(4, 64);
    capabilities.browser = true;
    capabilities.storage_bindings = 16;
    capabilities.workgroup_bytes = 32 << 10;
    capabilities
}
