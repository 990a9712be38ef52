//! Reductions of a formula over any axes.

use std::cmp::Reverse;

use super::{Formula, Graph, Term, formula, maps};
use crate::DType::F32;
use crate::backend::{Dims, Kernel, Reduce, ReduceOp, Scalar, View};

impl Graph {
    /// Combines, in `scalar`, a formula over `shape` along some axes, which keep length 1.
    pub fn reduce(
        &mut self,
        (op, scalar): (ReduceOp, Scalar),
        shape: &[usize],
        axes: &[usize],
        formula: impl for<'a> FnOnce(&'a Formula) -> Term<'a>,
    ) -> View {
        let length = |axis| if axes.contains(&axis) { 1 } else { shape[axis] };
        let out = self.temporary(scalar.dtype(), &Dims::from_iter((0..shape.len()).map(length)));
        if shape.contains(&0) {
            self.push(maps::fill(op.identity(scalar), &out));
            return out;
        }
        let terms = formula::write(&out.with_layout(out.repeat(shape)), formula);
        // The reduced axes go last, in the order in which they lie in memory.
        let main = terms.main_input();
        let mut order = Dims::from_iter(0..shape.len());
        order.sort_by_key(|axis| {
            axes.contains(axis).then(|| Reverse(main.map(|main| main.strides[*axis])))
        });
        let terms = terms.with_layouts(|layout| layout.permute(&order));
        self.push(Kernel::Reduce(Reduce { op, terms }));
        out
    }

    /// The f32 sum of floats.
    pub fn sum(&mut self, x: &View, axes: &[usize]) -> View {
        self.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, axes, |f| f.load(x))
    }

    /// The mean of `x`, from its sum.
    pub fn mean(&mut self, x: &View, sum: &View) -> View {
        self.average(x, sum, 0.0)
    }

    /// A second pass over `x` keeps the digits that a large mean would cancel.
    pub fn variance(&mut self, x: &View, mean: &View, axes: &[usize], correction: f32) -> View {
        let squares = self.reduce((ReduceOp::Sum, Scalar::F32), &x.shape, axes, |f| {
            let deviation = f.load(x) - f.load(mean);
            deviation * deviation
        });
        self.average(x, &squares, correction)
    }

    /// Divides a sum over `x` by the number of its terms less `correction`.
    fn average(&mut self, x: &View, sum: &View, correction: f32) -> View {
        let count = (x.len() / sum.len().max(1)) as f64 - f64::from(correction);
        self.compute(F32, &sum.shape, |f| f.load(sum) / f.float(count.max(0.0) as f32))
    }
}
