//! Rewrites steps until the device runs each, with every operand inside one shard.

use std::collections::{HashMap, HashSet};

use heapwise_backend::{Map, Step, View};

use super::{Shard, Target, custom, decompose, pace, split, stream};
use crate::error::Fault;
use crate::graph::{Graph, maps};
use crate::memory::Sharding;
use crate::{Bytes, DType};

/// The most steps in one plan.
const MAX_STEPS: usize = 1 << 18;

/// The most indices of one formula, so that kernels can count them with an `i32`.
const MAX_INDICES: usize = i32::MAX as usize;

/// Steps that the device can run, once their shards have slots.
#[derive(Default)]
pub(super) struct Sharded {
    /// The slot of each view is an index into `shards`.
    pub steps: Vec<Step>,
    pub shards: Vec<Shard>,
    /// The temporaries that hold copies from host memory.
    pub streamed: HashSet<usize>,
}

/// Takes the graph's steps.
pub(super) fn shard(graph: &mut Graph, target: Target<'_>) -> Result<Sharded, Fault> {
    let steps = std::mem::take(&mut graph.steps);
    let mut pass = Pass { graph, target, done: Sharded::default(), ids: HashMap::new() };
    steps.into_iter().try_for_each(|step| pass.place(step))?;
    Ok(pass.done)
}

struct Pass<'a> {
    /// Holds the values. Its steps are the replacements of the step being placed.
    graph: &'a mut Graph,
    target: Target<'a>,
    done: Sharded,
    ids: HashMap<Shard, usize>,
}

impl Pass<'_> {
    fn sharding(&self, view: &View) -> Sharding {
        self.graph.values[view.slot].sharding(self.target.max_buffer)
    }

    fn place(&mut self, mut step: Step) -> Result<(), Fault> {
        step.elementwise_mut().into_iter().for_each(maps::merge_axes);
        if let Step::Reduce(reduce) = &step
            && reduce.rows_and_columns().1 == 1
        {
            step = Step::Map(reduce.terms.clone());
        }
        let operands = step.operands();
        let most_shards = operands.iter().map(|view| view.span() / self.sharding(view).shard_len);
        // Inputs that repeat can give a reduction more indices than any buffer has elements.
        let indices = step.elementwise().map_or(0, |map| map.out.len());
        let pieces = most_shards.fold(indices / MAX_INDICES, usize::max);
        if self.done.steps.len() + pieces > MAX_STEPS {
            let max_buffer = Bytes(self.target.max_buffer);
            return Err(Fault::TooManyPieces { limit: MAX_STEPS, max_buffer });
        }
        let straddles = |view: &&View| self.sharding(view).shard_of(view).is_none();
        if let Step::Custom(launch) = &step {
            if !custom::reform(self.graph, launch, self.target)? {
                let local = self.localise(step.clone());
                self.done.steps.push(local);
            }
        } else if let Some(operand) = operands.iter().position(straddles) {
            let view = operands[operand];
            let long_axes = (0..view.rank()).filter(|&axis| view.shape[axis] > 1);
            let outermost = long_axes.max_by_key(|&axis| view.strides[axis]).unwrap_or(0);
            let runs = self.sharding(view).runs(view, outermost);
            if !split::split(self.graph, &step, operand, outermost, &runs) {
                decompose::decompose(self.graph, &step);
            }
        } else if let Some(map) = step.elementwise().filter(|_| indices > MAX_INDICES) {
            let (axis, length) = map
                .out
                .shape
                .iter()
                .copied()
                .enumerate()
                .max_by_key(|&(_, n)| n)
                .unwrap_or_default();
            split::split(self.graph, &step, 0, axis, &[0..length / 2, length / 2..length]);
        } else if let Some((operand, axis, runs)) = super::blocking::blocks(&step, self.target) {
            if !split::split(self.graph, &step, operand, axis, &runs) {
                decompose::decompose(self.graph, &step);
            }
        } else if self.target.pace.is_too_long(&step)
            && let Some((operand, axis, halves)) = pace::halves(&step)
        {
            split::split(self.graph, &step, operand, axis, &halves);
        } else if let Step::Sort(sort) = &step
            && !self.target.is_cpu
            && self.target.pace.is_too_long(&step)
            && let Some(halves) = sort.halves()
        {
            halves.into_iter().for_each(|half| self.graph.push(Step::Sort(half)));
        } else if let Some(copy) = stream::stream(self.graph, &step) {
            self.done.streamed.insert(copy);
        } else {
            let known = self.done.shards.len();
            let local = self.localise(step.clone());
            if local.is_primitive() || is_merged(&local) || (self.target.supports)(&local) {
                self.done.steps.push(local);
                return Ok(());
            }
            self.done.shards.drain(known..).for_each(|shard| _ = self.ids.remove(&shard));
            decompose::decompose(self.graph, &step);
        }
        std::mem::take(&mut self.graph.steps).into_iter().try_for_each(|part| self.place(part))
    }

    /// Points each view at its shard instead of its value.
    fn localise(&mut self, mut step: Step) -> Step {
        for view in step.operands_mut() {
            let shard_len = self.sharding(view).shard_len;
            let shard = Shard { value: view.slot, index: view.offset / shard_len };
            view.layout.offset %= shard_len;
            view.slot = *self.ids.entry(shard).or_insert_with(|| {
                self.done.shards.push(shard);
                self.done.shards.len() - 1
            });
            // Only an axis of length 1, whose stride is never used, can have so large a one.
            let too_large = view.layout.strides.iter_mut().filter(|s| **s > i32::MAX as usize);
            too_large.for_each(|stride| *stride = 0);
        }
        if let Step::Map(copy) = &mut step
            && copy.out.dtype.is_quantized()
        {
            *copy = copy_of_bytes(&copy.inputs[0], &copy.out);
        }
        step
    }
}

/// A copy of quantised blocks as one of words, or else of bytes.
fn copy_of_bytes(from: &View, to: &View) -> Map {
    let scaled = |view: &View, dtype: DType, units: &dyn Fn(usize) -> usize| {
        let (mut layout, last) = (view.layout.clone(), view.rank() - 1);
        let counts = layout.strides[..last].iter_mut();
        counts.chain([&mut layout.offset, &mut layout.shape[last]]).for_each(|n| *n = units(*n));
        View { slot: view.slot, dtype, layout }
    };
    let mut views =
        [from, to].map(|view| scaled(view, DType::U8, &|n| view.dtype.bytes(n) as usize));
    if views.iter().all(|view| view.has_aligned_rows(4)) {
        views = views.map(|view| scaled(&view, DType::U32, &|bytes| bytes / 4));
    }
    Map::copy(&views[0], &views[1])
}

/// Whether fusion made this step, which it does only with the device's consent and whole operands.
fn is_merged(step: &Step) -> bool {
    match step {
        Step::Linear(_) => step.inputs().len() > 2,
        Step::Rope(rope) => rope.parts.iter().any(|part| part.norm.is_some() || part.cached),
        _ => false,
    }
}
