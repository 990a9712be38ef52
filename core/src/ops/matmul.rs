//! Matrix products.

use heapwise_backend::{Layout, Linear, LinearPart, MatMul, ReduceOp, Step, View};

use crate::graph::{Graph, maps};
use crate::runtime::{Call, Takes};
use crate::{Result, Tensor};

impl Tensor {
    /// The product of `[.., m, k]` and `[.., k, n]`, whose leading axes broadcast. A vector counts
    /// as a row on the left and a column on the right, and that axis is dropped from the result.
    ///
    /// The sums are in f32, and the result has the dtype of `self`. `other` may have another float
    /// dtype, and may be rounded to that of `self` first. Integers have one dtype, and wrap.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let operands = [self, other];
        let mut call = Call::new("matmul", &operands)?;
        call.require_dtype(Takes::Numbers, self.dtype)?;
        let is_float = self.dtype.is_float();
        if !is_float || !other.dtype.is_float() {
            call.require_same_dtype(self.dtype, other.dtype)?;
        }
        call.require(self.rank() > 0 && other.rank() > 0, "each operand needs at least one axis")?;
        let (mut a, mut b) = (call.input(self), call.input(other));
        if self.rank() == 1 {
            a.layout = a.insert_axis(0, 1);
        }
        if other.rank() == 1 {
            b.layout = b.insert_axis(1, 1);
        }
        let ((a_batch, m, k), (b_batch, rows, n)) = (matrices(&a), matrices(&b));
        call.require(
            k == rows,
            format_args!("the left has {k} columns and the right {rows} rows, and they must match"),
        )?;
        call.require_countable("the inner length", k)?;
        let batch = call.broadcast(a_batch, b_batch)?;
        let mut shape = batch.clone();
        shape.extend((self.rank() > 1).then_some(m));
        shape.extend((other.rank() > 1).then_some(n));
        let out = call.output(self.dtype, &shape)?;

        if is_float && b_batch.iter().all(|&length| length == 1) {
            let weight = call.graph.reshape(&b, &[k, n]);
            push_linear(&mut call.graph, &a, &weight.transposed(0, 1), &out);
        } else if k == 0 || out.is_empty() {
            call.graph.push(maps::zero(&out));
        } else {
            let count = batch.iter().product();
            let mut stack = |view: &View, rows: usize, columns: usize| {
                let shape = [&batch[..], &[rows, columns]].concat();
                call.require_shape(&shape)?;
                Ok(call
                    .graph
                    .reshape(&view.with_layout(view.repeat(&shape)), &[count, rows, columns]))
            };
            let (a, b) = (stack(&a, m, k)?, stack(&b, k, n)?);
            let out = out.with_layout(Layout::dense(&[count, m, n]));
            let product = MatMul { a, b, out };
            match is_float {
                true => call.graph.push(Step::MatMul(product)),
                false => push_integer_product(&mut call.graph, &product),
            }
        }
        call.finish_one(out)
    }
}

fn push_integer_product(graph: &mut Graph, MatMul { a, b, out }: &MatMul) {
    let rows = a.with_layout(a.insert_axis(2, 1));
    let columns = b.with_layout(b.transpose(1, 2).insert_axis(1, 1));
    let (how, shape) = ((ReduceOp::Sum, a.dtype.into()), [&out.shape[..], &a.shape[2..]].concat());
    let sums = graph.reduce(how, &shape, &[3], |f| f.load(&rows) * f.load(&columns));
    graph.push(maps::convert(&sums, &out.leading(4)));
}

/// The leading axes, the rows and the columns.
fn matrices(view: &View) -> (&[usize], usize, usize) {
    let rank = view.rank();
    (&view.shape[..rank - 2], view.shape[rank - 2], view.shape[rank - 1])
}

/// Adds the product of `[.., k]` with the transpose of `[n, k]`, into a dense `out`.
pub(crate) fn push_linear(graph: &mut Graph, x: &View, weight: &View, out: &View) {
    let (n, k) = (weight.shape[0], weight.shape[1]);
    if k == 0 || out.is_empty() {
        return graph.push(maps::zero(out));
    }
    let m = out.len() / n;
    let x = graph.reshape(x, &[m, k]);
    let out = out.with_layout(Layout::dense(&[m, n]));
    let part = LinearPart { weight: weight.clone(), addend: None, out };
    graph.push(Step::Linear(Linear { x, norm: None, gate: None, parts: vec![part] }));
}
