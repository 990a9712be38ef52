//! Matmuls with a weight, and of integers.

use heapwise_backend::{Linear, LinearPart, MatMul, ReduceOp, Step, View};

use super::{Steps, maps};

impl Steps {
    /// Adds the product of `[.., k]` with the transpose of `[n, k]`, into a [`matrix`](Self::matrix).
    pub fn linear(&mut self, x: &View, weight: &View, out: &View) {
        let (n, k) = (weight.shape[0], weight.shape[1]);
        if k == 0 || out.is_empty() {
            return self.push(maps::zero(out));
        }
        let m = out.len() / n;
        let x = self.reshape(x, &[m, k]);
        let out = out.with_layout(out.reshape(&[m, n]).expect("its rows are equally far apart"));
        let part = LinearPart { weight: weight.clone(), addend: None, out };
        self.push(Step::Linear(Linear::new(x, vec![part])));
    }

    pub fn integer_matmul(&mut self, MatMul { a, b, out }: &MatMul) {
        let rows = a.with_layout(a.insert_axis(2, 1));
        let columns = b.with_layout(b.transpose(1, 2).insert_axis(1, 1));
        let (how, shape) =
            ((ReduceOp::Sum, a.dtype.into()), [&out.shape[..], &a.shape[2..]].concat());
        let sums = self.reduce(how, &shape, &[3], |f| f.load(&rows) * f.load(&columns));
        self.push(maps::convert(&sums, &out.leading(4)));
    }
}
