//! The kernels, each of which becomes one or two phases of independent tasks.

mod attention;
mod bilinear;
mod causal_convolution;
mod copy;
mod delta_rule;
mod expr;
mod gather_along;
mod group_norm;
mod map;
mod matmul;
mod norm;
mod norm_gradient;
mod normalize;
mod prefix_scan;
mod reduce;
mod resample;
mod rope;
mod route;
mod rows;
mod sample;
mod segment_sum;
mod softmax;
mod sort;
mod stream;
mod tile;
mod triangle;
mod windows;

use std::ops::Range;

use heapwise_backend::{BackendError, BackendResult, DType, Layout, Step, View};

use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES};

/// The floats that a task has for itself. Kernels work in blocks that fit, whatever their shapes.
pub const WORKSPACE: usize = 1 << 18;

/// The elements of a long row that are converted and used at a time, while they are in L1.
const BLOCK: usize = 1024;

/// Fewer elements than this are not worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 15;

/// More tasks than threads let a fast core make up for a slow one.
const TASKS_PER_THREAD: usize = 4;

/// Tasks that may run at the same time: no two write the same element, and none reads an element
/// that another writes.
pub trait Phase: Send + Sync {
    fn tasks(&self) -> usize;

    fn run(&self, task: usize, slots: Slots<'_>, workspace: Workspace<'_>);
}

/// Whether a fused step has a kernel.
pub fn supports(kernel: &Step) -> bool {
    match kernel {
        Step::Attention(attention) => attention::supports(attention),
        Step::Convolution(step) => windows::supports_convolution(step),
        Step::Pool(step) => windows::supports_pool(step),
        Step::MaxPoolGradient(step) => windows::max_gradient::supports(step),
        Step::Normalize(step) => normalize::supports(step),
        Step::GroupNorm(step) => group_norm::supports(step),
        Step::NormGradient(step) => norm_gradient::supports(step),
        Step::TransposedDepthwise(step) => windows::transposed::supports(step),
        Step::DepthwiseFilterGradient(step) => windows::filter_gradient::supports(step),
        Step::ResamplePlanes(step) => resample::planes::supports(step),
        Step::Bilinear(step) => bilinear::supports(step),
        Step::GatherAlong(step) => gather_along::supports(step),
        Step::Rope(rope) => rope::supports(rope),
        Step::Route(step) => route::supports(step),
        Step::DeltaRule(step) => delta_rule::supports(step),
        Step::CausalConvolution(step) => causal_convolution::supports(step),
        Step::GroupedLinear(step) => matmul::grouped::supports(step),
        Step::Map(_)
        | Step::Reduce(_)
        | Step::MatMul(_)
        | Step::Gather(_)
        | Step::Scatter(_)
        | Step::WriteRows(_)
        | Step::Linear(_)
        | Step::Resample(_)
        | Step::PrefixScan(_)
        | Step::RmsNorm(_)
        | Step::Sample(_)
        | Step::SegmentSum(_)
        | Step::Sort(_) => true,
        Step::AttentionGradient(_) | Step::CopyRows(_) | Step::Custom(_) => false,
    }
}

/// Collects the phases of a plan.
pub struct Phases {
    phases: Vec<Box<dyn Phase>>,
    threads: usize,
    scratch_slot: usize,
    scratch_bytes: u64,
}

impl Phases {
    pub fn new(threads: usize, slots: usize) -> Self {
        Self { phases: Vec::new(), threads, scratch_slot: slots, scratch_bytes: 0 }
    }

    pub fn add<S: Isa>(&mut self, isa: S, step: &Step) -> BackendResult<()> {
        if !supports(step) {
            return Err(BackendError::Failed(format!(
                "there is no kernel for this {}",
                step.name()
            )));
        }
        match step {
            Step::Map(step) => map::add(self, isa, step)?,
            Step::Reduce(step) => reduce::add(self, isa, step)?,
            Step::MatMul(step) => matmul::add_matmul(self, isa, step),
            Step::Gather(step) => rows::add_gather(self, isa, step),
            Step::Scatter(step) => rows::add_scatter(self, step),
            Step::Sort(step) => sort::add(self, step),
            Step::WriteRows(step) => rows::add_write(self, step),
            Step::RmsNorm(step) => norm::add(self, isa, step),
            Step::Normalize(step) => normalize::add(self, isa, step),
            Step::GroupNorm(step) => group_norm::add(self, isa, step),
            Step::NormGradient(step) => norm_gradient::add(self, isa, step),
            Step::Linear(step) => matmul::add_linear(self, isa, step),
            Step::GroupedLinear(step) => matmul::grouped::add(self, isa, step),
            Step::Route(step) => route::add(self, isa, step),
            Step::DeltaRule(step) => delta_rule::add(self, isa, step),
            Step::CausalConvolution(step) => causal_convolution::add(self, isa, step),
            Step::Convolution(step) => windows::add_convolution(self, isa, step),
            Step::TransposedDepthwise(step) => windows::transposed::add(self, isa, step),
            Step::DepthwiseFilterGradient(step) => windows::filter_gradient::add(self, isa, step),
            Step::Pool(step) => windows::add_pool(self, isa, step),
            Step::MaxPoolGradient(step) => windows::max_gradient::add(self, isa, step),
            Step::Resample(step) => resample::add(self, isa, step),
            Step::ResamplePlanes(step) => resample::planes::add(self, isa, step),
            Step::Bilinear(step) => bilinear::add(self, isa, step),
            Step::GatherAlong(step) => gather_along::add(self, isa, step),
            Step::PrefixScan(step) => prefix_scan::add(self, isa, step),
            Step::Rope(step) => rope::add(self, isa, step),
            Step::Attention(step) => attention::add(self, isa, step),
            Step::Sample(step) => sample::add(self, isa, step),
            Step::SegmentSum(step) => segment_sum::add(self, isa, step),
            Step::AttentionGradient(_) | Step::CopyRows(_) | Step::Custom(_) => {
                unreachable!("it is no phase")
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.phases.len()
    }

    /// The phases, and the bytes of the scratch buffer if they need one.
    pub fn finish(self) -> (Vec<Box<dyn Phase>>, Option<u64>) {
        (self.phases, (self.scratch_bytes > 0).then_some(self.scratch_bytes.next_multiple_of(256)))
    }

    fn push(&mut self, phase: impl Phase + 'static) {
        self.phases.push(Box::new(phase));
    }

    /// Memory in which one phase of a step leaves f32 results for the next.
    fn scratch(&mut self, shape: &[usize]) -> View {
        let layout = Layout::dense(shape);
        self.scratch_bytes = self.scratch_bytes.max((layout.len() * size_of::<f32>()) as u64);
        View { slot: self.scratch_slot, dtype: DType::F32, layout }
    }

    /// Shares among tasks `items` that each touch about `elements` elements.
    fn split(&self, items: usize, elements: usize) -> Split {
        Split::among(self.threads, items, elements)
    }
}

/// `0..items` in pieces of one size, of which the last may be short.
#[derive(Clone, Copy)]
pub struct Split {
    items: usize,
    size: usize,
}

impl Split {
    pub fn among(threads: usize, items: usize, elements: usize) -> Self {
        let worthwhile = items.saturating_mul(elements) / TASK_ELEMENTS;
        let wanted = if threads == 1 { 1 } else { threads * TASKS_PER_THREAD };
        Self { items, size: items.div_ceil(worthwhile.clamp(1, wanted)) }
    }

    pub fn pieces(self) -> usize {
        self.items.div_ceil(self.size)
    }

    pub fn piece(self, index: usize) -> Range<usize> {
        index * self.size..self.items.min((index + 1) * self.size)
    }

    /// For an index whose fastest axis counts these pieces: the piece, and the index of the rest.
    pub fn unravel(self, index: usize) -> (Range<usize>, usize) {
        (self.piece(index % self.pieces()), index / self.pieces())
    }
}

/// `range` in pieces of `size`, of which the last may be short.
#[inline(always)]
fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// For items that count through one run of `size` after another: each run, and its own items among them.
#[inline(always)]
fn by_run(items: Range<usize>, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (items.start / size..items.end.div_ceil(size)).map(move |run| {
        (run, items.start.saturating_sub(run * size)..size.min(items.end - run * size))
    })
}

/// The starts of pieces of `size` that cover `0..len`, which is no shorter. The last overlaps the one before it.
#[inline(always)]
fn overlapping(len: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(size)).map(move |piece| (piece * size).min(len - size))
}

/// The memory of one task, which holds whatever the last one left.
pub struct Workspace<'a>(&'a mut [f32]);

impl<'a> Workspace<'a> {
    pub fn new(floats: &'a mut [f32]) -> Self {
        Self(floats)
    }

    /// Takes `len` floats that start on a cache line.
    fn take(&mut self, len: usize) -> &'a mut [f32] {
        let (taken, rest) =
            std::mem::take(&mut self.0).split_at_mut(len.next_multiple_of(MAX_LANES));
        self.0 = rest;
        &mut taken[..len]
    }

    /// Lends the rest, which is free again when the loan ends.
    fn lend(&mut self) -> Workspace<'_> {
        Workspace(self.0)
    }
}
