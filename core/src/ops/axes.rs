//! Sets of axes as arguments.

use std::ops::RangeFull;

use heapwise_backend::Dims;

use crate::Result;
use crate::runtime::OpContext;

/// One axis such as `-1`, several such as `[0, 2]`, or `..` for all. A negative axis counts from
/// the last.
pub trait Axes: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        /// `None` is all of them.
        fn listed(&self) -> Option<&[isize]>;
    }
}

impl Axes for isize {}
impl sealed::Sealed for isize {
    fn listed(&self) -> Option<&[isize]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> Axes for [isize; N] {}
impl<const N: usize> sealed::Sealed for [isize; N] {
    fn listed(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl Axes for &[isize] {}
impl sealed::Sealed for &[isize] {
    fn listed(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl Axes for RangeFull {}
impl sealed::Sealed for RangeFull {
    fn listed(&self) -> Option<&[isize]> {
        None
    }
}

/// The axes as indices, in rising order.
pub(super) fn resolve(context: &OpContext<'_>, rank: usize, axes: &impl Axes) -> Result<Dims> {
    let Some(listed) = axes.listed() else { return Ok((0..rank).collect()) };
    let mut indices =
        listed.iter().map(|&axis| context.axis(rank, axis)).collect::<Result<Dims>>()?;
    indices.sort_unstable();
    let are_distinct = indices.windows(2).all(|pair| pair[0] < pair[1]);
    context.require(are_distinct, format_args!("the axes {listed:?} name one axis twice"))?;
    Ok(indices)
}
