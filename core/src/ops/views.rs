//! Other ways to see a tensor's memory.

use heapwise_backend::Dims;
use heapwise_graph::ops::{Broadcast, Contiguous, ExpandDims, Narrow, Permute, Reshape, Squeeze};

use super::axes::{self, Axes};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

impl Tensor {
    /// The same elements in row-major order under another shape. It copies only if strides cannot
    /// express the result.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let operands = [self];
        let context = OpContext::packed("reshape", &operands)?;
        context.apply_one(Reshape(context.shape(shape)?), &operands, &[])
    }

    /// A view of `length` indices of an axis, from `start`. A negative axis counts from the last.
    pub fn narrow(&self, axis: isize, start: usize, length: usize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::packed("narrow", &operands)?;
        let axis = context.axis(self.rank(), axis)?;
        let op = Narrow { axis, start: context.dim(start)?, length: context.dim(length)? };
        context.apply_one(op, &operands, &[])
    }

    /// A view whose axis `i` is the old axis `axes[i]`.
    pub fn permute_dims(&self, axes: &[isize]) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("permute_dims", &operands)?;
        let order =
            axes.iter().map(|&axis| context.axis(self.rank(), axis)).collect::<Result<_>>()?;
        context.apply_one(Permute(order), &operands, &[])
    }

    /// A view with two axes exchanged.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("transpose", &operands)?;
        let mut order = Dims::from_iter(0..self.rank());
        order.swap(context.axis(self.rank(), first)?, context.axis(self.rank(), second)?);
        context.apply_one(Permute(order), &operands, &[])
    }

    /// A view that repeats axes of length 1, and adds leading axes, by NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("broadcast_to", &operands)?;
        context.apply_one(Broadcast(context.shape(shape)?), &operands, &[])
    }

    /// A view with a new axis of length 1, which becomes `axis`.
    #[doc(alias = "unsqueeze")]
    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("expand_dims", &operands)?;
        context.apply_one(ExpandDims(context.axis(self.rank() + 1, axis)?), &operands, &[])
    }

    /// A view without some axes of length 1.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("squeeze", &operands)?;
        context.apply_one(Squeeze(axes::resolve(&context, self.rank(), &axes)?), &operands, &[])
    }

    /// The tensor itself if its elements lie in row-major order, else a copy in which they do.
    pub fn contiguous(&self) -> Result<Self> {
        OpContext::packed("contiguous", &[self])?.apply_one(Contiguous, &[self], &[])
    }
}
