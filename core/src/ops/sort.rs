//! Stable sorts along an axis.

use heapwise_graph::ops::{Sort, Sorted};

use super::pair;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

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
}
