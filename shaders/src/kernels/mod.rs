//! The launchers, which choose a step's kernels and their tiling by its shapes and the device.

mod attention;
mod attention_gradient;
mod causal_convolution;
mod delta_rule;
mod experts;
mod expr;
pub(crate) mod grids;
mod matmul;
mod matrices;
mod normalize;
mod prefix_scan;
mod resample;
mod rope;
mod rows;
mod sample;
mod segment_sum;
mod skinny;
mod sort;
mod windows;

use heapwise_backend::{DType, Layout, Step, View};

use crate::Capabilities;
use crate::launch::Launch;
pub(crate) use matrices::Matrices;

/// The threads of a workgroup, where a kernel has no reason for another number.
const THREADS: usize = 256;

/// The compute units to plan for where the API does not count them. Too many costs less than too
/// few.
const DEFAULT_UNITS: usize = 96;

/// Chooses launches for one device, and notes the scratch buffers that they need.
pub(crate) struct Launcher<'a> {
    capabilities: &'a Capabilities,
    first_scratch_slot: usize,
    pub scratch_bytes: Vec<u64>,
    /// The tiling that the plan asks of the next step.
    pub tiling: Option<u32>,
    /// See [`Plan::is_lone_step`](heapwise_backend::Plan::is_lone_step). It decides no step's support.
    pub is_lone_step: bool,
    /// The tilings of the last step that had a choice.
    pub offered: Vec<u32>,
}

impl<'a> Launcher<'a> {
    pub fn new(capabilities: &'a Capabilities, first_scratch_slot: usize) -> Self {
        let (scratch_bytes, tiling, is_lone_step, offered) = Default::default();
        Self { capabilities, first_scratch_slot, scratch_bytes, tiling, is_lone_step, offered }
    }

    /// The launches of a step, or `None` if it is fused in a way that this device cannot run.
    pub fn launches(&mut self, kernel: &Step) -> Option<Vec<Launch>> {
        let mut launches = match kernel {
            Step::Map(step) => vec![expr::map(step, self.is_lone_step)],
            Step::Reduce(step) => self.reduce(step),
            Step::MatMul(step) => self.matmul(step),
            Step::Gather(step) => vec![rows::gather(step)],
            Step::Scatter(step) => vec![rows::scatter(step)],
            Step::CopyRows(step) => vec![rows::copy_rows(step)],
            Step::Sort(step) => self.sort(step),
            Step::SegmentSum(step) => self.segment_sum(step)?,
            Step::WriteRows(step) => vec![rows::write_rows(step)],
            Step::RmsNorm(step) => vec![self.normalize(&step.into())?],
            Step::Normalize(step) => vec![self.normalize(step)?],
            Step::Linear(step) => vec![self.linear(step)?],
            Step::GroupedLinear(step) => self.grouped_linear(step)?,
            Step::Route(step) => vec![self.route(step)?],
            Step::DeltaRule(step) => vec![self.delta_rule(step)?],
            Step::CausalConvolution(step) => vec![causal_convolution::causal_convolution(step)?],
            Step::Resample(step) => vec![resample::resample(step)],
            Step::PrefixScan(step) => vec![self.prefix_scan(step)?],
            Step::Rope(step) => vec![self.rope(step)?],
            Step::Attention(step) => self.attention(step)?,
            Step::AttentionGradient(step) => self.attention_gradient(step)?,
            Step::Sample(step) => self.sample(step),
            Step::Convolution(step) => vec![self.convolution(step)?],
            Step::Pool(step) => vec![self.pool(step)?],
            Step::GroupNorm(_)
            | Step::NormGradient(_)
            | Step::TransposedDepthwise(_)
            | Step::DepthwiseFilterGradient(_)
            | Step::ResamplePlanes(_)
            | Step::Bilinear(_)
            | Step::GatherAlong(_)
            | Step::MaxPoolGradient(_)
            | Step::Custom(_) => return None,
        };
        let fills = Vec::from_iter(launches.iter_mut().flat_map(|own| self.bind_grids(own)));
        launches.splice(..0, fills);
        launches.iter().all(|launch| self.can_bind(launch)).then_some(launches)
    }

    /// The launches of two neighbouring steps together, where that takes fewer.
    pub fn merged_launches(&mut self, first: &Step, second: &Step) -> Option<Vec<Launch>> {
        let (Step::Rope(rope), Step::Attention(attention)) = (first, second) else {
            return None;
        };
        let launches = self.rope_attention(rope, attention)?;
        // The second step may write to a slot that the first has finished with.
        let apart = |launch: &Launch| {
            let uses = |slot| launch.bindings.iter().filter(|other| other.slot == slot).count();
            launch.bindings.iter().all(|binding| !binding.writes || uses(binding.slot) == 1)
        };
        launches.iter().all(|launch| self.can_bind(launch) && apart(launch)).then_some(launches)
    }

    fn can_bind(&self, launch: &Launch) -> bool {
        launch.bindings.len() <= self.capabilities.storage_bindings as usize
    }

    /// A dense view of a scratch buffer. All steps share the same few.
    fn scratch(&mut self, index: usize, dtype: DType, shape: &[usize]) -> View {
        let layout = Layout::dense(shape);
        let bytes = (layout.len() as u64 * dtype.size() as u64).next_multiple_of(256);
        if self.scratch_bytes.len() <= index {
            self.scratch_bytes.resize(index + 1, 256);
        }
        self.scratch_bytes[index] = self.scratch_bytes[index].max(bytes);
        View { slot: self.first_scratch_slot + index, dtype, layout }
    }

    /// The workgroups that it takes to give every compute unit one.
    fn units(&self) -> usize {
        let guess = if self.capabilities.software { 16 } else { DEFAULT_UNITS };
        self.capabilities.compute_units.map_or(guess, |units| units.max(1) as usize)
    }

    /// A reduction group of about `wanted` threads. On a CPU it stays within one vector: barriers are slow.
    fn reduction_group_size(&self, wanted: usize) -> usize {
        wanted.next_power_of_two().min(if self.capabilities.software { 8 } else { THREADS })
    }

    fn matrices(&self) -> Option<Matrices> {
        Matrices::of(self.capabilities)
    }

    fn fits(&self, vectors: usize) -> bool {
        fits(self.capabilities, vectors)
    }
}

/// Whether a workgroup may hold so many 16-byte vectors.
fn fits(device: &Capabilities, vectors: usize) -> bool {
    16 * vectors <= device.workgroup_bytes as usize
}

/// The lengths of a view whose rank the contract fixes.
fn shape<const RANK: usize>(view: &View) -> [usize; RANK] {
    std::array::from_fn(|axis| view.shape[axis])
}

/// The view with one more axis, of length 1.
fn with_axis(view: &View, axis: usize) -> View {
    view.with_layout(view.insert_axis(axis, 1))
}
