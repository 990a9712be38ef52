//! Stable sorts along an axis.

use heapwise_graph::check;
use heapwise_graph::ops::{Sort, Sorted};

use super::{pair, specialized};
use crate::runtime::OpContext;
use crate::{DType, Result, Tensor};

impl Tensor {
    fn sorted(
        &self,
        name: &'static str,
        axis: isize,
        descending: bool,
        gives: Sorted,
    ) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new(name, &operands)?;
        let axis = context.axis(self.rank(), axis)?;
        let count = context.dim(self.shape()[axis])?;
        context.apply_one(Sort { axis, descending, count, gives }, &operands, &[])
    }

    /// Sorts along an axis. NaN is greater than any number, and equal elements keep their order.
    pub fn sort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.sorted("sort", axis, descending, Sorted::Values)
    }

    /// The i64 index that each element of [`sort`](Self::sort) comes from.
    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.sorted("argsort", axis, descending, Sorted::Indices)
    }

    /// The `k` greatest elements along an axis, the greatest first, and their i64 indices.
    pub fn top_k(&self, k: usize, axis: isize) -> Result<(Self, Self)> {
        let operands = [self];
        let context = OpContext::new("top_k", &operands)?;
        let axis = context.axis(self.rank(), axis)?;
        let op = Sort { axis, descending: true, count: context.dim(k)?, gives: Sorted::Both };
        context.apply(op, &operands, &[]).map(pair)
    }

    /// Where each of `values` would go in the last axis, which is in the order of [`sort`](Self::sort):
    /// before any equal elements, or with `right` after them. The other axes broadcast, and it gives i64.
    #[doc(alias = "bucketize")]
    pub fn searchsorted(&self, values: &Self, right: bool) -> Result<Self> {
        let operands = [self, values];
        let context = OpContext::new("searchsorted", &operands)?;
        let length = specialized(self.shape()[context.axis(self.rank(), -1)?]);
        context.check(check::same_dtype(self.dtype(), values.dtype()))?;
        context.require(
            self.rank() == 1 || self.rank() == values.rank(),
            "several sorted lines need values of as many axes",
        )?;
        let precedes = |a: &Self, b: &Self| match a.dtype().is_float() {
            true => a.less(b)?.logical_or(b.isnan()?.logical_and(a.equal(a)?)?),
            false => a.less(b),
        };
        // A binary search, in which every value has as many elements `left` from its `start` on.
        let (mut start, mut left) =
            (Self::zeros(self.device(), DType::I64, values.shape())?, length);
        while left > 0 {
            let half = (left / 2).max(1);
            let places = start.add(half as i64 - 1)?;
            let probed = match self.rank() {
                1 => self.take(&places, 0)?,
                _ => self.take_along_axis(&places, -1)?,
            };
            let moved = start.add(half as i64)?;
            start = match right {
                true => precedes(values, &probed)?.r#where(&start, moved)?,
                false => precedes(&probed, values)?.r#where(moved, &start)?,
            };
            left -= half;
        }
        Ok(start)
    }
}
