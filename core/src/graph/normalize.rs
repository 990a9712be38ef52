//! Softmax and the norms as reductions and a map, over any axes.

use super::{Formula, Graph, Term, map};
use crate::backend::{Normalize, ReduceOp, RowForm, Scalar, UnaryOp, View};

const SUM: (ReduceOp, Scalar) = (ReduceOp::Sum, Scalar::F32);

impl Graph {
    /// Takes the statistics over `axes`. Here `x` has any rank, and the weights broadcast to it.
    pub fn normalize(&mut self, step: &Normalize, axes: &[usize]) {
        let x = &step.x;
        match step.form {
            RowForm::Softmax | RowForm::LogSoftmax => {
                let top = self.reduce((ReduceOp::Max, Scalar::F32), &x.shape, axes, |f| f.load(x));
                let sum = self.reduce(SUM, &x.shape, axes, |f| (f.load(x) - f.load(&top)).exp());
                self.finish_norm(step, |f| match (step.form, f.load(x) - f.load(&top)) {
                    (RowForm::Softmax, shifted) => shifted.exp() / f.load(&sum),
                    (_, shifted) => shifted - f.load(&sum).log(),
                });
            }
            RowForm::Standard => {
                // Each use of the mean has its own division, which folds into that step.
                let sum = self.sum(x, axes);
                let [first, second] = [(); 2].map(|()| self.mean(x, &sum));
                let variance = self.variance(x, &first, axes, 0.0);
                self.standardise(step, &second, &variance);
            }
            RowForm::RootMeanSquare => {
                let sum = self.reduce(SUM, &x.shape, axes, |f| f.load(x) * f.load(x));
                self.finish_norm(step, |f| {
                    let mean = f.load(&sum) / f.float((x.len() / sum.len()) as f32);
                    f.load(x) * (mean + f.float(step.eps)).unary(UnaryOp::Rsqrt)
                });
            }
        }
    }

    /// The last step of a norm that centres its input.
    pub fn standardise(&mut self, step: &Normalize, mean: &View, variance: &View) {
        self.finish_norm(step, |f| {
            let scale = (f.load(variance) + f.float(step.eps)).of_positive(UnaryOp::Rsqrt);
            (f.load(&step.x) - f.load(mean)) * scale
        });
    }

    fn finish_norm(&mut self, step: &Normalize, form: impl for<'a> Fn(&'a Formula) -> Term<'a>) {
        self.push(map(&step.out, |f| {
            let scaled = step.weight.iter().fold(form(f), |x, weight| x * f.load(weight));
            step.bias.iter().fold(scaled, |x, bias| x + f.load(bias))
        }));
    }
}
