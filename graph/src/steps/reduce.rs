//! Reductions of an expression over any axes.

use std::cmp::Reverse;

use heapwise_backend::{Dims, Reduce, ReduceOp, Scalar, Step, View};

use super::{Steps, maps};
use crate::expr::{ExprBuilder, ExprRef, write};
use heapwise_backend::DType::F32;

/// The greatest size in each line. The unit is the power of two under it, so scaling is exact.
#[derive(Clone)]
pub struct Units {
    greatest: View,
    /// The inverse of each unit, on a CPU, which would otherwise compute it for each element.
    inverse: Option<View>,
}

impl Units {
    fn exponent_field<'a>(&self, f: &'a ExprBuilder) -> ExprRef<'a> {
        (f.load(&self.greatest).abs().bits(Scalar::I32) >> 23).maximum(1).minimum(253)
    }

    fn inverse<'a>(&self, f: &'a ExprBuilder) -> ExprRef<'a> {
        match &self.inverse {
            Some(inverse) => f.load(inverse),
            None => ((-self.exponent_field(f) + 254) << 23).bits(Scalar::F32),
        }
    }

    /// A number in these units.
    pub fn count<'a>(&self, f: &'a ExprBuilder, x: ExprRef<'a>) -> ExprRef<'a> {
        x * self.inverse(f)
    }

    /// The greatest size, in these units.
    pub fn greatest<'a>(&self, f: &'a ExprBuilder) -> ExprRef<'a> {
        self.count(f, f.load(&self.greatest))
    }

    /// The number that so many of these units make.
    pub fn value<'a>(&self, f: &'a ExprBuilder, count: ExprRef<'a>) -> ExprRef<'a> {
        count * (self.exponent_field(f) << 23).bits(Scalar::F32)
    }
}

/// Each element less the first of its line. Equal elements have none, however their mean would round.
#[derive(Clone)]
struct Distances {
    x: View,
    first: View,
    units: Option<Units>,
}

impl Distances {
    fn term<'a>(&self, f: &'a ExprBuilder) -> ExprRef<'a> {
        let load = |view| self.units.iter().fold(f.load(view), |x, units| units.count(f, x));
        load(&self.x) - load(&self.first)
    }
}

/// The distances, and their sum in each line.
pub struct Centre {
    distances: Distances,
    sum: View,
}

/// Each element less the mean of its line.
pub struct Deviations {
    distances: Distances,
    mean: View,
}

impl Deviations {
    pub fn term<'a>(&self, f: &'a ExprBuilder) -> ExprRef<'a> {
        self.distances.term(f) - f.load(&self.mean)
    }
}

impl Steps {
    /// Combines, in `scalar`, an expression over `shape` along some axes, which keep length 1.
    pub fn reduce(
        &mut self,
        (op, scalar): (ReduceOp, Scalar),
        shape: &[usize],
        axes: &[usize],
        expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>,
    ) -> View {
        let length = |axis| if axes.contains(&axis) { 1 } else { shape[axis] };
        let out = self.temporary(scalar.dtype(), &Dims::from_iter((0..shape.len()).map(length)));
        self.reduce_into((op, scalar), shape, axes, &out, expr);
        out
    }

    /// The same, into a view of the dtype of `scalar`.
    pub fn reduce_into(
        &mut self,
        (op, scalar): (ReduceOp, Scalar),
        shape: &[usize],
        axes: &[usize],
        out: &View,
        expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>,
    ) {
        if shape.contains(&0) {
            return self.push(maps::fill(op.identity(scalar), out));
        }
        let terms = write(&out.with_layout(out.repeat(shape)), expr);
        // The reduced axes go last, in the order in which they lie in memory.
        let main = terms.main_input();
        let mut order = Dims::from_iter(0..shape.len());
        order.sort_by_key(|axis| {
            axes.contains(axis).then(|| Reverse(main.map(|main| main.strides[*axis])))
        });
        let terms = terms.with_layouts(|layout| layout.permute(&order));
        self.push(Step::Reduce(Reduce { op, terms }));
    }

    /// Reduces the last axis of floats, and keeps it with length 1.
    pub fn reduce_rows(&mut self, op: ReduceOp, x: &View) -> View {
        self.reduce((op, Scalar::F32), &x.shape, &[x.rank() - 1], |f| f.load(x))
    }

    /// The f32 sum of floats.
    pub fn sum(&mut self, x: &View, axes: &[usize]) -> View {
        self.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, axes, |f| f.load(x))
    }

    /// The mean of `x`, from its sum.
    pub fn mean(&mut self, x: &View, sum: &View) -> View {
        self.average(x, sum, 0.0)
    }

    /// The greatest or the mean element of floats, in f32.
    pub fn pool(&mut self, x: &View, axes: &[usize], is_max: bool) -> View {
        if is_max {
            return self.reduce((ReduceOp::Max, Scalar::F32), &x.shape, axes, |f| f.load(x));
        }
        let sum = self.sum(x, axes);
        self.mean(x, &sum)
    }

    /// What the deviations of `x` from its mean need. With `units`, they are counted in those.
    pub fn centre(&mut self, x: &View, axes: &[usize], units: Option<&Units>) -> Centre {
        let first = axes.iter().fold(x.clone(), |x, &axis| x.part(axis, 0, x.shape[axis].min(1)));
        let distances = Distances { x: x.clone(), first, units: units.cloned() };
        let sum = self.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, axes, |f| distances.term(f));
        Centre { distances, sum }
    }

    /// A second pass over `x` keeps the digits that a large mean would cancel.
    pub fn variance(&mut self, centre: &Centre, axes: &[usize], correction: f32) -> View {
        let (x, deviations) = (&centre.distances.x, self.deviations(centre));
        let squares = self.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, axes, |f| {
            deviations.term(f) * deviations.term(f)
        });
        self.average(x, &squares, correction)
    }

    /// Each use has its own division, which folds into that step.
    pub fn deviations(&mut self, Centre { distances, sum }: &Centre) -> Deviations {
        Deviations { distances: distances.clone(), mean: self.mean(&distances.x, sum) }
    }

    /// Units in which the elements are under 4, so that their powers neither overflow nor all vanish.
    pub fn units(&mut self, x: &View, axes: &[usize]) -> Units {
        let greatest =
            self.reduce((ReduceOp::Max, Scalar::F32), &x.shape, axes, |f| f.load(x).abs());
        let units = Units { greatest, inverse: None };
        let inverse =
            (!self.is_gpu).then(|| self.compute(F32, &units.greatest.shape, |f| units.inverse(f)));
        Units { inverse, ..units }
    }

    /// Divides a sum over `x` by the number of its terms less `correction`.
    fn average(&mut self, x: &View, sum: &View, correction: f32) -> View {
        let count = (x.len() / sum.len().max(1)) as f64 - f64::from(correction);
        self.compute(F32, &sum.shape, |f| f.load(sum) / f.float(count.max(0.0) as f32))
    }
}
