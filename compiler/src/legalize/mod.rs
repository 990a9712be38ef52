//! Rewrites steps until the device runs each, with every operand inside one shard.

mod custom;
pub(crate) mod long_sums;
mod ragged;
mod stream;
mod transposes;

use foldhash::{HashMap, HashSet};
use heapwise_backend::{Bytes, CopyRows, DType, Gather, Map, Scatter, Step, View, WriteRows};
use heapwise_graph::steps::{Steps, maps};
use stream::Staged;

use crate::steps::{halve, rules, split};
use crate::{Context, Error, Shard, Sharding};

/// The most steps in one plan.
const MAX_STEPS: usize = 1 << 18;
/// The most indices of one expression, so that kernels can count them with an `i32`.
const MAX_INDICES: usize = i32::MAX as usize;

/// Steps that the device can run, once their shards have slots.
#[derive(Default)]
pub(crate) struct Legal {
    /// The slot of each view is an index into `shards`.
    pub steps: Vec<Step>,
    /// Where each block ends.
    pub ends: Vec<usize>,
    pub shards: Vec<Shard>,
    /// The temporaries that hold copies of inputs from host memory.
    pub streamed: HashSet<usize>,
}

/// Takes the steps out of their blocks.
pub(crate) fn legalize(steps: &mut Steps, context: &Context<'_>) -> Result<Legal, Error> {
    let blocks = std::mem::replace(&mut steps.blocks, vec![Vec::new()]);
    let mut pass = Pass { steps, context, done: Legal::default(), ids: HashMap::default() };
    pass.done.steps.reserve(blocks.iter().map(Vec::len).sum());
    for block in blocks {
        block.into_iter().try_for_each(|step| pass.place(step))?;
        pass.done.ends.push(pass.done.steps.len());
    }
    Ok(pass.done)
}

struct Pass<'a> {
    /// Holds the slots. Its steps are the replacements of the step being placed.
    steps: &'a mut Steps,
    context: &'a Context<'a>,
    done: Legal,
    ids: HashMap<Shard, usize>,
}

impl Pass<'_> {
    /// In the elements of the view, which may be the bytes of quantised blocks.
    fn sharding(&self, view: &View) -> Sharding {
        let own = self.context.sharding(&self.steps.slots, view.slot);
        if !own.dtype.is_quantized() || view.dtype != DType::U8 {
            return own;
        }
        let [len, shard_len] =
            [own.len, own.shard_len].map(|count| own.dtype.bytes(count) as usize);
        Sharding { dtype: view.dtype, len, shard_len, ..own }
    }

    fn place(&mut self, mut step: Step) -> Result<(), Error> {
        step.elementwise_mut().into_iter().for_each(maps::merge_axes);
        if let Step::Reduce(reduce) = &step
            && reduce.rows_and_columns().1 == 1
        {
            step = Step::Map(reduce.terms.clone());
        }
        if self.cut(&step)? {
            return self.place_replacements();
        }
        if let Some(Staged { fetch, step, store }) = stream::stage(self.steps, &step, self.context)
        {
            let input = fetch.as_ref().filter(|_| store.is_none());
            self.done.streamed.extend(input.map(|copy| copy.out.slot));
            fetch.into_iter().for_each(|copy| self.emit(Step::Map(copy)));
            self.place(step)?;
            store.into_iter().for_each(|copy| self.emit(Step::Map(copy)));
        } else if self.runs(&step) {
            if let Step::Map(map) = &mut step
                && !self.context.target.is_cpu
                && !map.out.dtype.is_quantized()
            {
                transposes::walk_in_strips(map);
            }
            self.emit(step);
        } else {
            rules(&step).decompose(self.steps);
        }
        self.place_replacements()
    }

    fn place_replacements(&mut self) -> Result<(), Error> {
        std::mem::take(self.steps.last_block()).into_iter().try_for_each(|part| self.place(part))
    }

    /// Adds smaller steps in place of one that is too large, and says whether it has.
    fn cut(&mut self, step: &Step) -> Result<bool, Error> {
        let (operands, target) = (step.operands(), self.context.target);
        let most_shards = operands.iter().map(|view| view.span() / self.sharding(view).shard_len);
        // Inputs that repeat can give a reduction more indices than any buffer has elements.
        let indices = step.elementwise().map_or(0, |map| map.out.len());
        if self.done.steps.len() + most_shards.fold(indices / MAX_INDICES, usize::max) > MAX_STEPS {
            let max_buffer = Bytes(target.limits.max_buffer);
            return Err(Error::TooManyPieces { limit: MAX_STEPS, max_buffer });
        }
        if let Step::Custom(launch) = step {
            return custom::reform(self.steps, launch, self.context);
        }
        let straddles = |view: &&View| self.sharding(view).shard_of(view).is_none();
        if let Some(operand) = operands.iter().position(straddles) {
            let (view, axis) = (operands[operand], outermost(operands[operand]));
            let runs = self.sharding(view).runs(view, axis);
            split(self.steps, step, operand, axis, &runs);
            return Ok(true);
        }
        if let Some((operand, axis, runs)) = stream::pieces(self.steps, step, self.context) {
            split(self.steps, step, operand, axis, &runs);
            return Ok(true);
        }
        if let Some((sum, runs)) = long_sums::blocks(step, target) {
            split(self.steps, step, sum.operand, sum.axis, &runs);
            return Ok(true);
        }
        if let Some((operand, axis, runs)) = ragged::ends(step).filter(|_| !target.is_cpu) {
            split(self.steps, step, operand, axis, &runs);
            return Ok(true);
        }
        Ok(indices > MAX_INDICES && halve(self.steps, step, 0, usize::MAX)
            || target.pace.is_too_long(step) && rules(step).shorten(self.steps, step, target))
    }

    /// Asks the device about a step as it will see it.
    fn runs(&self, step: &Step) -> bool {
        let is_shifted = |view: &&View| view.offset >= self.sharding(view).shard_len;
        if step.is_primitive() || matches!(step, Step::Custom(_)) {
            return true;
        }
        if !step.operands().iter().any(is_shifted) {
            return self.context.runs(step);
        }
        let mut local = step.clone();
        for view in local.operands_mut() {
            view.layout.offset %= self.sharding(view).shard_len;
        }
        self.context.runs(&local)
    }

    /// Adds a step, with each view pointing at its shard.
    fn emit(&mut self, mut step: Step) {
        for view in step.operands_mut() {
            let shard_len = self.sharding(view).shard_len;
            let shard = Shard { tensor: view.slot, index: view.offset / shard_len };
            view.layout.offset %= shard_len;
            view.slot = *self.ids.entry(shard).or_insert_with(|| {
                self.done.shards.push(shard);
                self.done.shards.len() - 1
            });
            // Only an axis of length 1, whose stride is never used, can have so large a one.
            let too_large = view.layout.strides.iter_mut().filter(|s| **s > i32::MAX as usize);
            too_large.for_each(|stride| *stride = 0);
        }
        match &mut step {
            Step::Map(copy) if copy.out.dtype.is_quantized() => {
                let [from, to] = as_bytes(&copy.inputs[0], &copy.out);
                *copy = Map::copy(&from, &to);
            }
            Step::Gather(Gather { table: from, out, .. })
            | Step::Scatter(Scatter { rows: from, out, .. })
            | Step::CopyRows(CopyRows { table: from, out, .. })
            | Step::WriteRows(WriteRows { rows: from, out, .. })
                if out.dtype.is_quantized() =>
            {
                [*from, *out] = as_bytes(from, out);
            }
            _ => {}
        }
        self.done.steps.push(step);
    }
}

/// The axis with the greatest stride, of those with several indices.
fn outermost(view: &View) -> usize {
    let long_axes = (0..view.rank()).filter(|&axis| view.shape[axis] > 1);
    long_axes.max_by_key(|&axis| view.strides[axis]).unwrap_or(0)
}

/// The two sides of a copy of quantised blocks, as words, or else as bytes.
fn as_bytes(from: &View, to: &View) -> [View; 2] {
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
    views
}
