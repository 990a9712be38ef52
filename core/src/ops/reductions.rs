//! Reductions over any axes, and running totals along one.

use heapwise_backend::ReduceOp;
use heapwise_graph::Float;
use heapwise_graph::ops::{Cumulative, End, Reduction, Statistic};

use super::axes::{self, Axes};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

impl Tensor {
    fn reduction(
        &self,
        name: &'static str,
        statistic: Statistic,
        axes: impl Axes,
        keepdims: bool,
    ) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new(name, &operands)?;
        let axes = axes::resolve(&context, self.rank(), &axes)?;
        context.apply_one(Reduction { statistic, axes, keepdims }, &operands, &[])
    }

    /// The sum over some axes, which stay with length 1 if `keepdims`. Floats are added in f32 and
    /// keep their dtype; integers and bools give i64.
    pub fn sum(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("sum", Statistic::Sum, axes, keepdims)
    }

    /// The product, in the dtype of [`sum`](Self::sum).
    pub fn prod(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("prod", Statistic::Product, axes, keepdims)
    }

    /// The mean of floats.
    pub fn mean(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("mean", Statistic::Mean, axes, keepdims)
    }

    /// The sum of squared deviations from the mean, over their count less `correction`: 0 for a
    /// population, and 1 for a sample.
    pub fn var(&self, axes: impl Axes, correction: f32, keepdims: bool) -> Result<Self> {
        self.reduction("var", Statistic::Variance(Float(correction)), axes, keepdims)
    }

    /// The square root of [`var`](Self::var), with no overflow on the way.
    pub fn std(&self, axes: impl Axes, correction: f32, keepdims: bool) -> Result<Self> {
        self.reduction("std", Statistic::Deviation(Float(correction)), axes, keepdims)
    }

    /// `sum(|x|^ord)^(1 / ord)`, for an `ord` above 0, with no overflow on the way. At infinity it is
    /// the greatest size.
    pub fn vector_norm(&self, axes: impl Axes, ord: f32, keepdims: bool) -> Result<Self> {
        self.reduction("vector_norm", Statistic::Norm(Float(ord)), axes, keepdims)
    }

    /// The greatest element, or NaN if there is one.
    pub fn max(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("max", Statistic::Extreme(End::Greatest), axes, keepdims)
    }

    /// The least element, or NaN if there is one.
    pub fn min(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("min", Statistic::Extreme(End::Least), axes, keepdims)
    }

    /// The i64 index of the first NaN, or else of the first greatest element. Over several axes it
    /// counts through them in row-major order.
    pub fn argmax(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("argmax", Statistic::IndexOf(End::Greatest), axes, keepdims)
    }

    /// As [`argmax`](Self::argmax), for the least element.
    pub fn argmin(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("argmin", Statistic::IndexOf(End::Least), axes, keepdims)
    }

    /// Whether some element is not zero.
    pub fn any(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("any", Statistic::Any, axes, keepdims)
    }

    /// Whether no element is zero.
    pub fn all(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction("all", Statistic::All, axes, keepdims)
    }

    fn running_total(&self, name: &'static str, op: ReduceOp, axis: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new(name, &operands)?;
        context.apply_one(Cumulative { op, axis: context.axis(self.rank(), axis)? }, &operands, &[])
    }

    /// The sum of each element and those before it along an axis, in the dtype of
    /// [`sum`](Self::sum).
    #[doc(alias = "cumsum")]
    pub fn cumulative_sum(&self, axis: isize) -> Result<Self> {
        self.running_total("cumulative_sum", ReduceOp::Sum, axis)
    }

    /// As [`cumulative_sum`](Self::cumulative_sum), for the product.
    pub fn cumulative_prod(&self, axis: isize) -> Result<Self> {
        self.running_total("cumulative_prod", ReduceOp::Product, axis)
    }
}
