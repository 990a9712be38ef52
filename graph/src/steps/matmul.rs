//! Matmuls with a weight, and of integers.

use heapwise_backend::{Linear, LinearPart, MatMul, ReduceOp, Step, View};

use super::{Steps, maps};

/// A copy of one operand pays if the other has so many rows.
const MANY_ROWS: usize = 256;

impl Steps {
    /// An operand whose lines start at whole vectors, where a [`matrix`](Self::matrix) would have them so.
    fn aligned(&mut self, operand: &View) -> View {
        let turns = !operand.has_contiguous_rows();
        let orient = |view: &View| if turns { view.transposed(0, 1) } else { view.clone() };
        let lines = orient(operand);
        if lines.strides[0].is_multiple_of(8) || !self.pads_rows(lines.dtype, &lines.shape) {
            return operand.clone();
        }
        let copy = self.matrix(lines.dtype, &lines.shape);
        self.push(maps::convert(&lines, &copy));
        orient(&copy)
    }

    /// Adds the product of `[.., k]` with the transpose of `[n, k]`, into a [`matrix`](Self::matrix).
    pub fn linear(&mut self, x: &View, weight: &View, out: &View) {
        let (n, k) = (weight.shape[0], weight.shape[1]);
        if k == 0 || out.is_empty() {
            return self.push(maps::zero(out));
        }
        let m = out.len() / n;
        let x = self.reshape(x, &[m, k]);
        let x = if n >= MANY_ROWS { self.aligned(&x) } else { x };
        let weight = if m >= MANY_ROWS { self.aligned(weight) } else { weight.clone() };
        let out = out.with_layout(out.reshape(&[m, n]).expect("its rows are equally far apart"));
        let part = LinearPart { weight, addend: None, out };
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
