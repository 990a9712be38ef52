//! Joins tensors, and takes them apart.

use std::borrow::Borrow;

use heapwise_graph::Dim;
use heapwise_graph::ops::{Concat, ExpandDims, Narrow, Squeeze};
use smallvec::smallvec;

use super::specialized;
use crate::runtime::OpContext;
use crate::{Error, Length, Result, Tensor};

/// The most views that one call gives.
const MAX_PARTS: usize = 1 << 24;

pub(super) fn joined<'a>(
    name: &'static str,
    tensors: &'a [impl Borrow<Tensor>],
) -> Result<Vec<&'a Tensor>> {
    if tensors.is_empty() {
        return Err(Error::without_operands(name, "it needs at least one tensor"));
    }
    Ok(tensors.iter().map(Borrow::borrow).collect())
}

impl Tensor {
    /// Joins tensors of one dtype along an axis.
    #[doc(alias = "cat")]
    pub fn concat(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let operands = joined("concat", tensors)?;
        let context = OpContext::new("concat", &operands)?;
        context.apply_one(Concat(context.axis(operands[0].rank(), axis)?), &operands, &[])
    }

    /// Joins tensors of one dtype and shape along a new axis.
    pub fn stack(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let operands = joined("stack", tensors)?;
        let context = OpContext::new("stack", &operands)?;
        let axis = context.axis(operands[0].rank() + 1, axis)?;
        let first = operands[0].ty().lengths();
        let expand = |&tensor: &&Self| {
            let own = tensor.ty().lengths();
            context.require(
                own == first,
                format_args!("the shapes {first:?} and {own:?} must match"),
            )?;
            context.apply_one(ExpandDims(axis), &[tensor], &[])
        };
        let parts = operands.iter().map(expand).collect::<Result<Vec<_>>>()?;
        context.apply_one(Concat(axis), &Vec::from_iter(&parts), &[])
    }

    /// Views of consecutive parts of an axis, whose `lengths` add up to its own.
    pub fn split(&self, lengths: &[usize], axis: isize) -> Result<Vec<Self>> {
        let operands = [self];
        let context = OpContext::new("split", &operands)?;
        let axis = context.axis(self.rank(), axis)?;
        let dims = lengths.iter().map(|&length| context.dim(length)).collect::<Result<Vec<_>>>()?;
        let have = Length::from(self.shape()[axis]);
        let total = || lengths.iter().fold(Length::from(0usize), |sum, &length| sum + length);
        let example = dims.iter().try_fold(0usize, |sum, dim| sum.checked_add(dim.get()));
        context.require(
            example == Some(have.example()) && total().equals(have),
            format_args!("the lengths {dims:?} must add up to {}", have.example()),
        )?;
        let mut start = Length::from(0usize);
        let part = |(&given, length): (&usize, Dim)| {
            let op = Narrow { axis, start: context.dim(start.get())?, length };
            start = start + given;
            context.apply_one(op, &operands, &[])
        };
        lengths.iter().zip(dims).map(part).collect()
    }

    /// A view of each index of an axis, without that axis.
    pub fn unstack(&self, axis: isize) -> Result<Vec<Self>> {
        let operands = [self];
        let context = OpContext::new("unstack", &operands)?;
        let axis = context.axis(self.rank(), axis)?;
        let count = specialized(self.shape()[axis]);
        context
            .require(count <= MAX_PARTS, format_args!("it gives at most {MAX_PARTS} tensors"))?;
        let part = |index: usize| {
            let op = Narrow { axis, start: index.into(), length: Dim::ONE };
            let kept = context.apply_one(op, &operands, &[])?;
            context.apply_one(Squeeze(smallvec![axis]), &[&kept], &[])
        };
        (0..count).map(part).collect()
    }
}
