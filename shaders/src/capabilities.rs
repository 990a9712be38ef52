//! What a device offers to a kernel.

use heapwise_core::{DType, DeviceInfo};
pub use rspirv::spirv::Capability as SpirvCapability;

/// The features that a backend has enabled on its device, and the device's limits.
///
/// The default is what WebGPU guarantees, and is what `KernelSet::Portable` asks for. Our own
/// kernels use at most 65,535 workgroups along an axis on every device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// `f16` values, in storage buffers and workgroup memory too.
    pub shader_f16: bool,
    /// Present if compute shaders have basic, arithmetic and shuffle subgroup operations. A
    /// backend that pins the size of its pipelines gives that size as both bounds. Kernels take it
    /// that a subgroup is a run of consecutive invocations of a one-dimensional workgroup.
    pub subgroups: Option<SubgroupSizes>,
    /// The cooperative matrix products of subgroup scope.
    pub matrices: Vec<MatrixShape>,
    /// The most bytes of immediates (push constants), or 0 if there are none.
    pub immediate_bytes: u32,
    /// The most storage buffers that one shader may bind; at least 8.
    pub storage_bindings: u32,
    /// The most bytes of workgroup memory; at least 16 KiB.
    pub workgroup_bytes: u32,
    /// The most invocations in a one-dimensional workgroup; at least 256.
    pub workgroup_invocations: u32,
    /// The most invocations along each axis of a workgroup.
    pub workgroup_sides: [u32; 3],
    /// The most workgroups along each axis of a dispatch.
    pub workgroups: [u32; 3],
    /// The latest version of SPIR-V that the driver takes as it is, if any.
    pub spirv_version: Option<(u8, u8)>,
    /// What custom kernels may use, beyond what the other fields imply.
    pub extras: Vec<SpirvCapability>,
    /// Whether the driver takes buffers whose vectors are aligned only as their scalars are.
    pub scalar_layout: bool,
    /// The number of multiprocessors, compute units or cores, if the API tells it.
    pub compute_units: Option<u32>,
    /// Whether the device is a CPU, such as lavapipe.
    pub software: bool,
    /// Whether a browser compiles the WGSL, instead of naga.
    pub browser: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            shader_f16: false,
            subgroups: None,
            matrices: Vec::new(),
            immediate_bytes: 0,
            storage_bindings: 8,
            workgroup_bytes: 16 << 10,
            workgroup_invocations: 256,
            workgroup_sides: [256, 256, 64],
            workgroups: DeviceInfo::PORTABLE_WORKGROUPS,
            spirv_version: None,
            extras: Vec::new(),
            scalar_layout: false,
            compute_units: None,
            software: false,
            browser: false,
        }
    }
}

/// The numbers of invocations that a subgroup may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubgroupSizes {
    /// The fewest.
    pub min: u32,
    /// The most.
    pub max: u32,
}

/// One cooperative matrix product, `[m, k] × [k, n] + [m, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    /// The rows of the result.
    pub m: u32,
    /// The columns of the result.
    pub n: u32,
    /// The length of each sum.
    pub k: u32,
    /// The type of both factors.
    pub input: DType,
    /// The type of the addend and the result.
    pub accumulator: DType,
}
