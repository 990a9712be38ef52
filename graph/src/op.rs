//! What an op is.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use heapwise_backend::{DType, Dims, Layout, Uniform, View};
use smallvec::SmallVec;

use crate::autodiff::{Backward, is_transform};
use crate::check::{self, Checked};
use crate::expr::{ExprBuilder, ExprRef, map};
use crate::steps::Steps;
use crate::{Dim, Graph, Type, Types};

pub type Views = SmallVec<[View; 1]>;

/// A function of values, with its settings. One type holds all that there is to say of it.
pub trait Op: Compare + Debug + Send + Sync {
    fn name(&self) -> &'static str;

    /// The types of its results, or what is wrong with the operands.
    fn check(&self, inputs: &[&Type]) -> Checked<Types>;

    /// Adds the steps that compute it, once it has passed its checks with no symbolic length.
    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views;

    /// Gives each operand that wants one its share of the results' cotangents, as more ops. A float
    /// result that has no derivative is an error.
    fn backward(&self, b: &Backward<'_, '_>) -> Checked;

    /// The op to run where a gradient will be taken, if that has further results for the rule to read.
    fn with_residuals(&self, _inputs: &[Type]) -> Option<Box<dyn Op>> {
        None
    }

    /// For an op that only shows its one operand another way: the layout of the result, where
    /// strides can say it.
    fn view(&self, _operand: &Layout) -> Option<Layout> {
        None
    }

    fn takes_quantized(&self) -> bool {
        false
    }

    /// The lengths among its settings.
    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        Vec::new()
    }

    /// The graphs that it runs.
    fn bodies_mut(&mut self) -> &mut [Graph] {
        &mut []
    }
}

/// What `Clone`, `Eq` and `Hash` give an [`Op`] whose type is not known.
pub trait Compare: Any {
    fn boxed(&self) -> Box<dyn Op>;
    fn equals(&self, other: &dyn Op) -> bool;
    fn hash_into(&self, hasher: &mut dyn Hasher);
}

impl<T: Op + Clone + Eq + Hash> Compare for T {
    fn boxed(&self) -> Box<dyn Op> {
        Box::new(self.clone())
    }

    fn equals(&self, other: &dyn Op) -> bool {
        other.downcast() == Some(self)
    }

    fn hash_into(&self, mut hasher: &mut dyn Hasher) {
        (self.type_id(), self).hash(&mut hasher);
    }
}

impl dyn Op {
    pub fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    /// Its own checks, and those that every op must pass.
    pub fn result_types(&self, inputs: &[&Type]) -> Checked<Types> {
        if !self.takes_quantized() {
            inputs.iter().try_for_each(|input| check::plain(input.dtype))?;
        }
        let results = self.check(inputs)?;
        results.iter().try_for_each(|result| check::shape(&result.lengths()))?;
        Ok(results)
    }
}

/// A shared op. Those of one type with equal settings are equal.
#[derive(Clone, Debug)]
pub struct OpRef {
    op: Arc<dyn Op>,
    pub(crate) is_symbolic: bool,
    /// How deeply graphs nest inside it.
    pub(crate) depth: usize,
    /// Whether it, or an op inside it, must be [expanded](Graph::expand).
    pub(crate) has_transforms: bool,
}

impl OpRef {
    pub fn new(op: impl Op) -> Self {
        Self::from(Box::new(op) as Box<dyn Op>)
    }
}

impl From<Box<dyn Op>> for OpRef {
    fn from(mut op: Box<dyn Op>) -> Self {
        let is_symbolic = op.lengths_mut().iter().any(|dim| dim.is_symbolic());
        let depth = op.bodies_mut().iter().map(|body| body.depth() + 1).max().unwrap_or(0);
        let has_transforms =
            is_transform(&*op) || op.bodies_mut().iter().any(Graph::has_transforms);
        Self { op: op.into(), is_symbolic, depth, has_transforms }
    }
}

impl Deref for OpRef {
    type Target = dyn Op;

    fn deref(&self) -> &dyn Op {
        &*self.op
    }
}

impl PartialEq for OpRef {
    fn eq(&self, other: &Self) -> bool {
        self.op.equals(&*other.op)
    }
}

impl Eq for OpRef {}

impl Hash for OpRef {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.op.hash_into(hasher);
    }
}

/// What an op is lowered with.
pub struct Operands<'a> {
    pub inputs: &'a [View],
    pub numbers: &'a [Uniform],
    pub results: &'a [Type],
}

impl Operands<'_> {
    /// The first inputs.
    pub fn first<const N: usize>(&self) -> [&View; N] {
        std::array::from_fn(|index| &self.inputs[index])
    }

    /// The dtype of the first result.
    pub fn dtype(&self) -> DType {
        self.results[0].dtype
    }

    /// The shape of the first result.
    pub fn shape(&self) -> Dims {
        self.results[0].lengths()
    }

    /// A new slot for the first result.
    pub fn output(&self, steps: &mut Steps) -> View {
        steps.temporary(self.dtype(), &self.shape())
    }

    /// The same, with the channels last if an input has them so.
    pub fn output_like(&self, steps: &mut Steps) -> View {
        steps.temporary_like(self.inputs, self.dtype(), &self.shape())
    }

    /// Adds a step that stores an expression as the first result, in the layout of the inputs.
    pub fn compute(
        &self,
        steps: &mut Steps,
        expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>,
    ) -> Views {
        let out = self.output_like(steps);
        steps.push(map(&out, expr));
        [out].into()
    }

    /// A dense view as the first result, whose elements it has.
    pub fn reshaped(&self, dense: &View) -> Views {
        [dense.with_layout(Layout::dense(&self.shape()))].into()
    }
}

/// A setting that is a float. Equality is that of the bits.
#[derive(Clone, Copy, Debug)]
pub struct Float(pub f32);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.to_bits().hash(hasher);
    }
}
