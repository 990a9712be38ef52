//! The greatest or the mean element under each place of a window.

use heapwise_graph::Op;
use heapwise_graph::ops::Pool;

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

/// The mean of each `size` elements of `[batch, channels, length]`. Padding counts as zeros.
pub fn avg_pool1d(x: &Tensor, size: usize, window: Window<1>) -> Result<Tensor> {
    pool(x, Pool { is_max: false, size: [size], window })
}

/// The mean of each `[height, width]` elements of an image. Padding counts as zeros.
pub fn avg_pool2d(x: &Tensor, size: [usize; 2], window: Window<2>) -> Result<Tensor> {
    pool(x, Pool { is_max: false, size, window })
}

fn pool<const N: usize>(x: &Tensor, op: Pool<N>) -> Result<Tensor> {
    let op = Pool { size: op.size.map(specialized), window: specialized_window(op.window), ..op };
    OpContext::new(op.name(), &[x])?.apply_one(op, &[x], &[])
}
