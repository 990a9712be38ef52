//! Matrix multiplication.

use heapwise_backend::{self as backend, BinaryOp, DType, Dims, Layout, Step, View};

use crate::check::{self, Checked, DTypeClass};
use crate::dim::lengths;
use crate::steps::{Steps, maps};
use crate::{Dim, Op, Operands, Type, Types, Views};

/// The product of `[.., m, k]` and `[.., k, n]`, whose leading axes broadcast. A vector counts as a
/// row on the left and a column on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMul;

impl Op for MatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (a, b) = (inputs[0], inputs[1]);
        DTypeClass::Numbers.check(a.dtype)?;
        if !a.dtype.is_float() || !b.dtype.is_float() {
            check::same_dtype(a.dtype, b.dtype)?;
        }
        require!(a.rank() > 0 && b.rank() > 0, "each operand needs at least one axis");
        let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
        let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
        let (k, rows) = (a_matrix[a_matrix.len() - 1].get(), b_matrix[0].get());
        require!(
            k == rows,
            "the left has {k} columns and the right {rows} rows, and they must match"
        );
        check::countable("the inner length", k)?;
        let batch = check::broadcast(a_batch, b_batch)?;
        for matrix in [a_matrix, b_matrix] {
            let shared = b_batch.iter().all(|length| length.get() == 1) && a.dtype.is_float();
            if !shared {
                check::shape(&lengths(&[&batch[..], matrix].concat()))?;
            }
        }
        check::one(a.dtype, &[&batch[..], &a_matrix[..a_matrix.len() - 1], &b_matrix[1..]].concat())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([mut a, mut b], whole) = (operands.first().map(View::clone), operands.output(steps));
        let kept = usize::from(a.rank() > 1) + usize::from(b.rank() > 1);
        let batch = Dims::from_slice(&whole.shape[..whole.rank() - kept]);
        if a.rank() == 1 {
            a.layout = a.insert_axis(0, 1);
        }
        if b.rank() == 1 {
            b.layout = b.insert_axis(1, 1);
        }
        let (m, k, n) = (a.shape[a.rank() - 2], a.shape[a.rank() - 1], b.shape[b.rank() - 1]);
        let is_float = a.dtype.is_float();
        if is_float && b.shape[..b.rank() - 2].iter().all(|&length| length == 1) {
            let weight = steps.reshape(&b, &[k, n]);
            steps.linear(&a, &weight.transposed(0, 1), &whole);
        } else if k == 0 || whole.is_empty() {
            steps.push(maps::zero(&whole));
        } else {
            let count = batch.iter().product();
            let mut stack = |view: &View, rows: usize, columns: usize| {
                let repeated = view.repeat(&[&batch[..], &[rows, columns]].concat());
                steps.reshape(&view.with_layout(repeated), &[count, rows, columns])
            };
            let (a, b) = (stack(&a, m, k), stack(&b, k, n));
            let step =
                backend::MatMul { a, b, out: whole.with_layout(Layout::dense(&[count, m, n])) };
            if is_float { steps.push(Step::MatMul(step)) } else { steps.integer_matmul(&step) }
        }
        [whole].into()
    }
}

/// `x × weightᵀ`, plus a third operand if there is one. The weight may be quantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    /// Whether the sums stay in f32, and are not rounded to the dtype of `x`.
    pub gives_f32: bool,
}

impl Op for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, weight) = (inputs[0], inputs[1]);
        check::floats(&inputs[..1])?;
        check::floats(&inputs[1 + usize::from(weight.dtype.is_quantized())..])?;
        let (width, leading) = check::rows(x)?;
        let [n, k]: [Dim; 2] = check::axes("weight", weight, ["outputs", "inputs"])?;
        require!(
            k.get() == width.get(),
            "the last axis of `x` is {width:?} and that of `weight` {k:?}, and they must match"
        );
        check::countable("the inner length", k)?;
        inputs[2..].iter().try_for_each(|bias| check::vector("bias", bias, n))?;
        let mut result = Type::new(if self.gives_f32 { DType::F32 } else { x.dtype }, leading);
        result.shape.push(n);
        Ok([result].into())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, weight], product) = (operands.first(), operands.output(steps));
        steps.linear(x, weight, &product);
        let Some(bias) = operands.inputs.get(2) else { return [product].into() };
        let out = operands.output(steps);
        steps.push(maps::binary(BinaryOp::Add, &product, bias, &out));
        [out].into()
    }
}
