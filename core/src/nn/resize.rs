//! Reads images between their pixels.

use heapwise_graph::ops::Resize;

use super::{GridSampling, Interpolation};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// Gives the last two axes a new `[height, width]`.
#[doc(alias = "interpolate", alias = "upsample")]
pub fn resize(x: &Tensor, size: [usize; 2], interpolation: Interpolation) -> Result<Tensor> {
    let operands = [x];
    let context = OpContext::new("resize", &operands)?;
    let size = [context.dim(size[0])?, context.dim(size[1])?];
    context.apply_one(Resize { size, interpolation }, &operands, &[])
}

/// Reads each image at the places in `[batch, rows, columns, 2]`, and gives
/// `[batch, channels, rows, columns]`, as PyTorch does.
///
/// A place is an `x` and then a `y`, each from -1 to 1 across the image. NaN counts as -1.
pub fn grid_sample(x: &Tensor, grid: &Tensor, sampling: GridSampling) -> Result<Tensor> {
    OpContext::new("grid_sample", &[x, grid])?.apply_one(sampling, &[x, grid], &[])
}
