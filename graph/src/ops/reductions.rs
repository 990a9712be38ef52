//! Reductions over any axes, and running totals along one.

use heapwise_backend::DType::{self, Bool, I64};
use heapwise_backend::ReduceOp::{self, Max, Product, Sum};
use heapwise_backend::{Dims, Layout, PrefixScan, Scalar, Step, View};

use crate::autodiff::{Backward, Var, cuts};
use crate::check::{self, Checked, DTypeClass};
use crate::expr::ExprRef;
use crate::steps::{Steps, sortable};
use crate::{Dim, Float, Op, Operands, Shape, Type, Types, Views};

/// The dtype of a sum, and what it is accumulated in.
fn total_types(dtype: DType) -> (DType, Scalar) {
    if dtype.is_float() { (dtype, Scalar::F32) } else { (I64, Scalar::I64) }
}

/// What brings the greatest size to 1, where a high power of it stays finite.
fn divisor(greatest: ExprRef<'_>) -> ExprRef<'_> {
    greatest.unless(greatest.equals(0.0) | !greatest.is_finite(), 1.0)
}

/// Which end of the order an op wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Least,
    Greatest,
}

impl End {
    /// Makes this end the greatest, and back again.
    fn turn(self, term: ExprRef<'_>) -> ExprRef<'_> {
        if self == Self::Least { term.mirrored() } else { term }
    }

    /// The turned element at this end.
    fn find(self, steps: &mut Steps, x: &View, axes: &[usize]) -> View {
        steps.reduce((Max, x.dtype.into()), &x.shape, axes, |f| self.turn(f.load(x)))
    }

    fn value(self, steps: &mut Steps, x: &View, axes: &[usize]) -> View {
        let found = self.find(steps, x, axes);
        match self {
            Self::Greatest => found,
            Self::Least => steps.compute(x.dtype, &found.shape, |f| f.load(&found).mirrored()),
        }
    }

    fn index(self, steps: &mut Steps, x: &View, axes: &[usize]) -> View {
        let length = |axis| if axes.contains(&axis) { x.shape[axis] } else { 1 };
        let places = Layout::dense(&Dims::from_iter((0..x.rank()).map(length)));
        // One pass over keys that end in the index. A CPU's vectors do better with two narrow passes.
        if steps.is_gpu && x.dtype != I64 {
            let best = steps.reduce((Max, Scalar::I64), &x.shape, axes, |f| {
                let order = sortable(self.turn(f.load(x)), false).cast(Scalar::I64);
                (order << 32) | f.count(&places).mirrored().cast(Scalar::I64)
            });
            return steps.compute(I64, &best.shape, |f| f.load(&best).cast(Scalar::U32).mirrored());
        }
        let found = self.find(steps, x, axes);
        let first = steps.reduce((Max, Scalar::U32), &x.shape, axes, |f| {
            let element = self.turn(f.load(x));
            let wins = element.equals(f.load(&found)) | element.is_nan();
            f.count(&places).mirrored().unless(!wins, 0)
        });
        steps.compute(I64, &first.shape, |f| f.load(&first).mirrored())
    }
}

/// What a [`Reduction`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Product,
    Mean,
    /// With the correction to the count.
    Variance(Float),
    Deviation(Float),
    /// With the order.
    Norm(Float),
    Extreme(End),
    IndexOf(End),
    Any,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub statistic: Statistic,
    /// In rising order.
    pub axes: Dims,
    pub keepdims: bool,
}

impl Op for Reduction {
    fn name(&self) -> &'static str {
        match self.statistic {
            Statistic::Sum => "sum",
            Statistic::Product => "prod",
            Statistic::Mean => "mean",
            Statistic::Variance(_) => "var",
            Statistic::Deviation(_) => "std",
            Statistic::Norm(_) => "vector_norm",
            Statistic::Extreme(End::Least) => "min",
            Statistic::Extreme(End::Greatest) => "max",
            Statistic::IndexOf(End::Least) => "argmin",
            Statistic::IndexOf(End::Greatest) => "argmax",
            Statistic::Any => "any",
            Statistic::All => "all",
        }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let x = inputs[0];
        let count: usize = self.axes.iter().map(|&axis| x.shape[axis].get()).product();
        let dtype = match self.statistic {
            Statistic::Sum | Statistic::Product => total_types(x.dtype).0,
            Statistic::Mean | Statistic::Variance(_) | Statistic::Deviation(_) => {
                DTypeClass::Floats.check(x.dtype).map(|()| x.dtype)?
            }
            Statistic::Norm(Float(ord)) => {
                DTypeClass::Floats.check(x.dtype)?;
                require!(ord > 0.0, "`ord` must be above 0, not {ord}");
                x.dtype
            }
            Statistic::Extreme(_) => x.dtype,
            Statistic::IndexOf(_) => {
                check::countable("the number of elements to choose among", count).map(|()| I64)?
            }
            Statistic::Any | Statistic::All => Bool,
        };
        require!(
            count > 0 || !matches!(self.statistic, Statistic::Extreme(_) | Statistic::IndexOf(_)),
            "an empty axis has no least or greatest element"
        );
        let kept = |(axis, &length)| match self.axes.contains(&axis) {
            true => self.keepdims.then_some(Dim::ONE),
            false => Some(length),
        };
        check::one(dtype, &Shape::from_iter(x.shape.iter().enumerate().filter_map(kept)))
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x], axes) = (operands.first(), &self.axes[..]);
        let found = match self.statistic {
            Statistic::Sum | Statistic::Product => {
                let op = if self.statistic == Statistic::Sum { Sum } else { Product };
                steps.reduce((op, total_types(x.dtype).1), &x.shape, axes, |f| f.load(x))
            }
            Statistic::Mean => {
                let sum = steps.sum(x, axes);
                steps.mean(x, &sum)
            }
            Statistic::Variance(Float(correction)) => {
                let centre = steps.centre(x, axes, None);
                steps.variance(&centre, axes, correction)
            }
            Statistic::Deviation(Float(correction)) => {
                let units = steps.units(x, axes);
                let centre = steps.centre(x, axes, Some(&units));
                let variance = steps.variance(&centre, axes, correction);
                steps
                    .compute(x.dtype, &variance.shape, |f| units.value(f, f.load(&variance).sqrt()))
            }
            Statistic::Norm(Float(ord)) => vector_norm(steps, x, axes, ord),
            Statistic::Extreme(end) => end.value(steps, x, axes),
            Statistic::IndexOf(end) => end.index(steps, x, axes),
            Statistic::Any => {
                steps.reduce((Max, Scalar::U32), &x.shape, axes, |f| f.load(x).convert(Bool))
            }
            Statistic::All => {
                let zeros =
                    steps.reduce((Max, Scalar::U32), &x.shape, axes, |f| f.load(x).equals(0));
                steps.compute(Bool, &zeros.shape, |f| f.load(&zeros).equals(0))
            }
        };
        operands.reshaped(&steps.convert(&found, operands.dtype()))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (x, axes, shape) = (b.inputs[0], &self.axes[..], b.inputs[0].shape());
        let kept = Dims::from_iter(
            (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }),
        );
        let [y, g] = [b.results[0], b.cotangent()].map(|own| own.reshape(&kept).f32());
        let (x, count) = (x.f32(), (x.elements() / b.results[0].elements()) as f32);
        let deviations = |Float(correction)| (x - x.mean(axes)) / (count - correction).max(0.0);
        // Ties share the cotangent equally.
        let among = |is_chosen| {
            let is_chosen: Var<'_> = x.is_nan() | is_chosen;
            (g / is_chosen.f32().sum(axes)).only(is_chosen)
        };
        let over_y = |own| Var::unless(own, y.equals(0.0), 0.0) / y.unless(y.equals(0.0), 1.0);
        let share = match self.statistic {
            Statistic::Sum => g,
            Statistic::Mean => g / count,
            Statistic::Product => g * product_of_others(x, axes, &shape),
            Statistic::Variance(correction) => g * deviations(correction) * 2.0,
            Statistic::Deviation(correction) => g * over_y(deviations(correction)),
            Statistic::Norm(Float(1.0)) => g * x.sign(),
            Statistic::Norm(Float(2.0)) => g * over_y(x),
            Statistic::Norm(Float(f32::INFINITY)) => among(x.abs().equals(y)) * x.sign(),
            Statistic::Norm(Float(ord)) => {
                g * x.sign() * over_y(x.abs()).unless(x.equals(0.0), 1.0).pow(ord - 1.0)
            }
            Statistic::Extreme(_) => among(x.equals(y)),
            Statistic::IndexOf(_) | Statistic::Any | Statistic::All => return Ok(()),
        };
        b.give(0, || share.cast(b.inputs[0].dtype()).broadcast(&shape));
        Ok(())
    }
}

/// The product of the elements before each along an axis of this length.
fn product_before(x: Var<'_>, axis: usize, length: usize) -> Var<'_> {
    let one = x.narrow(axis, 0..1).zeros_like() + 1.0;
    one.concat(&[x.narrow(axis, 0..length - 1)], axis).then(Cumulative { op: Product, axis })
}

/// With no division, so that it holds at zeros.
fn product_of_others<'a>(x: Var<'a>, axes: &[usize], shape: &[usize]) -> Var<'a> {
    let others = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let order = Dims::from_iter(others.chain(axes.iter().copied()));
    let length = axes.iter().map(|&axis| shape[axis]).product();
    let lines = x.permute(&order).reshape(&[x.elements() / length, length]);
    let products =
        product_before(lines, 1, length) * product_before(lines.flip(1), 1, length).flip(1);
    products.reshape(&Dims::from_iter(order.iter().map(|&axis| shape[axis]))).unpermute(&order)
}

fn vector_norm(steps: &mut Steps, x: &View, axes: &[usize], ord: f32) -> View {
    if ord == 1.0 || ord == f32::INFINITY || x.is_empty() {
        let op = if ord == 1.0 || x.is_empty() { Sum } else { Max };
        return steps.reduce((op, Scalar::F32), &x.shape, axes, |f| f.load(x).abs());
    }
    let units = steps.units(x, axes);
    let total = steps.reduce((Sum, Scalar::F32), &x.shape, axes, |f| {
        let count = units.count(f, f.load(x));
        match ord {
            2.0 => count * count,
            _ => (count.abs() / divisor(units.greatest(f))).float_power(f.float(ord)),
        }
    });
    steps.compute(x.dtype, &total.shape, |f| {
        let count = match ord {
            2.0 => f.load(&total).sqrt(),
            _ => f.load(&total).float_power(f.float(ord.recip())) * divisor(units.greatest(f)),
        };
        units.value(f, count)
    })
}

/// The total of each element and those before it along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative {
    pub op: ReduceOp,
    pub axis: usize,
}

impl Op for Cumulative {
    fn name(&self) -> &'static str {
        match self.op {
            Sum => "cumulative_sum",
            Product => "cumulative_prod",
            Max => "cumulative_max",
        }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(total_types(inputs[0].dtype).0, &inputs[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x] = operands.first();
        let lines = steps.around(x, self.axis);
        if x.dtype.is_float() && self.op != Max {
            let out = steps.temporary(x.dtype, &lines.shape);
            steps.push(Step::PrefixScan(PrefixScan { op: self.op, x: lines, out: out.clone() }));
            return operands.reshaped(&out);
        }
        let totals = steps.running_totals((self.op, total_types(x.dtype).1), &lines, None);
        operands.reshaped(&steps.convert(&totals, operands.dtype()))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (axis, x, g) = (self.axis, b.inputs[0].f32(), b.cotangent());
        let length = b.inputs[0].shape()[axis];
        match self.op {
            Sum => b.give(0, || g.flip(axis).then(*self).flip(axis)),
            Product => {
                // Solves `sum[i] = g[i] + x[i + 1] * sum[i + 1]` by doubling, with no division.
                let (mut sums, mut factors) = (g.f32(), x.narrow(axis, 1..length));
                for reach in (0..length.next_power_of_two().ilog2()).map(|round| 1 << round) {
                    let rest = length - reach;
                    sums = sums.add_to_slice(
                        cuts(axis, 0..rest),
                        factors * sums.narrow(axis, reach..length),
                    );
                    let shorter = rest.saturating_sub(reach);
                    factors = factors.narrow(axis, 0..shorter)
                        * factors.narrow(axis, rest - shorter..rest);
                }
                b.give(0, || sums * product_before(x, axis, length));
            }
            Max => return Err(format!("`{}` has no gradient", self.name())),
        }
        Ok(())
    }
}
