//! Joins tensors, and takes them apart.

use std::borrow::Borrow;

use heapwise_backend::{Dims, View};

use crate::graph::maps;
use crate::runtime::{Call, Site};
use crate::{Error, Result, Tensor};

/// The most views that one call gives.
const MAX_PARTS: usize = 1 << 24;

fn join(
    name: &'static str,
    tensors: &[impl Borrow<Tensor>],
    axis: isize,
    adds_axis: bool,
) -> Result<Tensor> {
    let operands = Vec::from_iter(tensors.iter().map(Borrow::borrow));
    let Some(&first) = operands.first() else {
        return Err(Error::without_operands(name, "it needs at least one tensor"));
    };
    let mut call = Call::new(name, &operands)?;
    let axis = call.axis(first.rank() + usize::from(adds_axis), axis)?;
    let (mut parts, mut total) = (Vec::<View>::new(), 0usize);
    for tensor in &operands {
        call.require_same_dtype(first.dtype, tensor.dtype)?;
        let agrees = |at| tensor.shape()[at] == first.shape()[at] || (at == axis && !adds_axis);
        call.require(
            tensor.rank() == first.rank() && (0..first.rank()).all(agrees),
            format_args!(
                "the shapes {:?} and {:?} must match{}",
                first.shape(),
                tensor.shape(),
                if adds_axis { "" } else { ", except along the axis that is joined" }
            ),
        )?;
        let mut part = call.input(tensor);
        if adds_axis {
            part.layout = part.insert_axis(axis, 1);
        }
        total = total.saturating_add(part.shape[axis]);
        parts.push(part);
    }
    let mut shape: Dims = parts[0].shape.clone();
    shape[axis] = total;
    let (out, mut start) = (call.output(first.dtype, &shape)?, 0);
    for part in &parts {
        call.graph.push(maps::convert(part, &out.part(axis, start, part.shape[axis])));
        start += part.shape[axis];
    }
    call.finish_one(out)
}

impl Tensor {
    /// Joins tensors of one dtype along an axis.
    #[doc(alias = "cat")]
    pub fn concat(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        join("concat", tensors, axis, false)
    }

    /// Joins tensors of one dtype and shape along a new axis.
    pub fn stack(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        join("stack", tensors, axis, true)
    }

    /// Views of consecutive parts of an axis, whose `lengths` add up to its own.
    pub fn split(&self, lengths: &[usize], axis: isize) -> Result<Vec<Self>> {
        let operands = [self];
        let site = Site::new("split", &operands)?;
        let axis = site.axis(self.rank(), axis)?;
        let (have, mut start) = (self.shape()[axis], 0);
        site.require(
            lengths.iter().try_fold(0usize, |sum, &length| sum.checked_add(length)) == Some(have),
            format_args!("the lengths {lengths:?} must add up to {have}"),
        )?;
        let part = |&length| {
            start += length;
            self.with_layout(self.layout.narrow(axis, start - length, length))
        };
        Ok(lengths.iter().map(part).collect())
    }

    /// A view of each index of an axis, without that axis.
    pub fn unstack(&self, axis: isize) -> Result<Vec<Self>> {
        let operands = [self];
        let site = Site::new("unstack", &operands)?;
        let axis = site.axis(self.rank(), axis)?;
        let count = self.shape()[axis];
        site.require(count <= MAX_PARTS, format_args!("it gives at most {MAX_PARTS} tensors"))?;
        Ok((0..count).map(|index| self.with_layout(self.layout.select(axis, index))).collect())
    }
}
