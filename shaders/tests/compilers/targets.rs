//! The capabilities of devices on Metal, Direct3D 12 and Vulkan, and in a browser.

use heapwise_backend::DType::{F16, F32};
use heapwise_shaders::{Arithmetic, Capabilities, MatrixShape, SubgroupSizes};

fn native(immediate_bytes: u32, storage_bindings: u32) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.immediate_bytes = immediate_bytes;
    capabilities.storage_bindings = storage_bindings;
    capabilities.workgroup_bytes = 32 << 10;
    capabilities.workgroup_invocations = 1024;
    capabilities
}

fn with_subgroups(mut capabilities: Capabilities, min: u32, max: u32) -> Capabilities {
    capabilities.subgroups = Some(SubgroupSizes { min, max });
    capabilities.shader_f16 = true;
    capabilities
}

/// Apple's own GPUs.
pub fn metal() -> Capabilities {
    let mut capabilities = with_subgroups(native(4096, 29), 4, 64);
    let shape = |(input, accumulator)| MatrixShape { m: 8, n: 8, k: 8, input, accumulator };
    capabilities.matrices = [(F32, F32), (F16, F16), (F16, F32)].map(shape).into();
    capabilities.custom_matrices_only = true;
    capabilities.subgroup_ids = true;
    capabilities
}

/// Any GPU under FXC, which wgpu takes unless it finds `dxcompiler.dll`.
pub fn shader_model_5() -> Capabilities {
    native(128, 32)
}

/// A GPU with waves of these sizes, under DXC.
pub fn shader_model_6(min: u32, max: u32) -> Capabilities {
    with_subgroups(shader_model_5(), min, max)
}

/// A device of the Vulkan backend, with one size of subgroup.
fn vulkan(subgroup: u32, has_f16: bool, matrices: Option<[u32; 3]>) -> Capabilities {
    let mut capabilities = with_subgroups(native(256, 32), subgroup, subgroup);
    capabilities.subgroup_ids = true;
    capabilities.integer_dot_products = true;
    capabilities.workgroup_bytes = 64 << 10;
    capabilities.shader_f16 = has_f16;
    capabilities.arithmetic = if has_f16 { Arithmetic::ExactF16 } else { Arithmetic::Unspecified };
    let shape = |[m, n, k]: [u32; 3]| MatrixShape { m, n, k, input: F16, accumulator: F32 };
    capabilities.matrices.extend(matrices.map(shape));
    capabilities
}

/// An AMD card under RADV, in its default wave size.
pub fn amd(has_f16: bool, has_matrices: bool) -> Capabilities {
    let mut capabilities = vulkan(64, has_f16, has_matrices.then_some([16; 3]));
    let sums = capabilities.matrices.first().map(|&own| MatrixShape { accumulator: F16, ..own });
    capabilities.matrices.extend(sums);
    capabilities
}

/// An Intel Arc card, whose matrices have 8 or 16 columns.
pub fn intel(columns: u32) -> Capabilities {
    vulkan(columns, true, Some([8, columns, 16]))
}

/// A browser with only what WebGPU guarantees.
pub fn plain_browser() -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.browser = true;
    capabilities
}

/// A browser with subgroups of these sizes.
pub fn browser(min: u32, max: u32) -> Capabilities {
    let mut capabilities = with_subgroups(plain_browser(), min, max);
    capabilities.storage_bindings = 16;
    capabilities.workgroup_bytes = 32 << 10;
    capabilities.workgroup_invocations = 1024;
    capabilities
}
