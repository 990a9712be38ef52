//! What the passes know of each kind of step: its axes, its cost, and its decomposition.

mod attention;
mod causal_convolution;
mod convolution;
mod custom;
mod delta_rule;
mod experts;
mod linear;
mod map;
mod matmul;
mod normalize;
mod prefix_scan;
mod resample;
mod rope;
mod rows;
mod sample;
mod segment_sum;
mod sort;

use std::ops::Range;

use heapwise_backend::{Step, View};
use heapwise_graph::steps::Steps;
use smallvec::SmallVec;

use crate::{Pace, Target};

/// For each operand in the order of [`Step::operands`], a letter for each axis. Axes of one name are
/// cut together. `-` cannot be cut, and nor can an axis that has no name.
type AxisNames = SmallVec<[&'static str; 8]>;

type Pieces<'a> = &'a mut dyn Iterator<Item = Step>;

/// An axis that a step sums over.
pub(crate) struct LongSum {
    pub operand: usize,
    pub axis: usize,
    /// Above 1 where the axis lists blocks of terms.
    pub terms_per_index: usize,
    /// Whether the result keeps every digit of an f32.
    pub is_f32: bool,
    /// Whether kernels share each sum among many threads.
    pub is_shared: bool,
}

pub(crate) trait Rules {
    fn axis_names(&self) -> AxisNames;

    /// Adds steps that compute the same, and are nearer to primitives.
    fn decompose(&self, steps: &mut Steps);

    /// Tells a piece, whose views have been cut, where it starts.
    fn shift(&mut self, _name: u8, _run: &Range<usize>) {}

    /// Adds its pieces along an axis, and whatever puts their results together.
    fn split(&self, steps: &mut Steps, _name: u8, pieces: Pieces<'_>) {
        pieces.for_each(|piece| steps.push(piece));
    }

    /// Its arithmetic, where that may cost more than its memory does.
    fn flops(&self, _pace: Pace) -> f64 {
        0.0
    }

    /// `step` is this one.
    fn bytes_moved(&self, step: &Step) -> u64 {
        bytes_of(&step.operands())
    }

    /// Adds steps that compute the same and each take less time, if it can.
    fn shorten(&self, steps: &mut Steps, step: &Step, _target: &Target<'_>) -> bool {
        halve(steps, step, step.operands().len() - 1, usize::MAX)
    }

    fn long_sum(&self) -> Option<LongSum> {
        None
    }

    /// How many of its first inputs it reads many times over, which must not be over PCIe.
    fn rereads(&self) -> usize {
        0
    }
}

macro_rules! dispatch {
    ($step:expr) => {
        match $step {
            Step::Map(step) => step,
            Step::Reduce(step) => step,
            Step::MatMul(step) => step,
            Step::Gather(step) => step,
            Step::Scatter(step) => step,
            Step::CopyRows(step) => step,
            Step::WriteRows(step) => step,
            Step::RmsNorm(step) => step,
            Step::Normalize(step) => step,
            Step::GroupNorm(step) => step,
            Step::NormGradient(step) => step,
            Step::Linear(step) => step,
            Step::GroupedLinear(step) => step,
            Step::Route(step) => step,
            Step::DeltaRule(step) => step,
            Step::CausalConvolution(step) => step,
            Step::Convolution(step) => step,
            Step::TransposedDepthwise(step) => step,
            Step::DepthwiseFilterGradient(step) => step,
            Step::Pool(step) => step,
            Step::MaxPoolGradient(step) => step,
            Step::Resample(step) => step,
            Step::ResamplePlanes(step) => step,
            Step::Bilinear(step) => step,
            Step::GatherAlong(step) => step,
            Step::PrefixScan(step) => step,
            Step::Rope(step) => step,
            Step::Attention(step) => step,
            Step::AttentionGradient(step) => step,
            Step::Sample(step) => step,
            Step::Sort(step) => step,
            Step::SegmentSum(step) => step,
            Step::Custom(step) => step,
        }
    };
}

pub(crate) fn rules(step: &Step) -> &dyn Rules {
    dispatch!(step)
}

fn rules_mut(step: &mut Step) -> &mut dyn Rules {
    dispatch!(step)
}

/// Adds the pieces of a step, one for each run of an operand's axis, or else its decomposition.
pub(crate) fn split(
    steps: &mut Steps,
    step: &Step,
    operand: usize,
    axis: usize,
    runs: &[Range<usize>],
) {
    let names = rules(step).axis_names();
    match names.get(operand).and_then(|own| own.as_bytes().get(axis)) {
        None | Some(b'-') => rules(step).decompose(steps),
        Some(&name) => {
            rules(step).split(steps, name, &mut runs.iter().map(|run| narrow(step, name, run)))
        }
    }
}

/// Keeps one run of every axis of that name.
fn narrow(step: &Step, name: u8, run: &Range<usize>) -> Step {
    let mut piece = step.clone();
    for (view, names) in piece.operands_mut().into_iter().zip(rules(step).axis_names()) {
        if let Some(axis) = names.bytes().take(view.rank()).position(|other| other == name) {
            view.layout = view.narrow(axis, run.start, run.len());
        }
    }
    rules_mut(&mut piece).shift(name, run);
    piece
}

/// Splits a step in two along the longest of an operand's first axes, unless each has length 1.
pub(crate) fn halve(steps: &mut Steps, step: &Step, operand: usize, axes: usize) -> bool {
    let lengths = step.operands()[operand].shape.iter().copied().take(axes).enumerate();
    let Some((axis, length @ 2..)) = lengths.rev().max_by_key(|&(_, length)| length) else {
        return false;
    };
    // Whole tiles on both sides of the cut keep the fast kernels.
    let middle = if length > 128 { (length / 2).next_multiple_of(64) } else { length / 2 };
    split(steps, step, operand, axis, &[0..middle, middle..length]);
    true
}

/// Tokens (`t`) move a position forward, and the rows of a cache (`j`) move it back.
fn position_shift(name: u8, run: &Range<usize>) -> i32 {
    match name {
        b't' => run.start as i32,
        b'j' => -(run.start as i32),
        _ => 0,
    }
}

fn bytes_of(views: &[&View]) -> u64 {
    views.iter().map(|view| view.dtype.bytes(view.len().min(view.span()))).sum()
}

/// The decomposition of a step that has none.
fn primitive() {
    unreachable!("a primitive always runs, and can be cut along any axis");
}
