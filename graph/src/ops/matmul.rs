//! Matrix multiplication.

use heapwise_backend::{self as backend, BinaryOp, DType, Dims, Layout, Step, View};

use crate::autodiff::{Backward, Var};
use crate::check::{self, Checked, DTypeClass};
use crate::dim::lengths;
use crate::expr::map;
use crate::steps::{Steps, maps};
use crate::{Dim, Op, Operands, Type, Types, Views};

/// The most elements of a quantised weight that [`QuantizedMatMul`] holds as floats at a time.
const DECODED_ELEMENTS: usize = 1 << 24;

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
        let [mut a, mut b] = operands.first().map(View::clone);
        let whole = match b.rank() {
            2 if a.dtype.is_float() => steps.matrix(operands.dtype(), &operands.shape()),
            _ => operands.output(steps),
        };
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

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let [mut left, mut right] = b.first().map(Var::shape);
        let kept = usize::from(left.len() > 1) + usize::from(right.len() > 1);
        let mut whole = b.results[0].shape();
        whole.truncate(whole.len() - kept);
        if left.len() == 1 {
            left.insert(0, 1);
        }
        if right.len() == 1 {
            right.push(1);
        }
        let (m, k, n) = (left[left.len() - 2], left[left.len() - 1], right[right.len() - 1]);
        whole.extend([m, n]);
        // A matrix that the whole batch shares gets one product, not a sum of many.
        if right[..right.len() - 2].iter().all(|&length| length == 1) {
            let rows = b.results[0].elements() / n;
            [left, right, whole] = [[rows, k], [k, n], [rows, n]].map(|shape| shape[..].into());
        }
        let (x, weight) = (b.inputs[0].reshape(&left), b.inputs[1].reshape(&right));
        let g = b.cotangent().cast(b.inputs[0].dtype()).reshape(&whole);
        for (place, shape, [first, second]) in
            [(0, left, [g, weight.transposed()]), (1, right, [x.transposed(), g])]
        {
            let (input, is_repeated) =
                (b.inputs[place], shape[..shape.len() - 2] != whole[..whole.len() - 2]);
            let dtype = if is_repeated { DType::F32 } else { input.dtype() };
            b.give(place, || first.matmul(second, dtype).sum_to(&shape).reshape(&input.shape()));
        }
        Ok(())
    }
}

/// A [`MatMul`] of floats whose sums stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WideMatMul;

impl Op for WideMatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(DType::F32, &MatMul.check(inputs)?[0].shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        MatMul.lower(steps, operands)
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        MatMul.backward(b)
    }
}

/// The product of `[m, n]` and a quantised `[n, k]`, which takes a gradient back through a [`Linear`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct QuantizedMatMul;

impl Op for QuantizedMatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &[inputs[0].shape[0], inputs[1].shape[1]])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x, weight] = operands.first();
        let (n, count) = (weight.shape[0], (DECODED_ELEMENTS / weight.shape[1]).max(1));
        let dtype = if count >= n { x.dtype } else { DType::F32 };
        let total = steps.temporary(dtype, &operands.shape());
        for first in (0..n).step_by(count) {
            let count = count.min(n - first);
            let rows = steps.decode(&weight.part(0, first, count), x.dtype);
            let sums =
                if first == 0 { total.clone() } else { steps.temporary(dtype, &total.shape) };
            steps.linear(&x.part(1, first, count), &rows.transposed(0, 1), &sums);
            if first > 0 {
                steps.push(map(&total, |f| f.output() + f.load(&sums)));
            }
        }
        [steps.convert(&total, x.dtype)].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent().with(Linear { gives_f32: false }, &[b.inputs[1]]));
        Ok(())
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
        let ([x, weight], dtype, shape) = (operands.first(), operands.dtype(), operands.shape());
        let product = steps.matrix(dtype, &shape);
        steps.linear(x, weight, &product);
        let Some(bias) = operands.inputs.get(2) else { return [product].into() };
        let out = steps.matrix(dtype, &shape);
        steps.push(maps::binary(BinaryOp::Add, &product, bias, &out));
        [out].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let ([x, weight], [n, k]) = (b.first(), b.inputs[1].lengths());
        let rows = b.results[0].elements() / n;
        let g = b.cotangent().cast(x.dtype()).reshape(&[rows, n]);
        b.give(0, || match weight.dtype().is_quantized() {
            true => g.with(QuantizedMatMul, &[weight]).reshape(&x.shape()),
            false => g.matmul(weight, x.dtype()).reshape(&x.shape()),
        });
        b.give(1, || g.transposed().matmul(x.reshape(&[rows, k]), weight.dtype()));
        b.give(2, || b.cotangent());
        Ok(())
    }
}
