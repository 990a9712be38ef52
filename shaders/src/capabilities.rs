//! What a device offers to a kernel.

use heapwise_backend::{DType, DeviceInfo};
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
    /// backend that pins the size of its pipelines gives that size as both bounds.
    pub subgroups: Option<SubgroupSizes>,
    /// Whether the device itself numbers the subgroups of a workgroup, as on Vulkan and Metal.
    /// Otherwise they count themselves.
    pub subgroup_ids: bool,
    /// The cooperative matrix products of subgroup scope.
    pub matrices: Vec<MatrixShape>,
    /// Whether only custom kernels may use `matrices`, since the backend cannot hand the driver
    /// [our own SPIR-V](crate::spirv::words).
    pub custom_matrices_only: bool,
    /// Whether a dot product of two words of signed bytes is one instruction.
    pub integer_dot_products: bool,
    /// What the device's floats can be relied on for.
    pub arithmetic: Arithmetic,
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
    /// Whether the driver checks the bounds of every load, as wgpu always has it do.
    pub checks_loads: bool,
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
            subgroup_ids: false,
            matrices: Vec::new(),
            custom_matrices_only: false,
            integer_dot_products: false,
            arithmetic: Arithmetic::Unspecified,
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
            checks_loads: false,
            software: false,
            browser: false,
        }
    }
}

/// What a shader may expect of floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// Only what WGSL promises, so kernels convert f16 by its bits.
    #[default]
    Unspecified,
    /// Conversions of f16 round to nearest and keep subnormals, by Vulkan's float controls. The
    /// backend must hand the driver [our own SPIR-V](crate::spirv::words), which asks for them.
    ExactF16,
    /// The worst that WGSL allows, which [`parse`](Self::parse) writes into the shader.
    Worst,
}

impl Arithmetic {
    /// The module of some WGSL, or the reason why it is wrong.
    pub fn parse(self, source: &str) -> Result<naga::Module, String> {
        match self {
            Self::Worst => crate::worst::parse(source),
            _ => naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source)),
        }
    }
}

impl Capabilities {
    /// Makes it the least helpful device that the specs allow, unless it is a browser's.
    pub fn assume_the_worst(&mut self) {
        if !self.browser {
            self.arithmetic = Arithmetic::Worst;
            self.subgroup_ids = false;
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
