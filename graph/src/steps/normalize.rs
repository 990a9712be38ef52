//! Softmax and the norms as reductions and a map, over any axes.

use heapwise_backend::{Normalize, ReduceOp, RowForm, Scalar, UnaryOp, View};

use super::Steps;
use crate::expr::{ExprBuilder, ExprRef, map};

const SUM: (ReduceOp, Scalar) = (ReduceOp::Sum, Scalar::F32);

impl Steps {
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
                let centre = self.centre(x, axes, None);
                let variance = self.variance(&centre, axes, 0.0);
                let deviations = self.deviations(&centre);
                self.standardise(step, &variance, |f| deviations.term(f));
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
    pub fn standardise(
        &mut self,
        step: &Normalize,
        variance: &View,
        deviation: impl for<'a> Fn(&'a ExprBuilder) -> ExprRef<'a>,
    ) {
        self.finish_norm(step, |f| {
            let scale = (f.load(variance) + f.float(step.eps)).of_positive(UnaryOp::Rsqrt);
            deviation(f) * scale
        });
    }

    /// Stores an expression times the weight, plus the bias.
    pub fn finish_norm(
        &mut self,
        step: &Normalize,
        form: impl for<'a> Fn(&'a ExprBuilder) -> ExprRef<'a>,
    ) {
        self.push(map(&step.out, |f| {
            let scaled = step.weight.iter().fold(form(f), |x, weight| x * f.load(weight));
            step.bias.iter().fold(scaled, |x, bias| x + f.load(bias))
        }));
    }
}
