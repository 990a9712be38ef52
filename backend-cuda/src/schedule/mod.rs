//! Chooses the kernels, the tiling and the scratch memory of a plan. Nothing here needs a GPU.

mod attention;
mod attention_gradient;
mod blocks;
mod causal_convolution;
mod copy;
mod delta_rule;
mod experts;
mod expr;
mod gemm;
mod linear;
mod matmul;
mod matvec;
mod params;
mod prefix_scan;
mod reduce;
mod resample;
mod rope;
mod rows;
mod sample;
mod segment_sum;
mod sort;
#[cfg(test)]
mod tests;
mod weight_ring;
mod windows;

use std::sync::Arc;

use heapwise_backend::{
    Action, BackendError, BackendResult, Bytes, Custom, DType, Layout, Normalize, Plan, RmsNorm,
    Step, Transfer, View,
};

pub use self::matmul::{Gemm, Matrix};
pub use self::params::{Address, Params};
use crate::compiler::Variant;
use crate::driver::Geometry;
use crate::memory::MAX_BUFFER_BYTES;

const WARP: usize = 32;
/// The widest load or store of one thread.
const VECTOR_BYTES: usize = 16;

/// What the choice of kernels depends on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The compute capability times ten.
    pub capability: u32,
    pub multiprocessors: usize,
    /// Whether our own kernels may use tensor cores, which they can from sm_75.
    pub tensor_cores: bool,
}

impl Target {
    /// Whether the tensor cores and cuBLASLt take bf16.
    pub fn has_bf16(self) -> bool {
        self.capability >= 80
    }

    /// Whether our own kernels multiply this dtype on tensor cores.
    fn multiplies(self, dtype: DType) -> bool {
        self.tensor_cores && (dtype == DType::F16 || (dtype == DType::BF16 && self.has_bf16()))
    }

    /// Whether it has Hopper's warp-group products, which later GPUs lack.
    fn has_warp_groups(self) -> bool {
        self.capability == 90
    }

    /// The shared memory that a block can have on every GPU of this generation and later ones.
    fn shared_bytes(self) -> usize {
        if self.capability >= 80 { 99 << 10 } else { 64 << 10 }
    }
}

/// One call that queues work.
#[derive(Debug)]
pub enum Launch {
    Kernel {
        variant: Variant,
        geometry: Geometry,
        params: Params,
    },
    Gemm {
        gemm: Gemm,
        /// `a`, `b`, the addend (or else `out`) and `out`.
        operands: [Address; 4],
    },
    Custom(Arc<Custom>),
    /// Starts a copy from host memory on the second stream.
    Transfer(Transfer),
    /// Holds the main stream until the oldest copy that it has not waited for has finished.
    Await,
}

impl Launch {
    /// What a profile calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Kernel { variant, .. } => variant.kernel,
            Self::Gemm { .. } => "cublasLtMatmul",
            Self::Custom(step) => step.signature.name,
            Self::Transfer(_) => "start_copy",
            Self::Await => "await_copy",
        }
    }
}

/// Whether there is a kernel for a step.
pub fn supports(target: Target, kernel: &Step) -> bool {
    match kernel {
        Step::Linear(linear) => linear::supports(target, linear),
        Step::GroupNorm(_)
        | Step::NormGradient(_)
        | Step::TransposedDepthwise(_)
        | Step::DepthwiseFilterGradient(_)
        | Step::ResamplePlanes(_)
        | Step::Bilinear(_)
        | Step::GatherAlong(_)
        | Step::MaxPoolGradient(_) => false,
        Step::Convolution(step) => windows::supports_convolution(target, step),
        Step::Pool(step) => windows::supports_pool(step),
        Step::PrefixScan(scan) => scan.rows_for_workgroups().is_some(),
        Step::GroupedLinear(step) => experts::supports_grouped_linear(step),
        Step::Route(step) => experts::supports_route(step),
        Step::DeltaRule(step) => delta_rule::supports(step),
        Step::CausalConvolution(step) => causal_convolution::supports(step),
        Step::SegmentSum(step) => segment_sum::supports(step),
        Step::Rope(rope) => rope::supports(rope),
        Step::Attention(attention) => attention::supports(attention),
        Step::AttentionGradient(step) => attention_gradient::supports(target, step),
        Step::RmsNorm(RmsNorm { x, .. }) | Step::Normalize(Normalize { x, .. }) => {
            rows::supports(x)
        }
        Step::Map(_)
        | Step::Reduce(_)
        | Step::MatMul(_)
        | Step::Gather(_)
        | Step::Scatter(_)
        | Step::CopyRows(_)
        | Step::Sort(_)
        | Step::WriteRows(_)
        | Step::Resample(_)
        | Step::Sample(_)
        | Step::Custom(_) => true,
    }
}

/// The launches of a plan, in order.
#[derive(Debug)]
pub struct Schedule {
    pub launches: Vec<Launch>,
    /// The step that each launch belongs to.
    pub steps: Vec<usize>,
    /// The bytes of each slot after the plan's own. Every step reuses them from the first.
    pub scratch: Vec<u64>,
    scratch_in_use: usize,
    target: Target,
    /// Whether some step writes each slot of the plan.
    written: Vec<bool>,
    /// See [`Plan::is_lone_step`].
    is_lone_step: bool,
    /// The last step whose kernel lets no other start until all before it have ended.
    fence: Option<usize>,
}

impl Schedule {
    pub fn new(target: Target, plan: &Plan) -> BackendResult<Self> {
        let mut written = vec![false; plan.slots.len()];
        for output in plan.steps.iter().flat_map(Step::outputs) {
            written[output.slot] = true;
        }
        let (launches, steps, scratch, fence) = Default::default();
        let is_lone_step = plan.is_lone_step();
        let mut schedule = Self {
            launches,
            steps,
            scratch,
            scratch_in_use: 0,
            target,
            written,
            is_lone_step,
            fence,
        };
        for action in plan.actions() {
            let step = match action {
                Action::Run(step) => schedule.add(&plan.steps[..=step]).map(|()| step)?,
                Action::Start(transfer) => {
                    schedule.launches.push(Launch::Transfer(transfer));
                    transfer.step
                }
                Action::Await(count) => {
                    schedule.launches.push(Launch::Await);
                    plan.transfers[count - 1].step
                }
            };
            schedule.steps.resize(schedule.launches.len(), step);
        }
        Ok(schedule)
    }

    /// The variant of each kernel launch, with repeats.
    pub fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.launches.iter().filter_map(|launch| match launch {
            Launch::Kernel { variant, .. } => Some(variant),
            _ => None,
        })
    }

    /// Adds the last of some steps.
    fn add(&mut self, steps: &[Step]) -> BackendResult<()> {
        let Some((step, earlier)) = steps.split_last() else { return Ok(()) };
        let name = step.name();
        let no_kernel = || BackendError::Failed(format!("CUDA has no kernel for this {name}"));
        if !supports(self.target, step) {
            return Err(no_kernel());
        }
        self.scratch_in_use = 0;
        match step {
            Step::Map(map) => self.map(map),
            Step::Reduce(reduce) => self.reduce(reduce),
            Step::MatMul(product) => self.matmul(product),
            Step::Gather(gather) if gather.table.dtype.is_quantized() => {
                self.decode(&gather.table, Some(gather), &gather.out);
            }
            Step::Gather(gather) => self.gather(gather),
            Step::Scatter(scatter) => self.scatter(scatter),
            Step::CopyRows(copy) => self.copy_rows(copy, earlier),
            Step::Sort(sort) => self.sort(sort),
            Step::SegmentSum(step) => self.segment_sum(step),
            Step::WriteRows(write) => self.write_rows(write),
            Step::RmsNorm(norm) => self.normalize(&norm.into()),
            Step::Normalize(step) => self.normalize(step),
            Step::Linear(linear) => self.linear(linear),
            Step::GroupNorm(_)
            | Step::NormGradient(_)
            | Step::TransposedDepthwise(_)
            | Step::DepthwiseFilterGradient(_)
            | Step::ResamplePlanes(_)
            | Step::Bilinear(_)
            | Step::GatherAlong(_)
            | Step::MaxPoolGradient(_) => return Err(no_kernel()),
            Step::Convolution(step) => self.convolution(step),
            Step::Pool(step) => self.pool(step),
            Step::Resample(step) => self.resample(step),
            Step::PrefixScan(scan) => {
                self.prefix_scan(scan.op, &scan.rows_for_workgroups().ok_or_else(no_kernel)?);
            }
            Step::GroupedLinear(step) => self.grouped_linear(step),
            Step::Route(step) => self.route(step),
            Step::DeltaRule(step) => self.delta_rule(step),
            Step::CausalConvolution(step) => self.causal_convolution(step),
            Step::Rope(rope) => self.rope(rope),
            Step::Attention(attention) => self.attention(attention),
            Step::AttentionGradient(step) => self.attention_gradient(step),
            Step::Sample(sample) => self.sample(sample),
            Step::Custom(step) => self.launches.push(Launch::Custom(Arc::new(step.clone()))),
        }
        match self.scratch.iter().find(|&&bytes| bytes > MAX_BUFFER_BYTES) {
            Some(&bytes) => Err(BackendError::Failed(format!(
                "this {name} needs {} in one piece; split its longest axis",
                Bytes(bytes)
            ))),
            None => Ok(()),
        }
    }

    fn launch(&mut self, variant: Variant, geometry: Geometry, mut params: Params) {
        let variant = variant.define("PARAMS_BYTES", params.finish());
        self.launches.push(Launch::Kernel { variant, geometry, params });
    }

    /// A dense tensor that lasts until the end of the step.
    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        let (index, layout) = (self.scratch_in_use, Layout::dense(shape));
        self.scratch_in_use += 1;
        self.scratch.resize(self.scratch.len().max(index + 1), 0);
        let bytes = (layout.len() * dtype.size()).next_multiple_of(256) as u64;
        self.scratch[index] = self.scratch[index].max(bytes);
        View { slot: self.written.len() + index, dtype, layout }
    }

    /// Whether a kernel may read these views while the launches before it still run.
    fn never_written<'a>(&self, views: impl IntoIterator<Item = &'a View>) -> bool {
        views.into_iter().all(|view| self.written.get(view.slot) == Some(&false))
    }
}

/// A thread for each of `count` items.
fn thread_for_each(count: usize) -> Geometry {
    const THREADS: usize = 256;
    Geometry { blocks: [count.div_ceil(THREADS), 1], threads: [THREADS, 1] }
}

/// `wanted` if every view can be read in vectors of that many elements, or else 1.
fn vector_width<'a>(wanted: usize, views: impl IntoIterator<Item = &'a View>) -> usize {
    if views.into_iter().all(|view| view.has_aligned_rows(wanted)) { wanted } else { 1 }
}

/// The elements in the widest load.
fn full_vector(dtype: DType) -> usize {
    VECTOR_BYTES / dtype.size()
}

/// The dtype of all the views, or `default` if there are none, unless they differ.
fn common_dtype<'a>(views: impl IntoIterator<Item = &'a View>, default: DType) -> Option<DType> {
    let mut dtypes = views.into_iter().map(|view| view.dtype);
    let first = dtypes.next().unwrap_or(default);
    dtypes.all(|dtype| dtype == first).then_some(first)
}

/// The length of each axis of a view whose rank the contract fixes.
fn shape<const RANK: usize>(view: &View) -> [usize; RANK] {
    std::array::from_fn(|axis| view.shape[axis])
}
