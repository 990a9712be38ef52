//! Changes the size of images.

use heapwise_graph::ops::Resize;

use super::Interpolation;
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
