//! The greatest or the mean element under each place of a window.

use heapwise_graph::Op;
use heapwise_graph::ops::{AdaptivePool, Pool};

use super::Window;
use super::convolution::specialized_window;
use crate::ops::specialized;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// The greatest of each `size` elements of `[batch, channels, length]`. Padding never wins.
pub fn max_pool1d(x: &Tensor, size: usize, window: Window<1>) -> Result<Tensor> {
    pool(x, Pool { is_max: true, size: [size], window })
}

/// The greatest of each `[height, width]` elements of an image. Padding never wins.
pub fn max_pool2d(x: &Tensor, size: [usize; 2], window: Window<2>) -> Result<Tensor> {
    pool(x, Pool { is_max: true, size, window })
}

/// The greatest of each `[depth, height, width]` elements of a volume. Padding never wins.
pub fn max_pool3d(x: &Tensor, size: [usize; 3], window: Window<3>) -> Result<Tensor> {
    pool(x, Pool { is_max: true, size, window })
}

/// The mean of each `size` elements of `[batch, channels, length]`. Padding counts as zeros.
pub fn avg_pool1d(x: &Tensor, size: usize, window: Window<1>) -> Result<Tensor> {
    pool(x, Pool { is_max: false, size: [size], window })
}

/// The mean of each `[height, width]` elements of an image. Padding counts as zeros.
pub fn avg_pool2d(x: &Tensor, size: [usize; 2], window: Window<2>) -> Result<Tensor> {
    pool(x, Pool { is_max: false, size, window })
}

/// The mean of each `[depth, height, width]` elements of a volume. Padding counts as zeros.
pub fn avg_pool3d(x: &Tensor, size: [usize; 3], window: Window<3>) -> Result<Tensor> {
    pool(x, Pool { is_max: false, size, window })
}

/// Gives the last one to three axes these lengths. Along each, element `i` is the mean of those from
/// `floor(i * old / new)` to before `ceil((i + 1) * old / new)`, as in PyTorch.
pub fn adaptive_avg_pool(x: &Tensor, size: &[usize]) -> Result<Tensor> {
    adaptive_pool("adaptive_avg_pool", x, size, false)
}

/// As [`adaptive_avg_pool`], with the greatest of each window.
pub fn adaptive_max_pool(x: &Tensor, size: &[usize]) -> Result<Tensor> {
    adaptive_pool("adaptive_max_pool", x, size, true)
}

fn adaptive_pool(name: &'static str, x: &Tensor, size: &[usize], is_max: bool) -> Result<Tensor> {
    let operands = [x];
    let context = OpContext::new(name, &operands)?;
    let size = size.iter().map(|&length| context.dim(length)).collect::<Result<_>>()?;
    context.apply_one(AdaptivePool { is_max, size }, &operands, &[])
}

fn pool<const N: usize>(x: &Tensor, op: Pool<N>) -> Result<Tensor> {
    let op = Pool { size: op.size.map(specialized), window: specialized_window(op.window), ..op };
    OpContext::new(op.name(), &[x])?.apply_one(op, &[x], &[])
}
