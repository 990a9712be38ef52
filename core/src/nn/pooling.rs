//! The greatest or the mean element under each place of a window.

use heapwise_backend::{Layout, ReduceOp, Scalar};

use super::Window;
use crate::runtime::{Call, Takes};
use crate::{Result, Tensor};

/// The greatest of each `size` elements of `[batch, channels, length]`. Padding never wins.
pub fn max_pool1d(x: &Tensor, size: usize, window: Window<1>) -> Result<Tensor> {
    pool("max_pool1d", ReduceOp::Max, x, [size], window)
}

/// The greatest of each `[height, width]` elements of an image. Padding never wins.
pub fn max_pool2d(x: &Tensor, size: [usize; 2], window: Window<2>) -> Result<Tensor> {
    pool("max_pool2d", ReduceOp::Max, x, size, window)
}

/// The mean of each `size` elements of `[batch, channels, length]`. Padding counts as zeros.
pub fn avg_pool1d(x: &Tensor, size: usize, window: Window<1>) -> Result<Tensor> {
    pool("avg_pool1d", ReduceOp::Sum, x, [size], window)
}

/// The mean of each `[height, width]` elements of an image. Padding counts as zeros.
pub fn avg_pool2d(x: &Tensor, size: [usize; 2], window: Window<2>) -> Result<Tensor> {
    pool("avg_pool2d", ReduceOp::Sum, x, size, window)
}

fn pool<const N: usize>(
    name: &'static str,
    op: ReduceOp,
    x: &Tensor,
    size: [usize; N],
    window: Window<N>,
) -> Result<Tensor> {
    Call::run(name, [x], |call, [x]| {
        call.require_dtype(Takes::Floats, x.dtype)?;
        let windows = window.slide(call, &x, &size, op.identity(Scalar::F32))?;
        let graph = &mut call.graph;
        let mut pooled =
            graph.reduce((op, Scalar::F32), &windows.shape, &[4, 5], |f| f.load(&windows));
        if op == ReduceOp::Sum {
            pooled = graph.mean(&windows, &pooled);
        }
        let shape = window.result_shape(&windows, x.shape[1]);
        Ok(graph.convert(&pooled, x.dtype).with_layout(Layout::dense(&shape)))
    })
}
