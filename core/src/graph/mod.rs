//! Kernels on whole tensors, before any has shards or memory.

mod division;
mod formula;
mod functions;
mod lookup;
pub(crate) mod maps;
mod normalize;
mod pad;
mod power;
mod ranking;
mod reduce;
mod scan;
mod term;
mod threefry;

use std::hash::{Hash, Hasher};

pub(crate) use formula::{Formula, intern, map};
pub(crate) use term::Term;

use crate::DType;
use crate::memory::Sharding;
use heapwise_backend::{Dims, Layout, Step, View};

/// Steps in order. The slot of each view is the index of a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
}

/// A flat run of elements that steps read or write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    /// It exists before the graph runs.
    Given(Sharding),
    /// The graph makes it, and it is gone after the run unless `kept`.
    Made { dtype: DType, shape: Dims, kept: bool },
}

impl Value {
    pub fn sharding(&self, max_buffer: u64) -> Sharding {
        match self {
            Self::Given(sharding) => *sharding,
            Self::Made { dtype, shape, .. } => Sharding::new(*dtype, shape, max_buffer),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Given(sharding) => sharding.len,
            Self::Made { shape, .. } => shape.iter().product(),
        }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Made { kept: false, .. })
    }
}

impl Graph {
    pub fn add(&mut self, value: Value) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }

    /// Adds a temporary value, and gives all of it.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        let slot = self.add(Value::Made { dtype, shape: shape.into(), kept: false });
        View { slot, dtype, layout: Layout::dense(shape) }
    }

    /// Makes a value outlive the run.
    pub fn keep(&mut self, value: usize) {
        if let Value::Made { kept, .. } = &mut self.values[value] {
            *kept = true;
        }
    }

    /// Adds a step, unless it has nothing to write.
    pub fn push(&mut self, kernel: Step) {
        if kernel.outputs().iter().any(|out| !out.is_empty()) {
            self.steps.push(kernel);
        }
    }

    /// Adds a step that copies a view to a new, dense value.
    pub fn copy(&mut self, view: &View) -> View {
        self.compute(view.dtype, &view.shape, |f| f.load(view))
    }

    /// Adds a step that stores a formula in a new, dense value.
    pub fn compute(
        &mut self,
        dtype: DType,
        shape: &[usize],
        formula: impl for<'a> FnOnce(&'a Formula) -> Term<'a>,
    ) -> View {
        let out = self.temporary(dtype, shape);
        self.push(map(&out, formula));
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

    /// The view in `dtype`, copied only if it has another.
    pub fn convert(&mut self, view: &View, dtype: DType) -> View {
        if view.dtype == dtype {
            return view.clone();
        }
        self.compute(dtype, &view.shape, |f| f.load(view))
    }
}

// Ops refuse a NaN among a kernel's settings, so a graph equals itself.
impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.values.hash(hasher);
        for step in &self.steps {
            (step.name(), step.operands()).hash(hasher);
            if let Some(map) = step.elementwise() {
                (&map.expr, &map.constants).hash(hasher);
            }
            if let Step::Custom(custom) = step {
                (&custom.loaded, &custom.constants, &custom.grid).hash(hasher);
            }
        }
    }
}
