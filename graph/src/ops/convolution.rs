//! Convolutions, as im2col and a matmul.

use heapwise_backend::{Constant, DType, Layout, MatMul, ReduceOp, Scalar, Step, View};

use super::Window;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Op, Operands, Type, Types, Views};

/// About the most bytes of input that are unfolded at a time.
const UNFOLDED_BYTES: u64 = 128 << 20;

/// The most pieces along each of the batch and the rows.
const MAX_PIECES: usize = 64;

/// Correlates `[batch, inputs, ..]` with `[outputs, inputs / groups, ..]`, and adds a third operand to
/// each channel if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution<const N: usize> {
    pub window: Window<N>,
    pub groups: usize,
}

impl<const N: usize> Op for Convolution<N> {
    fn name(&self) -> &'static str {
        ["conv1d", "conv2d"][N - 1]
    }

    fn check(&self, operands: &[&Type]) -> Checked<Types> {
        let (x, weight, groups) = (operands[0], operands[1], self.groups);
        check::floats(operands)?;
        require!(weight.rank() == N + 2, "`weight` must have {} axes", N + 2);
        let filters = weight.lengths();
        let shape = self.window.result_shape(x, &filters[2..], weight.shape[0])?;
        let (inputs, outputs, width) = (x.shape[1].get(), filters[0], filters[1]);
        require!(
            (1..=inputs.max(1)).contains(&groups)
                && width.checked_mul(groups) == Some(inputs)
                && outputs.is_multiple_of(groups),
            "with {groups} groups, that number must divide the {outputs} outputs, and times the \
             weight's {width} inputs it must give the {inputs} channels of `x`"
        );
        check::countable("the size of one filter", filters[1..].iter().product::<usize>())?;
        operands[2..].iter().try_for_each(|bias| check::vector("bias", bias, weight.shape[0]))?;
        check::one(x.dtype, &shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let ([x, weight], bias, shape) =
            (operands.first(), operands.inputs.get(2), operands.shape());
        let windows = self.window.slide(steps, x, &weight.shape[2..], Constant(0).into());
        let weight =
            if N == 1 { weight.with_layout(weight.insert_axis(2, 1)) } else { weight.clone() };
        let sums = if weight.shape[1] <= 1 || shape.contains(&0) {
            sum_directly(steps, &windows, &weight, self.groups)
        } else {
            // With a bias to come, the sums stay in f32, so that the result is rounded once.
            let dtype = if bias.is_some() { DType::F32 } else { x.dtype };
            let most = UNFOLDED_BYTES.min(steps.max_buffer) as usize / x.dtype.size();
            multiply_unfolded(steps, &windows, &weight, self.groups, (dtype, most))
        };
        let sums = sums.with_layout(Layout::dense(&shape));
        [match bias.map(|bias| bias.leading(N + 1)) {
            Some(bias) => steps.compute(x.dtype, &shape, |f| f.load(&sums) + f.load(&bias)),
            None => steps.convert(&sums, x.dtype),
        }]
        .into()
    }
}

/// Where each output reads one channel, there is no matrix worth multiplying.
fn sum_directly(steps: &mut Steps, windows: &View, weight: &View, groups: usize) -> View {
    // Both are [batch, groups, outputs, rows, columns, inputs, height, width].
    let x = windows.split_axis(1, groups).permute(&[0, 1, 3, 4, 2, 5, 6]).insert_axis(2, 1);
    let filters = weight.split_axis(0, groups).insert_axis(2, 1).insert_axis(2, 1);
    let mut shape = x.shape.clone();
    shape[2] = filters.shape[1];
    steps.reduce((ReduceOp::Sum, Scalar::F32), &shape, &[5, 6, 7], |f| {
        f.load(&windows.with_layout(x)) * f.load(&weight.with_layout(filters))
    })
}

/// Unfolds about `most` elements at a time. A window of one element with stride 1 needs no copy.
fn multiply_unfolded(
    steps: &mut Steps,
    windows: &View,
    weight: &View,
    groups: usize,
    (dtype, most): (DType, usize),
) -> View {
    let [batch, rows, columns] = [0, 2, 3].map(|axis| windows.shape[axis]);
    let (m, k) = (weight.shape[0] / groups, weight.len() / weight.shape[0]);
    let weight = steps.convert(weight, windows.dtype);
    let filters = steps.reshape(&weight, &[groups, m, k]);
    let patches = windows.with_layout(windows.permute(&[0, 1, 4, 5, 2, 3]));
    let out = steps.temporary(dtype, &[batch * groups, m, rows * columns]);

    let rows_that_fit = most / (groups * k * columns);
    let pieces = |length: usize, fitting: usize| {
        let step = fitting.max(length.div_ceil(MAX_PIECES));
        (0..length).step_by(step).map(move |start| (start, step.min(length - start)))
    };
    for (image, images) in pieces(batch, rows_that_fit / rows) {
        let repeated = filters.with_layout(filters.insert_axis(0, images));
        let a = steps.reshape(&repeated, &[images * groups, m, k]);
        for (row, count) in pieces(rows, rows_that_fit) {
            let piece = patches.part(0, image, images).part(4, row, count);
            let b = steps.reshape(&piece, &[images * groups, k, count * columns]);
            let out = out.part(0, image * groups, images * groups);
            let out = out.part(2, row * columns, count * columns);
            steps.push(Step::MatMul(MatMul { a: a.clone(), b, out }));
        }
    }
    out
}
