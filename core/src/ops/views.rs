//! Other ways to see a tensor's memory.

use heapwise_backend::{Dims, Layout};

use super::axes::{self, Axes};
use crate::runtime::Site;
use crate::{Result, Tensor};

impl Tensor {
    pub(super) fn with_layout(&self, layout: Layout) -> Self {
        // An empty view touches nothing, wherever it was cut from.
        Self {
            layout: if layout.is_empty() { Layout::dense(&layout.shape) } else { layout },
            ..self.clone()
        }
    }

    /// The same elements in row-major order under another shape. It copies only if strides cannot
    /// express the result.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let operands = [self];
        let site = Site::packed("reshape", &operands)?;
        site.require_shape(shape)?;
        let (have, wanted) = (self.len(), shape.iter().product::<usize>());
        site.require(
            have == wanted,
            format_args!("the shape {shape:?} has {wanted} elements, and the tensor {have}"),
        )?;
        site.require_blocks(self.dtype, &Layout::dense(shape))?;
        match self.layout.reshape(shape) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => Ok(self.convert("reshape", self.dtype)?.with_layout(Layout::dense(shape))),
        }
    }

    /// A view of `length` indices of an axis, from `start`. A negative axis counts from the last.
    pub fn narrow(&self, axis: isize, start: usize, length: usize) -> Result<Self> {
        let operands = [self];
        let site = Site::packed("narrow", &operands)?;
        let index = site.axis(self.rank(), axis)?;
        let have = self.shape()[index];
        site.require(
            start.checked_add(length).is_some_and(|end| end <= have),
            format_args!(
                "{length} indices from {start} pass the end of axis {axis}, which has {have}"
            ),
        )?;
        let layout = self.layout.narrow(index, start, length);
        site.require_blocks(self.dtype, &layout).map(|()| self.with_layout(layout))
    }

    /// A view whose axis `i` is the old axis `axes[i]`.
    pub fn permute_dims(&self, axes: &[isize]) -> Result<Self> {
        let operands = [self];
        let site = Site::new("permute_dims", &operands)?;
        let order =
            axes.iter().map(|&axis| site.axis(self.rank(), axis)).collect::<Result<Dims>>()?;
        site.require(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            format_args!("the axes {axes:?} must name each of the {} axes once", self.rank()),
        )?;
        Ok(self.with_layout(self.layout.permute(&order)))
    }

    /// A view with two axes exchanged.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let operands = [self];
        let site = Site::new("transpose", &operands)?;
        let (first, second) = (site.axis(self.rank(), first)?, site.axis(self.rank(), second)?);
        Ok(self.with_layout(self.layout.transpose(first, second)))
    }

    /// A view that repeats axes of length 1, and adds leading axes, by NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let operands = [self];
        let site = Site::new("broadcast_to", &operands)?;
        site.require_shape(shape)?;
        let layout = self.layout.broadcast(shape).ok_or_else(|| {
            site.invalid(format_args!(
                "it does not broadcast to {shape:?}; from the last axis back, its lengths must \
                 match or be 1"
            ))
        })?;
        Ok(self.with_layout(layout))
    }

    /// A view with a new axis of length 1, which becomes `axis`.
    #[doc(alias = "unsqueeze")]
    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        let operands = [self];
        let site = Site::new("expand_dims", &operands)?;
        let layout = self.layout.insert_axis(site.axis(self.rank() + 1, axis)?, 1);
        site.require_shape(&layout.shape)?;
        Ok(self.with_layout(layout))
    }

    /// A view without some axes of length 1.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        let operands = [self];
        let site = Site::new("squeeze", &operands)?;
        let mut layout = self.layout.clone();
        for axis in axes::resolve(&site, self.rank(), &axes)?.into_iter().rev() {
            let length = layout.shape[axis];
            site.require(length == 1, format_args!("axis {axis} has length {length}, not 1"))?;
            layout = layout.select(axis, 0);
        }
        Ok(self.with_layout(layout))
    }

    /// The tensor itself if its elements lie in row-major order, else a copy in which they do.
    pub fn contiguous(&self) -> Result<Self> {
        match self.layout.is_contiguous() {
            true => Ok(self.clone()),
            false => self.convert("contiguous", self.dtype),
        }
    }
}
