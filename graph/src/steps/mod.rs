//! What ops are lowered to: steps on whole tensors, before any has shards or memory.

mod attention;
mod control;
mod images;
mod lookup;
pub mod maps;
mod matmul;
mod normalize;
mod pack;
mod pad;
mod prefix;
mod ranking;
mod reduce;
mod resample;
mod scatter;

pub use control::Control;
use heapwise_backend::{DType, Dims, Layout, Step, View};
pub(crate) use ranking::sortable;
pub use resample::{Spline, Taps};

use crate::autodiff::{Builder, Var};
use crate::expr::{ExprBuilder, ExprRef, map};
use crate::{Argument, Type};

/// Steps in order. The slot of each view is an index into `slots`.
#[derive(Clone, Debug)]
pub struct Steps {
    pub slots: Vec<Slot>,
    /// The straight runs of steps. New steps join the last.
    pub blocks: Vec<Vec<Step>>,
    /// What stands between each block and the next.
    pub control: Vec<Control>,
    /// The most bytes that an op should unfold at a time.
    pub max_buffer: u64,
    /// Whether a run can wait for a value, which it cannot in a browser.
    pub can_wait: bool,
    /// Whether to lower for many threads, where that differs from what is best for a few.
    pub is_gpu: bool,
    /// Whether some slot holds images with the channels last.
    has_channels_last: bool,
    /// The slots that nothing reads after the op that is being lowered.
    pub(crate) overwritable: Vec<usize>,
}

/// A flat run of elements that steps read or write.
#[derive(Clone, Debug)]
pub struct Slot {
    pub dtype: DType,
    /// Shards are cut between its rows.
    pub shape: Dims,
    pub life: Life,
}

/// When a slot's contents matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It exists before the run, and after it.
    Given,
    /// From the step that first writes it to the last that reads it.
    Temporary,
    /// A temporary that passes between the turns of a loop, or out of a branch.
    Carried,
    /// The run makes it for the caller.
    Result,
    /// Host memory that the run makes, in which a temporary waits for its next use.
    Offloaded,
}

impl Slot {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Steps {
    pub fn new(max_buffer: u64, can_wait: bool) -> Self {
        let (slots, control, is_gpu, has_channels_last, overwritable) = Default::default();
        let blocks = vec![Vec::new()];
        Self {
            slots,
            blocks,
            control,
            max_buffer,
            can_wait,
            is_gpu,
            has_channels_last,
            overwritable,
        }
    }

    /// Adds a slot, and gives all of it.
    pub fn slot(&mut self, dtype: DType, shape: &[usize], life: Life) -> View {
        self.slots.push(Slot { dtype, shape: shape.into(), life });
        View { slot: self.slots.len() - 1, dtype, layout: Layout::dense(shape) }
    }

    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.slot(dtype, shape, Life::Temporary)
    }

    /// A new slot for what a matmul writes or reads. On a GPU, many long rows of 16 bits each start at a
    /// whole vector, since an odd length such as GPT-2's vocabulary would slow the matmul fivefold.
    pub fn matrix(&mut self, dtype: DType, shape: &[usize]) -> View {
        if !self.pads_rows(dtype, shape) {
            return self.temporary(dtype, shape);
        }
        let (mut padded, last) = (Dims::from_slice(shape), shape.len() - 1);
        padded[last] = shape[last].next_multiple_of(8);
        self.temporary(dtype, &padded).part(last, 0, shape[last])
    }

    fn pads_rows(&self, dtype: DType, shape: &[usize]) -> bool {
        let is_large = shape.last() >= Some(&1024) && Layout::dense(shape).len() >= 1 << 20;
        self.is_gpu && dtype.size() == 2 && is_large
    }

    /// Adds a step, unless it has nothing to write.
    pub fn push(&mut self, mut step: Step) {
        if let Step::Map(map) = &mut step
            && self.has_channels_last
            && !map.out.is_contiguous()
        {
            *map = images::in_memory_order(map);
        }
        if step.outputs().iter().any(|out| !out.is_empty()) {
            self.last_block().push(step);
        }
    }

    pub fn last_block(&mut self) -> &mut Vec<Step> {
        self.blocks.last_mut().expect("there is always a block")
    }

    /// An operand to change: itself if nothing could tell, else a copy.
    pub fn update(&mut self, view: &View) -> View {
        let repeats = view.axes().any(|(length, stride)| length > 1 && stride == 0);
        let is_free = self.overwritable.contains(&view.slot) && !repeats;
        if is_free { view.clone() } else { self.copy(view) }
    }

    /// Adds a step that copies a view to a new, dense slot.
    pub fn copy(&mut self, view: &View) -> View {
        self.compute(view.dtype, &view.shape, |f| f.load(view))
    }

    /// Adds a step that stores an expression in a new, dense slot.
    pub fn compute(
        &mut self,
        dtype: DType,
        shape: &[usize],
        expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>,
    ) -> View {
        let out = self.temporary(dtype, shape);
        self.push(map(&out, expr));
        out
    }

    /// The same elements under another shape, copied only if strides cannot say it.
    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> View {
        match view.reshape(shape) {
            Some(layout) => view.with_layout(layout),
            None => self.copy(view).with_layout(Layout::dense(shape)),
        }
    }

    /// The view as three axes: those before `axis`, that one, and those after it.
    pub fn around(&mut self, view: &View, axis: usize) -> View {
        let (before, after) = (&view.shape[..axis], &view.shape[axis + 1..]);
        self.reshape(view, &[before.iter().product(), view.shape[axis], after.iter().product()])
    }

    /// Runs `change` on the lines along an axis, as `[lines, length, 1]`, and gives each of its
    /// dense results the other axes back.
    pub fn along<const N: usize, const M: usize>(
        &mut self,
        views: [&View; N],
        axis: usize,
        change: impl FnOnce(&mut Self, [View; N]) -> [View; M],
    ) -> [View; M] {
        let (mut shape, last) = (views[0].shape.clone(), views[0].rank() - 1);
        let lines = views.map(|view| self.around(&view.transposed(axis, last), last));
        shape.swap(axis, last);
        change(self, lines).map(|result| {
            shape[last] = result.shape[1];
            result.with_layout(Layout::dense(&shape).transpose(axis, last))
        })
    }

    /// Adds the steps of some ops on `inputs`, which the caller knows to be sound.
    pub(crate) fn through_ops<const N: usize>(
        &mut self,
        inputs: &[&View],
        outputs: [&View; N],
        ops: impl for<'a> FnOnce(&[Var<'a>]) -> [Var<'a>; N],
    ) {
        for (found, output) in self.results_of_ops(inputs, ops).iter().zip(outputs) {
            self.push(maps::convert(found, output));
        }
    }

    /// The same, with the results wherever the ops leave them.
    pub(crate) fn results_of_ops<const N: usize>(
        &mut self,
        inputs: &[&View],
        ops: impl for<'a> FnOnce(&[Var<'a>]) -> [Var<'a>; N],
    ) -> Vec<View> {
        let builder = Builder::default();
        let parameter = |view: &&View| builder.parameter(Type::fixed(view.dtype, &view.shape));
        let results = ops(&Vec::from_iter(inputs.iter().map(parameter)));
        let graph = builder.finish(&results).expect("the ops are within the limits");
        let arguments = Vec::from_iter(inputs.iter().copied().map(Argument::read_only));
        graph.lower(self, &arguments)
    }

    /// The view in `dtype`, copied only if it has another.
    pub fn convert(&mut self, view: &View, dtype: DType) -> View {
        if view.dtype == dtype {
            return view.clone();
        }
        self.compute(dtype, &view.shape, |f| f.load(view))
    }
}
