//! What a backend is asked to dispatch.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use heapwise_backend::Constant;

use crate::{Arithmetic, MatrixShape};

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
    /// The buffer at `@group(0) @binding(i)`, for each `i`. A slot that is written appears once.
    pub bindings: Vec<Binding>,
    /// The parameters, [`Module::params_bytes`] of them.
    pub params: Vec<u8>,
    /// Those of them that each run gives.
    pub patches: Vec<Patch>,
    /// How many workgroups run.
    pub workgroups: Grid,
    /// Whether it must wait for the dispatches before it, and see what they wrote. Never true of
    /// the first: ordering a run after earlier work is up to the backend.
    pub barrier: bool,
}

impl Dispatch {
    /// The parameters in a run with these arguments.
    pub fn params_for(&self, arguments: &[Constant]) -> Cow<'_, [u8]> {
        let (mut params, given) = (Cow::from(&self.params), bytemuck::cast_slice(arguments));
        for Patch { to, from } in &self.patches {
            params.to_mut()[*to..][..from.len()].copy_from_slice(&given[from.clone()]);
        }
        params
    }
}

/// Some bytes of a run's arguments that are parameters of a dispatch.
#[derive(Clone, Debug)]
pub struct Patch {
    /// Where they start in the parameters.
    pub to: usize,
    /// Which they are.
    pub from: Range<usize>,
}

/// The number of workgroups along each axis, within the device's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grid {
    /// At least 1.
    Direct([u32; 3]),
    /// Three words in memory. The backend orders its read of them against other dispatches.
    Indirect {
        /// It is none of the bindings.
        slot: usize,
        /// In bytes.
        offset: u64,
    },
}

/// One storage buffer of a dispatch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// A slot of the plan, or of the scratch buffers after them.
    pub slot: usize,
    /// Whether it is `read_write`, rather than `read`.
    pub writes: bool,
    /// The bytes that are bound, from a multiple of 256, unless it is the whole buffer.
    pub range: Option<Range<u64>>,
}

impl Binding {
    pub(crate) fn whole(slot: usize, writes: bool) -> Self {
        Self { slot, writes, range: None }
    }
}

/// The code of a [`Module`].
#[derive(Debug)]
pub enum Code {
    /// WGSL of our own. It stays inside its buffers, ends its loops, never divides by zero and
    /// reads no workgroup memory before writing it, so it needs no run-time checks and no zeroing.
    Trusted(String),
    /// A user's valid shader, which needs them all.
    Checked(Box<naga::Module>),
    /// A user's SPIR-V, for the driver. The user has promised that it needs none.
    Native(Vec<u32>),
}

/// A compute shader.
#[derive(Debug)]
pub struct Module {
    /// Equal for equal shaders. A custom kernel has none, as it keeps its own pipeline.
    pub key: Option<ModuleKey>,
    /// The kernel's path under `wgsl/`, less the extension, or a custom kernel's name.
    pub name: &'static str,
    /// The code.
    pub code: Code,
    /// The function to start in.
    pub entry: String,
    /// For each storage binding, whether it is `read_write`.
    pub writes: Vec<bool>,
    /// How the parameters reach it.
    pub params: ParamsPath,
    /// The size of the parameters: a multiple of 4, at most 1,024. Only immediates may be empty.
    pub params_bytes: u32,
    /// Whether it uses subgroup operations or cooperative matrices. Its workgroup is then
    /// one-dimensional and a multiple of the largest subgroup, so full subgroups may be required.
    pub uses_subgroups: bool,
    /// The shape of its cooperative matrices. WGSL has only square ones, which stand in for them.
    pub matrices: Option<MatrixShape>,
    /// What [trusted](Code::Trusted) code is to be translated for.
    pub arithmetic: Arithmetic,
}

impl Module {
    /// Whether it is right only as [our own SPIR-V](crate::spirv::words). naga's has no float
    /// controls, and its barriers do not order workgroup memory beside cooperative matrices.
    pub fn needs_own_spirv(&self) -> bool {
        self.matrices.is_some() || self.arithmetic == Arithmetic::ExactF16
    }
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
