//! Convolutions, as matrix products with the unfolded input.

use heapwise_backend::{Constant, Layout, MatMul, ReduceOp, Scalar, Step, View};

use super::Window;
use crate::graph::Graph;
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

/// About the most bytes of input that are unfolded at a time.
const UNFOLDED_BYTES: u64 = 128 << 20;
/// The most pieces along each of the batch and the rows.
const MAX_PIECES: usize = 64;

/// As [`conv2d`], from `[batch, inputs, length]` and `[outputs, inputs / groups, size]`.
pub fn conv1d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<1>,
    groups: usize,
) -> Result<Tensor> {
    convolve("conv1d", [x, weight], bias, window, groups)
}

/// Correlates an image with `[outputs, inputs / groups, height, width]` weights, as PyTorch does,
/// and adds a bias for each output channel. Padding is zeros.
pub fn conv2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window<2>,
    groups: usize,
) -> Result<Tensor> {
    convolve("conv2d", [x, weight], bias, window, groups)
}

fn convolve<const N: usize>(
    name: &'static str,
    [x, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
    window: Window<N>,
    groups: usize,
) -> Result<Tensor> {
    let operands = Vec::from_iter([x, weight].into_iter().chain(bias));
    let mut call = Call::new(name, &operands)?;
    call.require_floats(&operands)?;
    let rank = N + 2;
    call.require(weight.rank() == rank, format_args!("`weight` must have {rank} axes"))?;
    let (x, mut weight) = (call.input(x), call.input(weight));
    let windows = window.slide(&mut call, &x, &weight.shape[2..], Constant(0))?;
    let (inputs, outputs, width) = (x.shape[1], weight.shape[0], weight.shape[1]);
    call.require(
        (1..=inputs.max(1)).contains(&groups)
            && width.checked_mul(groups) == Some(inputs)
            && outputs.is_multiple_of(groups),
        format_args!(
            "with {groups} groups, that number must divide the {outputs} outputs, and times the \
             weight's {width} inputs it must give the {inputs} channels of `x`"
        ),
    )?;
    call.require_countable("the size of one filter", weight.shape[1..].iter().product())?;
    bias.map_or(Ok(()), |bias| call.require_form("bias", bias, &[bias.dtype()], &[outputs]))?;
    let shape = window.result_shape(&windows, outputs);
    call.require_shape(&shape)?;

    if N == 1 {
        weight.layout = weight.insert_axis(2, 1);
    }
    let sums = if width <= 1 || shape.contains(&0) {
        sum_directly(&mut call.graph, &windows, &weight, groups)
    } else {
        // With a bias to come, the sums stay in f32, so that the result is rounded once.
        let dtype = if bias.is_some() { DType::F32 } else { x.dtype };
        let most = UNFOLDED_BYTES.min(call.device.max_buffer()) as usize / x.dtype.size();
        multiply_unfolded(&mut call.graph, &windows, &weight, groups, (dtype, most))
    };
    let sums = sums.with_layout(Layout::dense(&shape));
    let out = match bias.map(|bias| call.input(bias).leading(N + 1)) {
        Some(bias) => call.graph.compute(x.dtype, &shape, |f| f.load(&sums) + f.load(&bias)),
        None => call.graph.convert(&sums, x.dtype),
    };
    call.finish_one(out)
}

/// Where each output reads one channel, there is no matrix worth multiplying.
fn sum_directly(graph: &mut Graph, windows: &View, weight: &View, groups: usize) -> View {
    // Both are [batch, groups, outputs, rows, columns, inputs, height, width].
    let x = windows.split_axis(1, groups).permute(&[0, 1, 3, 4, 2, 5, 6]).insert_axis(2, 1);
    let filters = weight.split_axis(0, groups).insert_axis(2, 1).insert_axis(2, 1);
    let mut shape = x.shape.clone();
    shape[2] = filters.shape[1];
    graph.reduce((ReduceOp::Sum, Scalar::F32), &shape, &[5, 6, 7], |f| {
        f.load(&windows.with_layout(x)) * f.load(&weight.with_layout(filters))
    })
}

/// Unfolds about `most` elements at a time. A window of one element with stride 1 needs no copy.
fn multiply_unfolded(
    graph: &mut Graph,
    windows: &View,
    weight: &View,
    groups: usize,
    (dtype, most): (DType, usize),
) -> View {
    let [batch, rows, columns] = [0, 2, 3].map(|axis| windows.shape[axis]);
    let (m, k) = (weight.shape[0] / groups, weight.len() / weight.shape[0]);
    let weight = graph.convert(weight, windows.dtype);
    let filters = graph.reshape(&weight, &[groups, m, k]);
    let patches = windows.with_layout(windows.permute(&[0, 1, 4, 5, 2, 3]));
    let out = graph.temporary(dtype, &[batch * groups, m, rows * columns]);

    let rows_that_fit = most / (groups * k * columns);
    let pieces = |length: usize, fitting: usize| {
        let step = fitting.max(length.div_ceil(MAX_PIECES));
        (0..length).step_by(step).map(move |start| (start, step.min(length - start)))
    };
    for (image, images) in pieces(batch, rows_that_fit / rows) {
        let repeated = filters.with_layout(filters.insert_axis(0, images));
        let a = graph.reshape(&repeated, &[images * groups, m, k]);
        for (row, count) in pieces(rows, rows_that_fit) {
            let piece = patches.part(0, image, images).part(4, row, count);
            let b = graph.reshape(&piece, &[images * groups, k, count * columns]);
            let out = out.part(0, image * groups, images * groups);
            let out = out.part(2, row * columns, count * columns);
            graph.push(Step::MatMul(MatMul { a: a.clone(), b, out }));
        }
    }
    out
}
