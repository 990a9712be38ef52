//! What a backend is asked to dispatch.

use std::sync::Arc;

/// The dispatches of a plan, in order.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// The bytes of each scratch buffer. Their slots follow those of the plan.
    pub scratch: Vec<u64>,
    /// The dispatches.
    pub dispatches: Vec<Dispatch>,
}

/// One launch of a compute shader.
#[derive(Clone, Debug)]
pub struct Dispatch {
    /// The step of the plan that it belongs to, or the first of two that run as one.
    pub step: usize,
    /// The shader, which the dispatches of one schedule share where they can.
    pub module: Arc<Module>,
    /// The whole buffer at `@group(0) @binding(i)`, for each `i`. A slot that is written appears once.
    pub bindings: Vec<Binding>,
    /// The parameters, [`Module::params_bytes`] of them.
    pub params: Vec<u8>,
    /// The number of workgroups along each axis, from 1 to 65,535.
    pub workgroups: [u32; 3],
    /// Whether it must wait for the dispatches before it, and see what they wrote. Never true of
    /// the first: ordering a run after earlier work is up to the backend.
    pub barrier: bool,
}

/// One storage buffer of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// A slot of the plan, or of the scratch buffers after them.
    pub slot: usize,
    /// Whether it is `read_write`, rather than `read`.
    pub writes: bool,
}

/// A WGSL compute shader with the entry point `main`.
///
/// It stays inside its buffers, ends its loops, never divides by zero and reads no workgroup
/// memory before writing it, so it needs no run-time checks and no zeroing.
#[derive(Debug)]
pub struct Module {
    /// Equal for equal shaders.
    pub key: ModuleKey,
    /// The kernel's path under `wgsl/`, less the extension, for labels and messages.
    pub name: &'static str,
    /// The WGSL.
    pub source: String,
    /// For each storage binding, whether it is `read_write`.
    pub writes: Vec<bool>,
    /// How the parameters reach it.
    pub params: ParamsPath,
    /// The size of the parameters: a positive multiple of 16, at most 1,024.
    pub params_bytes: u32,
    /// Whether it uses subgroup operations or cooperative matrices. Its workgroup is then
    /// one-dimensional and a multiple of the largest subgroup, so full subgroups may be required.
    pub uses_subgroups: bool,
}

/// A 128-bit hash of a shader's source, to cache its pipeline by within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleKey(pub u128);

/// How the parameters reach a shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ParamsPath {
    /// As immediates (push constants), from offset 0.
    Immediate,
    /// In a uniform buffer, at the binding of group 0 that follows the storage buffers.
    Uniform,
}
