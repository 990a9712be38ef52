//! Reductions over any axes, and running totals along one.

use heapwise_backend::ReduceOp::{Max, Product, Sum};
use heapwise_backend::{Dims, Layout, ReduceOp, Scalar, View};

use super::axes::{self, Axes};
use crate::DType::{Bool, I64};
use crate::graph::Term;
use crate::runtime::{Call, Takes};
use crate::{DType, Result, Tensor};

/// How many elements go into each result.
fn count(x: &View, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| x.shape[axis]).product()
}

/// The dtype of a sum, and what it is accumulated in.
fn total_types(dtype: DType) -> (DType, Scalar) {
    if dtype.is_float() { (dtype, Scalar::F32) } else { (I64, Scalar::I64) }
}

/// What brings the greatest size to 1, where a high power of it stays finite.
fn divisor(greatest: Term<'_>) -> Term<'_> {
    greatest.unless(greatest.equals(0.0) | !greatest.is_finite(), 1.0)
}

/// Which end of the order an op wants.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Least,
    Greatest,
}

impl End {
    /// Makes this end the greatest, and back again.
    fn turn(self, term: Term<'_>) -> Term<'_> {
        if self == Self::Least { term.mirrored() } else { term }
    }

    /// The turned element at this end.
    fn find(self, call: &mut Call<'_>, x: &View, axes: &[usize]) -> Result<View> {
        call.require(count(x, axes) > 0, "an empty axis has no least or greatest element")?;
        Ok(call.graph.reduce((Max, x.dtype.into()), &x.shape, axes, |f| self.turn(f.load(x))))
    }

    fn value(self, call: &mut Call<'_>, x: &View, axes: &[usize]) -> Result<View> {
        let found = self.find(call, x, axes)?;
        Ok(match self {
            Self::Greatest => call.graph.convert(&found, x.dtype),
            Self::Least => call.graph.compute(x.dtype, &found.shape, |f| f.load(&found).mirrored()),
        })
    }

    fn index(self, call: &mut Call<'_>, x: &View, axes: &[usize]) -> Result<View> {
        call.require_countable("the number of elements to choose among", count(x, axes))?;
        let found = self.find(call, x, axes)?;
        let length = |axis| if axes.contains(&axis) { x.shape[axis] } else { 1 };
        let places = Layout::dense(&Dims::from_iter((0..x.rank()).map(length)));
        let first = call.graph.reduce((Max, Scalar::U32), &x.shape, axes, |f| {
            let element = self.turn(f.load(x));
            let wins = element.equals(f.load(&found)) | element.is_nan();
            f.count(&places).mirrored().unless(!wins, 0)
        });
        Ok(call.graph.compute(I64, &first.shape, |f| f.load(&first).mirrored()))
    }
}

impl Tensor {
    /// `reduce` gives a result in which the axes have length 1.
    fn reduction(
        &self,
        (name, takes): (&'static str, Takes),
        (axes, keepdims): (impl Axes, bool),
        reduce: impl FnOnce(&mut Call<'_>, &View, &[usize]) -> Result<View>,
    ) -> Result<Self> {
        Call::run(name, [self], |call, [x]| {
            call.require_dtype(takes, x.dtype)?;
            let axes = axes::resolve(call, x.rank(), &axes)?;
            let kept = reduce(call, &x, &axes)?;
            let stays = |axis: &usize| keepdims || !axes.contains(axis);
            let shape = (0..x.rank()).filter(stays).map(|axis| kept.shape[axis]);
            Ok(kept.with_layout(Layout::dense(&Dims::from_iter(shape))))
        })
    }

    fn total(&self, name: &'static str, op: ReduceOp, over: (impl Axes, bool)) -> Result<Self> {
        self.reduction((name, Takes::Any), over, |call, x, axes| {
            let (dtype, scalar) = total_types(x.dtype);
            let total = call.graph.reduce((op, scalar), &x.shape, axes, |f| f.load(x));
            Ok(call.graph.convert(&total, dtype))
        })
    }

    /// The sum over some axes, which stay with length 1 if `keepdims`. Floats are added in f32 and
    /// keep their dtype; integers and bools give i64.
    pub fn sum(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.total("sum", Sum, (axes, keepdims))
    }

    /// The product, in the dtype of [`sum`](Self::sum).
    pub fn prod(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.total("prod", Product, (axes, keepdims))
    }

    /// The mean of floats.
    pub fn mean(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("mean", Takes::Floats), (axes, keepdims), |call, x, axes| {
            let sum = call.graph.sum(x, axes);
            let mean = call.graph.mean(x, &sum);
            Ok(call.graph.convert(&mean, x.dtype))
        })
    }

    /// The sum of squared deviations from the mean, over their count less `correction`: 0 for a
    /// population, and 1 for a sample.
    pub fn var(&self, axes: impl Axes, correction: f32, keepdims: bool) -> Result<Self> {
        self.reduction(("var", Takes::Floats), (axes, keepdims), |call, x, axes| {
            let centre = call.graph.centre(x, axes, None);
            let variance = call.graph.variance(&centre, axes, correction);
            Ok(call.graph.convert(&variance, x.dtype))
        })
    }

    /// The square root of [`var`](Self::var), with no overflow on the way.
    pub fn std(&self, axes: impl Axes, correction: f32, keepdims: bool) -> Result<Self> {
        self.reduction(("std", Takes::Floats), (axes, keepdims), |call, x, axes| {
            let units = call.graph.units(x, axes);
            let centre = call.graph.centre(x, axes, Some(&units));
            let variance = call.graph.variance(&centre, axes, correction);
            Ok(call
                .graph
                .compute(x.dtype, &variance.shape, |f| units.value(f, f.load(&variance).sqrt())))
        })
    }

    /// `sum(|x|^ord)^(1 / ord)`, for an `ord` above 0, with no overflow on the way. At infinity it is
    /// the greatest size.
    pub fn vector_norm(&self, axes: impl Axes, ord: f32, keepdims: bool) -> Result<Self> {
        self.reduction(("vector_norm", Takes::Floats), (axes, keepdims), |call, x, axes| {
            call.require(ord > 0.0, format_args!("`ord` must be above 0, not {ord}"))?;
            let graph = &mut call.graph;
            if ord == 1.0 || ord == f32::INFINITY || x.is_empty() {
                let op = if ord == 1.0 || x.is_empty() { Sum } else { Max };
                let total = graph.reduce((op, Scalar::F32), &x.shape, axes, |f| f.load(x).abs());
                return Ok(graph.convert(&total, x.dtype));
            }
            let units = graph.units(x, axes);
            let total = graph.reduce((Sum, Scalar::F32), &x.shape, axes, |f| {
                let size = units.count(f, f.load(x).abs());
                match ord {
                    2.0 => size * size,
                    _ => (size / divisor(units.greatest(f))).float_power(f.float(ord)),
                }
            });
            Ok(graph.compute(x.dtype, &total.shape, |f| {
                let count = match ord {
                    2.0 => f.load(&total).sqrt(),
                    _ => {
                        f.load(&total).float_power(f.float(ord.recip()))
                            * divisor(units.greatest(f))
                    }
                };
                units.value(f, count)
            }))
        })
    }

    /// The greatest element, or NaN if there is one.
    pub fn max(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("max", Takes::Any), (axes, keepdims), |call, x, axes| {
            End::Greatest.value(call, x, axes)
        })
    }

    /// The least element, or NaN if there is one.
    pub fn min(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("min", Takes::Any), (axes, keepdims), |call, x, axes| {
            End::Least.value(call, x, axes)
        })
    }

    /// The i64 index of the first NaN, or else of the first greatest element. Over several axes it
    /// counts through them in row-major order.
    pub fn argmax(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("argmax", Takes::Any), (axes, keepdims), |call, x, axes| {
            End::Greatest.index(call, x, axes)
        })
    }

    /// As [`argmax`](Self::argmax), for the least element.
    pub fn argmin(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("argmin", Takes::Any), (axes, keepdims), |call, x, axes| {
            End::Least.index(call, x, axes)
        })
    }

    /// Whether some element is not zero.
    pub fn any(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("any", Takes::Any), (axes, keepdims), |call, x, axes| {
            let found =
                call.graph.reduce((Max, Scalar::U32), &x.shape, axes, |f| f.load(x).convert(Bool));
            Ok(call.graph.convert(&found, Bool))
        })
    }

    /// Whether no element is zero.
    pub fn all(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduction(("all", Takes::Any), (axes, keepdims), |call, x, axes| {
            let found =
                call.graph.reduce((Max, Scalar::U32), &x.shape, axes, |f| f.load(x).equals(0));
            Ok(call.graph.compute(Bool, &found.shape, |f| f.load(&found).equals(0)))
        })
    }

    fn running_total(&self, name: &'static str, op: ReduceOp, axis: isize) -> Result<Self> {
        Call::run(name, [self], |call, [x]| {
            let (axis, (dtype, scalar)) = (call.axis(x.rank(), axis)?, total_types(x.dtype));
            let lines = call.graph.around(&x, axis);
            let totals = call.graph.scan((op, scalar), &lines, None);
            Ok(call.graph.convert(&totals, dtype).with_layout(Layout::dense(&x.shape)))
        })
    }

    /// The sum of each element and those before it along an axis, in the dtype of
    /// [`sum`](Self::sum).
    #[doc(alias = "cumsum")]
    pub fn cumulative_sum(&self, axis: isize) -> Result<Self> {
        self.running_total("cumulative_sum", Sum, axis)
    }

    /// As [`cumulative_sum`](Self::cumulative_sum), for the product.
    pub fn cumulative_prod(&self, axis: isize) -> Result<Self> {
        self.running_total("cumulative_prod", Product, axis)
    }
}
